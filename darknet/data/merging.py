"""Joins data sets by their classes' names, and counts every object that is left out."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from darknet.common.choices import Task
from darknet.common.errors import DarknetError, suggestion, warn_once_for
from darknet.common.keypoints import keypoint_names_for
from darknet.data.box_set import Labelled, classes_used, listed_pictures, read_labels, report_findings
from darknet.data.set_writer import Schema
from darknet.data.tool_labels import LEFT_OUT
from darknet.formats.class_names import are_numbers, is_respelt, joined_names, one_name_per_class, positions_in
from darknet.formats.data_file import DataFile
from darknet.formats.splits import content_identities, kept_for_validation, stable_fifth
from darknet.formats.tool_set import ToolSet

SPLITS = ("train", "valid", "test")
_SAME_OBJECT_IOU = 0.7


@dataclass(frozen=True)
class Source:
    data: DataFile
    names: list[str]
    sets: dict[str, list[Labelled]]


class Merged(NamedTuple):
    schema: Schema
    sets: dict[str, list[Labelled]]


def read_source(data: DataFile, task: Task, left_out: Counter[str]) -> Source:
    classes, sets = data.class_count(), {}
    for key in [key for key in SPLITS if key in data] or ["train"]:
        try:
            sets[key], findings = read_labels(listed_pictures(data, key), classes, data, task)
            report_findings(findings, data.source_of(key))
        except DarknetError as error:
            if key != "test":
                raise
            sets.pop(key, None)  # a test set often comes without its labels, or not at all
            warn_once_for("left out the test set", [str(error)])
            continue
        for summary, cases, _ in findings:
            if summary.startswith(("skipped", LEFT_OUT)):
                left_out[summary.removeprefix("skipped ").removeprefix("left out ")] += len(cases)
    if isinstance(data, ToolSet):
        left_out["objects whose picture is not found"] += data.objects_without_picture
    count = classes or classes_used(sample for own in sets.values() for sample in own)
    return Source(data, one_name_per_class(data.listed_names(), count), sets)


def _require_known(wanted: Sequence[str], sources: Sequence[Source]) -> None:
    known = joined_names(source.names for source in sources)
    for name, number in zip(wanted, positions_in(wanted, known), strict=True):
        if number is None:
            hint = suggestion(name, known) or f"; there are {', '.join(known[:10])}"
            raise DarknetError(f"the data has no class {name}{hint}")


def renamed(sources: Sequence[Source], rename: Mapping[str, str], given: Sequence[str] | None) -> list[Source]:
    """`given` names a source's classes in their order, where it has no names, or just as many other ones."""
    _require_known(old := list(rename), sources)

    def names_of(source: Source) -> list[str]:
        pairs = zip(source.names, positions_in(source.names, old), strict=True)
        names = [name if number is None else rename[old[number]] for name, number in pairs]
        is_other_list = given and len(given) == len(names) and set(positions_in(names, given)) == {None}
        if given and (are_numbers(names) or is_respelt(names, given) or (is_other_list and len(sources) == 1)):
            return one_name_per_class(list(given), len(names))
        if are_numbers(names) and len(sources) > 1:
            fix = "name them as in -rename 0=car"
            fix += "" if isinstance(source.data, ToolSet) else ", or put a classes.txt beside its labels"
            raise DarknetError(f"its classes have no names, so they cannot be merged; {fix}", source.data.path)
        return names

    return [replace(source, names=names_of(source)) for source in sources]


def _keypoint_names(source: Source) -> list[str]:
    count = next(iter(source.sets.values()))[0].objects.point_count
    own = source.data.keypoint_names(count)
    return own if len(set(own)) == count else keypoint_names_for(count, source.data.mirror_order(count))


def _in_keypoint_order(sample: Labelled, own: Sequence[str], wanted: Sequence[str]) -> Labelled:
    objects = sample.objects
    if objects.points is None or objects.visibility is None or set(own) != set(wanted):
        return sample
    order = [own.index(name) for name in wanted]
    return replace(
        sample, objects=objects.changed(points=objects.points[:, order], visibility=objects.visibility[:, order])
    )


def _without_duplicates(pairs: Sequence[tuple[str, Labelled]], left_out: Counter[str]) -> dict[str, list[Labelled]]:
    """Copies of a picture become one, with all their objects. One in two sets goes where training would put it."""
    identity, cases = content_identities({sample.picture.path for _, sample in pairs}), []
    kept: dict[Hashable, tuple[str, Labelled]] = {}
    for key, sample in pairs:
        first_key, first = kept.setdefault(identity[sample.picture.path], (key, sample))
        if first is not sample:
            is_new = sample.objects.best_overlaps(first.objects, of_own_class=True)[0] < _SAME_OBJECT_IOU
            left_out["objects that another copy of their picture has too"] += int(np.count_nonzero(~is_new))
            joined = replace(first, objects=first.objects.joined(sample.objects[is_new]))
            kept[identity[sample.picture.path]] = key if first_key == "train" else first_key, joined
            cases.append(f"{sample.picture.path} is {first.picture.path}")
    trained = {identity[sample.picture.path] for key, sample in pairs if key == "train"}
    shared = [sample.picture for own, (key, sample) in kept.items() if key != "train" and own in trained]
    for picture in set(shared) - kept_for_validation(shared, len(shared), len(trained), stable_fifth):
        kept[identity[picture.path]] = "train", kept[identity[picture.path]][1]
    warn_once_for("joined copies of the same picture, with the objects of each", cases)
    return {key: own for key in SPLITS if (own := [sample for side, sample in kept.values() if side == key])}


def merged_sets(
    sources: Sequence[Source],
    classes: Sequence[str] | None,
    names: Sequence[str] | None,
    task: Task,
    left_out: Counter[str],
) -> Merged:
    """The result has the `classes`, which must exist; or else the `names`; or else all classes."""
    _require_known(classes or (), sources)
    wanted = list(dict.fromkeys(classes or names or joined_names(source.names for source in sources)))
    keypoints = [_keypoint_names(source) if task == "keypoints" else [] for source in sources]
    pairs = []
    for source, own_keypoints in zip(sources, keypoints, strict=True):
        if len(own_keypoints) != len(keypoints[0]):
            counts = f"has {len(own_keypoints)} keypoints, and {sources[0].data.path} has {len(keypoints[0])}"
            raise DarknetError(f"{counts}; -task boxes merges only their boxes", source.data.path)
        numbers = [positions_in([name], wanted)[0] for name in source.names]
        for key, sample in ((key, sample) for key, samples in source.sets.items() for sample in samples):
            kept = replace(sample, objects=sample.objects.renumbered(numbers))
            left_out["objects of other classes"] += len(sample.objects) - len(kept.objects)
            pairs.append((key, _in_keypoint_order(kept, own_keypoints, keypoints[0])))
    if not any(len(sample.objects) for _, sample in pairs):
        found = ", ".join(joined_names(source.names for source in sources)[:10])
        raise DarknetError(f"no object is of the classes that are asked for; the data has {found}")
    return Merged(Schema(wanted, task, keypoints[0]), _without_duplicates(pairs, left_out))
