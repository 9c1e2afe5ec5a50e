"""Find everything that will go wrong in a training, at once, and draw a sheet of labelled pictures. The status is 1 if
there is an error, and 0 if there are only warnings.

  darknet_cli check obj.data my.cfg backbone.conv.29
"""

from pathlib import Path

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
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


def run(args: Args) -> int:
    files = sort_files(args.files, "data", "cfg weights")
    if args.sheet.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise DarknetError("the sheet's name must end in .jpg or .png", args.sheet)
    from darknet.common.table import print_table
    from darknet.media.pictures import write_picture
    from darknet.train import checking

    check = checking.check(files["data"], files.get("cfg"), files.get("weights"), dialect=args.dialect)
    check_output(args.sheet, REPEATABLE if args.sheet == _SHEET else DRAWING, check.pictures, args.overwrite)
    if check.counts:
        print_table(
            ["class", *(f"{key}>" for key in check.counts)], zip(check.names, *check.counts.values(), strict=True)
        )
    for summary, cases, fatal in sorted(check.findings, key=lambda finding: finding.fatal):
        print(f"{'error' if fatal else 'warning'}: {with_cases(summary, cases, len(cases) if args.all else _SHOWN)}")
    print(f"{len(check.errors)} errors, {len(check.warnings)} warnings")
    if (sheet := check.sheet()) is not None:
        write_picture(args.sheet, sheet, is_drawing=True)
        print(f"Look at {args.sheet}, to see that the labels fit the pictures.")
    return int(check.has_errors)
