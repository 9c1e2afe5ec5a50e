"""Where `detector demo` writes. All of it is checked before the first frame."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from darknet.cli.arguments import Args
from darknet.cli.targets import require_csv_target, require_json_target, require_mot_target, require_new
from darknet.common.errors import DarknetError
from darknet.formats.files import require_writable
from darknet.infer.detections import COLUMNS
from darknet.media.video_file import require_video_name

CSV_COLUMNS = ("frame", "seconds", "clock", "track_id", *COLUMNS)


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
        return [path for path in self if isinstance(path, Path)]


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
    for out in targets.files:
        require_new(out, *inputs)
    if len({os.path.realpath(out) for out in targets.files}) < len(targets.files):
        raise DarknetError("two of the results would go to the same file; give each its own", targets.files[-1])
    for path in filter(None, (targets.json_array, targets.json_lines)):
        require_json_target(path)
    if targets.table:
        require_csv_target(targets.table, CSV_COLUMNS)
    if targets.mot:
        require_mot_target(targets.mot)
    if targets.video:
        require_video_name(targets.video)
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
