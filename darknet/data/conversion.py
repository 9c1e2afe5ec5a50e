"""Converts and merges data sets."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from darknet.common.choices import TASKS, Task
from darknet.common.errors import DarknetError, PathLike, warn
from darknet.common.keypoints import mirror_order_by_name
from darknet.common.table import Row, Table
from darknet.data.box_set import Labelled, picture_sizes
from darknet.data.findings import box_counts
from darknet.data.merging import Merged, Source, merged_sets, read_source, renamed
from darknet.data.set_writer import Entry, Files, label_texts, plain_stem, require_format, schema_texts
from darknet.formats.class_names import names_text, read_names
from darknet.formats.data_file import DataFile, data_line
from darknet.formats.data_folder import open_data
from darknet.formats.labels import label_files
from darknet.formats.paths import DistinctStems, exists
from darknet.formats.picture_list import DATA_SUFFIXES
from darknet.formats.splits import stable_fifth
from darknet.formats.tool_set import ToolSet

_DEFAULT_SPLIT = 0.2


@dataclass(frozen=True, repr=False)
class Conversion(Table, os.PathLike[str]):
    """What `convert_dataset` has written. It serves as DATA itself, and `to_dicts` has each class's objects."""

    path: Path
    names: Sequence[str]
    task: Task
    pictures: dict[str, int]  # in each set
    objects: dict[str, list[int]]  # in each set, by class
    left_out: dict[str, int]  # objects, by the cause

    def __fspath__(self) -> str:
        return str(self.path)

    def to_dicts(self) -> list[Row]:
        return [
            {"class_name": name, **{key: counts[number] for key, counts in self.objects.items()}}
            for number, name in enumerate(self.names)
        ]

    def __str__(self) -> str:
        sets = ", ".join(f"{count} {key}" for key, count in self.pictures.items())
        written = f"{sum(map(sum, self.objects.values()))} objects" + f" for the task {self.task}" * (
            self.task != "boxes"
        )
        lines = [f"Wrote {self.path}: {len(self.names)} classes, {sets} pictures", f"It has {written}"]
        return "\n".join([*lines, *(f"Left out {count} {cause}" for cause, count in self.left_out.items())])

    def __repr__(self) -> str:
        return f"<{'. '.join(str(self).splitlines())}>"


def _task_for(sets: Sequence[DataFile], format: str) -> Task:
    """The task that all the sets share. COCO's outlines are an extra to its boxes, which C Darknet could not read."""
    tasks = [data.richest_task() for data in sets]
    for index, data in enumerate(sets):
        if format == "yolo" and tasks[index] != "boxes" and isinstance(data, ToolSet) and data.coco_task == "":
            warn(f"only its boxes are written; -task {tasks[index]} keeps more", data.path)
            tasks[index] = "boxes"
    if set(tasks) == {"masks", "rotated"}:
        return "masks"
    return tasks[0] if len(set(tasks)) == 1 else "boxes"


def _with_split(source: Source, share: float, seed: int, is_alone: bool) -> Source:
    """A source that does not say which pictures are for validation has them chosen."""
    sets, path = source.sets, source.data.path
    is_named_train = isinstance(source.data, ToolSet) and "train" in path.name.lower()
    is_one_of_several_sets = not is_alone and (is_named_train or "train" not in sets)
    if len(sets) > 1 or path.suffix.lower() in DATA_SUFFIXES or is_one_of_several_sets:
        if share != _DEFAULT_SPLIT:
            warn("-split has no effect on this source, which states its own sets", path)
        return source
    (samples,) = sets.values()
    chosen = stable_fifth([sample.picture for sample in samples], share, seed)
    sides = {"train": False, "valid": True}
    sets = {key: [sample for sample in samples if (sample.picture in chosen) == side] for key, side in sides.items()}
    return replace(source, sets={key: own for key, own in sets.items() if own})


def _only_valid(source: Source) -> Source:
    """Its validation set, or else its only one."""
    return replace(source, sets={"valid": source.sets.get("valid") or next(iter(source.sets.values()))})


def _entries(samples: Sequence[Labelled], stems: DistinctStems | None) -> list[Entry]:
    """Without `stems`, the names are the pictures' paths from their common folder."""
    paths = [sample.picture.path.absolute() for sample in samples]
    if stems:
        names = [stems.take(plain_stem(path)) + path.suffix for path in paths]
    else:
        paths = [Path(os.path.normpath(path)) for path in paths]
        if len({path.anchor for path in paths}) > 1:
            raise DarknetError("the pictures lie on several drives; move them to one", paths[0])
        root = os.path.commonpath([path.parent for path in paths])
        names = [path.relative_to(root).as_posix() for path in paths]
    rows = zip(paths, names, picture_sizes(samples), samples, strict=True)
    return [Entry(path, name, size, sample.objects) for path, name, size, sample in rows]


def _darknet_files(merged: Merged, out: Path) -> Files:
    files, stems, schema = Files(), DistinctStems(), merged.schema
    root = out.resolve()  # a relative path would be looked for in the working folder first
    for key, samples in merged.sets.items():
        entries = _entries(samples, stems)
        files.copies |= {out / "images" / own.name: own.source for own in entries}
        files.texts |= label_texts("yolo", entries, schema, out / "labels", out)
        files.texts[out / f"{key}.txt"] = "".join(sorted(f"{root / 'images' / own.name}\n" for own in entries))
    keys = {
        "classes": len(schema.names),
        **{key: root / f"{key}.txt" for key in merged.sets},
        "names": root / "obj.names",
    }
    if keypoints := schema.keypoint_names:
        keys["kpt_shape"] = f"{len(keypoints)},3"
        keys |= {"kpt_names": ",".join(keypoints)} if all(map(str.isidentifier, keypoints)) else {}
        keys |= {"flip_idx": ",".join(map(str, order))} if (order := mirror_order_by_name(keypoints)) else {}
    files.texts[out / "obj.names"] = names_text(schema.names)
    files.texts[out / "obj.data"] = "".join(data_line(*pair) for pair in keys.items())  # last, since it means done
    return files


def _tool_files(merged: Merged, out: Path, format: str, keeps_paths: bool) -> Files:
    """Each set has a folder of pictures, and its labels in there or in one file beside it, as the tool's export has."""
    files = Files(schema_texts(format, merged.schema, out))
    for key, samples in merged.sets.items():
        entries = _entries(samples, None if keeps_paths else DistinctStems())
        folder, document = (out / key / own for own in (("images", "annotations") if format == "cvat" else ("", "")))
        files.copies |= {folder / own.name: own.source for own in entries}
        files.texts |= label_texts(format, entries, merged.schema, folder, document)
    return files


def _require_no_other_labels(files: Files, out: Path) -> None:
    """A folder is read as a whole, so what an earlier conversion has left there would come back with it."""
    earlier = (
        path
        for key in ("train", "valid", "test")
        for path in (*out.glob(f"{key}.*"), *out.glob(f"{key}/*.json"), *out.glob(f"{key}/*.xml"))
    )
    if stale := next((path for path in earlier if path.suffix != ".txt" and path not in files.texts), None):
        raise DarknetError("these labels would become part of the result; delete them, or choose another -out", stale)


def convert_dataset(
    sources: PathLike | Sequence[PathLike],
    out: PathLike,
    classes: Sequence[str] | None = None,
    rename: Mapping[str, str] | None = None,
    format: str = "yolo",
    *,
    task: Task | None = None,
    names: PathLike | None = None,
    images: PathLike | None = None,
    split: float = _DEFAULT_SPLIT,
    seed: int = 0,
    overwrite: bool = False,
) -> Conversion:
    """Writes one or more data sets as one, with their classes matched by name and copies of a picture joined.

        data = darknet.convert_dataset(["monday/", "cvat.xml"], "all/", classes=["car"], rename={"auto": "car"})

    A source is anything that training takes. `rename` applies first; then only `classes` are kept, in that order, or
    those of the file `names`. `format` is yolo, coco, labelme, cvat or labelstudio. `task` is by default what all the
    labels have. `images` is the folder of a tool's pictures.
    A folder or a tool's file with no validation set gives the share `split` to one, as `seed` decides.
    Nothing in the folder `out` is replaced without `overwrite`.
    """
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    if not (
        isinstance(listed, Sequence) and listed and all(isinstance(own, str | os.PathLike) for own in (*listed, out))
    ):
        raise DarknetError("convert_dataset takes the path of a data set, or a list of them, and a folder to write")
    require_format(format)
    if task not in (None, *TASKS) or not 0 <= split <= 1:
        raise DarknetError(f"task is one of {', '.join(TASKS)}, and split is a fraction from 0 to 1")
    if missing := next((path for path in filter(None, (*listed, images)) if not exists(Path(path))), None):
        raise DarknetError("not found; check the path", missing)
    folder, left_out, given = Path(out), Counter[str](), read_names(names) if names else None
    if (is_one_file := folder.suffix.lower() == ".json") and format != "coco":
        raise DarknetError("only COCO's format can be written as one file; name a folder", folder)

    opened = [open_data(path, lambda _: set(), Path(images) if images else None) for path in listed]
    task = task or _task_for(opened, format)
    read = [read_source(data, task, left_out) for data in opened]
    read = [_only_valid(own) if is_one_file else _with_split(own, split, seed, len(read) == 1) for own in read]
    classes = [classes] if isinstance(classes, str) else classes and list(map(str, classes))
    merged = merged_sets(renamed(read, rename or {}, given), classes, given, task, left_out)

    if is_one_file:  # and no pictures
        (text,) = label_texts(format, _entries(merged.sets["valid"], None), merged.schema, folder, folder).values()
        files = Files({folder: text})
    elif format == "yolo":
        files = _darknet_files(merged, folder)
    else:
        files = _tool_files(merged, folder, format, keeps_paths=format == "coco" and len(read) == 1)
        _require_no_other_labels(files, folder)
    pictures = (sample.picture.path for source in read for samples in source.sets.values() for sample in samples)
    inputs = [
        *(path for data in opened for path in data.named_files()),
        *(own for path in pictures for own in label_files(path)),
    ]
    files.refuse_to_replace(overwrite, inputs)
    files.write()
    return Conversion(
        folder / "obj.data" if format == "yolo" else folder,
        merged.schema.names,
        task,
        {key: len(samples) for key, samples in merged.sets.items()},
        {key: box_counts(samples, len(merged.schema.names)) for key, samples in merged.sets.items()},
        dict(+left_out),
    )
