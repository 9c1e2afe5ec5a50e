"""What an export in a narrower precision has cost."""

from collections.abc import Sequence

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, warn
from darknet.data.box_set import listed_pictures, with_labels
from darknet.data.validation_set import ValidationSet, read_validation_set
from darknet.formats.data_file import DataFile
from darknet.formats.labels import find_labels
from darknet.formats.picture_list import expand_source
from darknet.formats.tool_set import ToolSet
from darknet.infer.pipeline import DetectionPipeline
from darknet.media.pictures import looks_readable
from darknet.metrics.detection import changes, evaluate


def _truth(sources: Sequence[str], data: DataFile | None, names: list[str], task: Task) -> ValidationSet | None:
    """The validation set, or else the pictures that were calibrated on, if they have labels."""
    if data and "valid" in data:
        return read_validation_set(data, names, task=task)
    pictures = [one for text in sources for one in expand_source(text) if looks_readable(one.path)]
    if isinstance(data, ToolSet) and not pictures:
        return read_validation_set(data, names, split="train", task=task)
    if data and not pictures and "train" in data:
        pictures = listed_pictures(data, "train")
    if not any(find_labels(picture.path) for picture in pictures):
        return None
    return ValidationSet(with_labels(pictures, len(names), pictures[0].path.parent, data), names)


def map_changes(
    source: DetectionPipeline,
    exported: DetectionPipeline,
    names: list[str],
    data: DataFile | None,
    calibrated_on: Sequence[str],
) -> list[str]:
    """Lines that compare the two detectors' mAP. There are none if there are no labels to score on."""
    try:
        if truth := _truth(calibrated_on, data, names, source.nms.task):
            if not (data and "valid" in data):
                warn("no validation set was given, so mAP is compared on pictures that the model may have trained on")
            return changes(evaluate(source, truth), evaluate(exported, truth))
    except DarknetError as error:
        warn(f"{error}; so mAP is not compared")
    return []
