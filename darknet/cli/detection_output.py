"""What `detector test` prints and writes for each picture."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from darknet.cli.arguments import Args
from darknet.common.errors import DarknetError
from darknet.formats.labels import find_labels, label_decimals, label_paths, label_row
from darknet.formats.output_file import OutputFile, write_text
from darknet.formats.paths import DistinctStems
from darknet.formats.picture_list import Listed
from darknet.formats.replacing import DRAWING, check_output
from darknet.infer.class_choice import classes_in_text
from darknet.infer.classifier import Classifier
from darknet.infer.detections import COLUMNS, Detections, by_box
from darknet.media.pictures import Pixels, write_picture

HIDDEN = "dont_show"  # Darknet leaves out the classes whose names start with this
CSV_COLUMNS = ("file", *COLUMNS)
DEFAULT_FOLDER = Path("predictions")
_LARGEST_JPEG_SIDE = 65_500
_BOX_KEYS = ("center_x", "center_y", "width", "height")


Opinion = tuple[int, str, float]  # a second-stage classifier's class, its name, and its probability


def wanted_classes(text: str | None, names: Sequence[str]) -> list[int] | None:
    """The indices of the classes that -classes names or, without it, of all that are not hidden."""
    if text is None:
        return [index for index, name in enumerate(names) if not name.startswith(HIDDEN)]
    try:
        return classes_in_text(text, names)
    except DarknetError as error:
        raise DarknetError(f"-classes: {error}") from None


def drawn(args: Args, pixels: Pixels, found: Detections, second: Sequence[Opinion] = ()) -> Pixels:
    notes = [name for _, name, _ in second]
    return found.plot(pixels, labels=not args.hide_labels, line_width=args.line_width, notes=notes, blur=args.blur)


class Totals:
    """The objects of each class in all pictures or frames. A tracked object counts once."""

    def __init__(self) -> None:
        self._detections = Counter[str]()
        self._tracks: dict[int, str] = {}

    def add(self, found: Detections) -> None:
        if found.tracker_id is None:
            self._detections.update(found.class_name.tolist())
        else:
            self._tracks.update(zip(found.tracker_id.tolist(), found.class_name.tolist(), strict=True))

    def __str__(self) -> str:
        counts = (self._detections + Counter(self._tracks.values())).most_common()
        listed = ", ".join(f"{count} {name}" for name, count in counts) or "none"
        return f"{'Tracks' if self._tracks else 'Detections'} in all: {listed}"


def second_opinions(classifier: Classifier, pixels: Pixels, found: Detections) -> list[Opinion]:
    chances = classifier.predict_boxes(pixels, found.xyxy)
    return [
        (best, classifier.names[best], float(own[best]))
        for own, best in zip(chances, chances.argmax(1).tolist(), strict=True)
    ]


def detection_lines(
    found: Detections, names: Sequence[str], extended: bool, second: Sequence[Opinion] = (), after: str = ""
) -> list[str]:
    """Darknet's line for each detection. Boxes run from left to right, each with its classes from the best down."""
    lines, corners = [], found.xyxy.tolist()
    left_to_right = sorted(by_box(found), key=lambda entries: corners[entries[0]][0])
    for index in (index for entries in left_to_right for index in entries):
        left, top, right, bottom = corners[index]
        x, y, w, h = (round(value) for value in (left, top, right - left, bottom - top))
        tail = f"\t(left_x: {x:4}   top_y: {y:4}   width: {w:4}   height: {h:4})" if extended else ""
        tail += "" if found.tracker_id is None else f"\t[track {found.tracker_id[index]}]"
        tail += f"\t[{second[index][1]}: {second[index][2]:.0%}]" if second else ""
        lines.append(f"{names[found.class_id[index]]}: {100 * found.confidence[index]:.0f}%{after}{tail}")
    return lines


def json_record(
    frame: int, filename: str | None, found: Detections, names: Sequence[str], second: Sequence[Opinion] = ()
) -> dict[str, Any]:
    rows = zip(found.xywh.tolist(), found.class_id.tolist(), found.confidence.tolist(), strict=True)
    objects: list[dict[str, Any]] = [
        {
            "class_id": label,
            "name": names[label],
            "relative_coordinates": {key: round(value, 6) for key, value in zip(_BOX_KEYS, box, strict=True)},
            "confidence": round(score, 6),
        }
        for box, label, score in rows
    ]
    if found.tracker_id is not None:
        for entry, track in zip(objects, found.tracker_id.tolist(), strict=False):
            entry["track_id"] = track
    for entry, (label, name, chance) in zip(objects, second, strict=False):
        entry["classifier"] = {"class_id": label, "name": name, "confidence": round(chance, 6)}
    return {"frame_id": frame, **({} if filename is None else {"filename": filename}), "objects": objects}


def rounded_rows(found: Detections) -> list[dict[str, object]]:
    return [
        {name: round(value, 4) if isinstance(value, float) else value for name, value in row.items()}
        for row in found.to_dicts()
    ]


def csv_rows(filename: str, found: Detections) -> list[list[object]]:
    return [[filename, *row.values()] for row in rounded_rows(found)]


def write_results(path: Path, text: str, is_whole: bool) -> None:
    output = OutputFile(path)
    try:
        output.write_text(text)
        output.close(is_whole)
    finally:
        output.discard()


class LabelWriter:
    """Writes the label files of -save_labels. Without `overwrite`, an existing one is kept, and is listed in `kept`."""

    def __init__(self, overwrite: bool) -> None:
        self.kept: list[Path] = []
        self._overwrite = overwrite
        self._pictures: dict[Path, Path] = {}  # by their label files

    def add(self, picture: Listed, found: Detections) -> None:
        existing = find_labels(picture.path)
        beside, *mirrored = label_paths(picture.path)
        path = existing or next((path for path in mirrored if path.parent.is_dir()), beside)
        if not (first := self._pictures.setdefault(path.absolute(), picture.path)).samefile(picture.path):
            raise DarknetError(f"this would hold the labels of both {first} and {picture.path}; rename one", path)
        if existing and not self._overwrite:
            self.kept.append(existing)
            return
        best, decimals = [entries[0] for entries in by_box(found)], label_decimals(found.size)
        write_text(path, "".join(label_row(found.class_id[i], found.xywh[i], decimals) for i in best))


class Gallery:
    """Writes drawn pictures: one each into a folder, and the latest as predictions.jpg. Never over an input.

    In a folder that the user has named, only `overwrite` replaces a picture that is no drawing of ours.
    """

    def __init__(self, folder: Path | None, latest: bool, inputs: Sequence[Listed], overwrite: bool) -> None:
        self.folder, self._latest = folder, latest
        self.latest_path: Path | None = None
        self._inputs = {picture.path.resolve() for picture in inputs}
        self._homes = {path.parent for path in self._inputs}  # the inputs' folders, where nothing is replaced
        self._overwrite = overwrite or folder == DEFAULT_FOLDER
        self._stems = DistinctStems()

    def _is_taken(self, path: Path) -> bool:
        resolved = path.resolve()
        return resolved in self._inputs or (resolved.parent in self._homes and path.exists())

    def add(self, picture: Listed, drawn: Pixels) -> None:
        self._inputs.add(picture.path.resolve())
        self._homes.add(picture.path.resolve().parent)
        suffix = ".jpg" if max(drawn.shape) <= _LARGEST_JPEG_SIDE else ".png"
        if self._latest:
            stems = DistinctStems()
            while (path := Path(stems.take("predictions") + suffix)).resolve() in self._inputs:
                pass
            self.latest_path = path
            write_picture(path, drawn, is_drawing=True)
        if self.folder:
            while self._is_taken(path := self.folder / (self._stems.take(picture.path.stem) + suffix)):
                pass
            check_output(path, DRAWING, overwrite=self._overwrite)
            write_picture(path, drawn, is_drawing=True)
