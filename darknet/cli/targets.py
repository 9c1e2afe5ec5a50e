"""The files that a command reads, which none of its outputs may replace; and the checks on those outputs."""

from collections.abc import Sequence
from pathlib import Path

from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.common.errors import DarknetError
from darknet.formats.data_file import DataFile
from darknet.formats.own_outputs import DRAWING_MARK
from darknet.formats.replacing import OutputKind, check_json_name, check_output, json_results, results


def input_files(args: Args, files: Files, data: DataFile | None) -> list[Path]:
    """The files that a command reads: those on its command line, and those that its .data file names."""
    flags = [getattr(args, "names", None), getattr(args, "calibrate", None), *(getattr(args, "classify", None) or ())]
    return [
        *files.roles.values(),
        *map(Path, filter(None, [*files.rest, *flags])),
        *(data.named_files() if data else ()),
    ]


def _is_chart(path: Path) -> bool:
    """By the marks of the libraries that draw ours."""
    content = path.read_bytes()
    return any(mark in content for mark in (b"Matplotlib", b"graphviz", b"cairo", b"digraph network", DRAWING_MARK))


def check_chart_output(path: Path, suffixes: Sequence[str], overwrite: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise DarknetError(f"a drawing's name must end in one of {', '.join(suffixes)}", path)
    check_output(path, OutputKind("chart", is_repeatable=_is_chart), overwrite=overwrite)


def check_result_files(
    out: Path | None, first_key: str, csv: Path | None, header: str, inputs: list[Path], overwrite: bool = False
) -> None:
    """Raises DarknetError if -out or -csv would replace an input, each other, or a file of another kind.

    Earlier results are known by the JSON's `first_key`, and by the start of the table's `header`.
    """
    if out:
        check_json_name(out)
        check_output(out, json_results(first_key), inputs, overwrite)
    if csv:
        check_output(csv, results("table", header), inputs)
        if out and out.resolve() == csv.resolve():
            raise DarknetError("-out and -csv name the same file", csv)
