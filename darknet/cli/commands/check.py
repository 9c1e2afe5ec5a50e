"""Find everything that will go wrong in a training, at once, and draw a sheet of labelled pictures. The status is 1 if
there is an error, and 0 if there are only warnings.

  darknet_cli check obj.data my.cfg backbone.conv.29
"""

import warnings
from pathlib import Path

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import Files, sort_files
from darknet.common.errors import DarknetError, with_cases
from darknet.formats.replacing import DRAWING, REPEATABLE, check_output

_SHOWN = 10
_SHEET = Path("runs/check/labels.jpg")


def add_arguments(parser: Parser) -> None:
    parser.files("DATA [CFG] [WEIGHTS]")
    parser.flag("all", f"list every case, not the first {_SHOWN} of each kind")
    parser.flag("sheet", "where the labelled pictures are drawn", Path, _SHEET, metavar="FILE")
    parser.overwrite_flag("a picture at -sheet that is no drawing of ours")
    parser.dialect_flag()


def _training_fault(files: Files, dialect: str | None) -> str | None:
    """What `train` would refuse, with these files and no flags."""
    from darknet.train.preparation import prepare_run
    from darknet.train.settings import Settings

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            prepare_run(Settings.of(**files.roles, dialect=dialect, quiet=True))
        except DarknetError as error:
            return str(error)
    return None


def run(args: Args) -> int:
    files = sort_files(args.files, "data", "cfg weights")
    if files.get("weights") and not files.get("cfg"):
        raise DarknetError("weights can only be checked against their cfg; name that too", files["weights"])
    if args.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise DarknetError("the sheet's name must end in .jpg or .png", args.sheet)
    from darknet.cli.tables import print_table
    from darknet.data.findings import Finding
    from darknet.media.pictures import write_picture
    from darknet.toolbox.checking import Check

    check = Check(files["data"], files.get("cfg"), files.get("weights"), args.dialect)
    if files.get("cfg") and not check.has_errors and (fault := _training_fault(files, args.dialect)):
        check.findings.append(Finding(f"training would stop: {fault}", fatal=True))
    check_output(args.sheet, REPEATABLE if args.sheet == _SHEET else DRAWING, check.pictures, args.overwrite)
    if check.counts:
        print_table(
            ["class", *(f"{key}>" for key in check.counts)], zip(check.names, *check.counts.values(), strict=True)
        )
    for summary, cases, fatal in sorted(check.findings, key=lambda finding: finding.fatal):
        print(f"{'error' if fatal else 'warning'}: {with_cases(summary, cases, len(cases) if args.all else _SHOWN)}")
    errors = sum(finding.fatal for finding in check.findings)
    print(f"{errors} errors, {len(check.findings) - errors} warnings")
    if (sheet := check.sheet()) is not None:
        write_picture(args.sheet, sheet, is_drawing=True)
        print(f"Look at {args.sheet}, to see that the labels fit the pictures.")
    return int(errors > 0)
