"""Where `detector demo` writes. All of it is checked before the first frame."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet.cli.arguments import Args
from darknet.common.errors import DarknetError
from darknet.formats.output_file import require_writable
from darknet.formats.replacing import OutputKind, check_json_name, check_output, json_results, results, starts_with
from darknet.infer.detections import COLUMNS
from darknet.media.video_file import VIDEO, require_video_name

CSV_COLUMNS = ("frame", "seconds", "clock", "track_id", *COLUMNS)

_HEADER = ",".join(CSV_COLUMNS)
_JSON = json_results("frame_id")
_KINDS = {
    "video": VIDEO,
    "json_array": _JSON,
    "json_lines": _JSON,
    # A live source's rows have a clock in the third column.
    "table": OutputKind("table", starts_with(_HEADER), starts_with(rf"{_HEADER}\s*($|[^,]*,[^,]*,,)")),
    # MOT's own truth and detections have the same columns, but other decimals.
    "mot": results("tracks", r"\d+,\d+,(-?\d+\.\d\d,){4}\d\.\d{4},-1,-1,-1\n"),
}


class DemoTargets(NamedTuple):
    """The output paths of one source."""

    video: Path | None
    json_array: Path | None
    json_lines: Path | None
    table: Path | None
    mot: Path | None
    prefix: str | None  # of the frames as pictures

    @property
    def files(self) -> list[Path]:
        return list(self.kinds)

    @property
    def kinds(self) -> dict[Path, OutputKind]:
        return {path: kind for field, kind in _KINDS.items() if (path := getattr(self, field))}


def _targets_of(args: Args, mark: str) -> DemoTargets:
    """One source's output paths, with `mark` added to each name before its suffix."""
    array, lines = args.json_file_output, args.jsonl
    if array and array.suffix.lower() in (".jsonl", ".ndjson") and not lines:
        array, lines = None, array

    def marked(path: Path | None) -> Path | None:
        if path is None or not mark:
            return path
        return path.parent / f"{path.stem}{mark}{path.suffix}"

    prefix = args.prefix and args.prefix + mark
    return DemoTargets(
        marked(args.out_filename), marked(array), marked(lines), marked(args.csv), marked(args.mot), prefix
    )


def _check(targets: DemoTargets, inputs: list[Path], sources: Sequence[str | int]) -> None:
    paths = [path for path in targets if isinstance(path, Path)]
    if len(set(map(os.path.realpath, paths))) < len(paths):
        raise DarknetError("two of the results would go to the same file; give each its own", paths[-1])
    for path in filter(None, (targets.json_array, targets.json_lines)):
        check_json_name(path)
    if targets.video:
        require_video_name(targets.video)
    for path, kind in targets.kinds.items():
        check_output(path, kind, inputs, overwrite=True)  # what cannot be made again is set aside, not refused
    if targets.prefix:
        first_letters = Path(f"{targets.prefix}_")
        numbered = [Path(str(source).partition("%")[0]).resolve() for source in sources if "%" in str(source)]
        if first_letters.resolve() in numbered:
            raise DarknetError("-prefix would replace the frames that are read; give another one", targets.prefix)
        require_writable(first_letters.parent, "folder")


def checked_targets(args: Args, inputs: list[Path], sources: Sequence[str | int]) -> list[DemoTargets]:
    """Each source's output paths. With several sources, out.mp4 becomes out-1.mp4, out-2.mp4 and so on."""
    marks = [f"-{number}" for number in range(1, len(sources) + 1)] if len(sources) > 1 else [""]
    targets = [_targets_of(args, mark) for mark in marks]
    for own in targets:
        _check(own, inputs, sources)
    return targets
