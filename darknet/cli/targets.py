"""The files that a command reads, which none of its outputs may replace; and the check on a chart's name."""

from collections.abc import Sequence
from pathlib import Path

from darknet.cli.arguments import Args
from darknet.cli.files import Files
from darknet.common.errors import DarknetError
from darknet.formats.data_file import DataFile
from darknet.formats.replacing import REPEATABLE, check_output


def input_files(args: Args, files: Files, data: DataFile | None) -> list[Path]:
    """The files that a command reads: those on its command line, and those that its .data file names."""
    flags = [getattr(args, "names", None), getattr(args, "calibrate", None), *(getattr(args, "classify", None) or ())]
    return [
        *files.roles.values(),
        *map(Path, filter(None, [*files.rest, *flags])),
        *(data.named_files() if data else ()),
    ]


def check_chart_output(path: Path, suffixes: Sequence[str]) -> None:
    if path.suffix.lower() not in suffixes:
        raise DarknetError(f"a drawing's name must end in one of {', '.join(suffixes)}", path)
    check_output(path, REPEATABLE)
