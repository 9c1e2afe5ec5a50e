"""VOC XML and COCO JSON into Darknet's layout, and that back to COCO JSON."""

import json
import os
import random
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from darknet.data.box_set import read_box_set
from darknet.data.pictures import read_ahead, read_picture
from darknet.errors import DarknetError, suggestion, warn, warn_once_for
from darknet.formats.coco import COCO_IDS, Annotation, CocoFile
from darknet.formats.data_file import DataFile, fit_names, read_names, write_names
from darknet.formats.files import reading, write_text, writing
from darknet.formats.picture_list import PICTURE_SUFFIXES
from darknet.formats.voc import read_voc


class Item(NamedTuple):
    origin: str  # for messages
    picture: Path
    size: tuple[float, float] | None
    annotations: Sequence[Annotation]


class _Pictures:
    """Finds pictures in the folder that was named, or else beside the labels."""

    def __init__(self, labels: Path, named: Path | None) -> None:
        near = [parent / name for parent in (labels, labels.absolute().parent) for name in ("JPEGImages", "images")]
        self.folders = [named] if named else [folder for folder in (labels, *near) if folder.is_dir()]
        self._by_stem: dict[str, list[Path]] = {}
        for path in dict.fromkeys(path.absolute() for folder in self.folders for path in sorted(folder.rglob("*"))):
            if path.suffix.lower() in PICTURE_SUFFIXES:
                self._by_stem.setdefault(path.stem, []).append(path)

    def find(self, name: str, near: Path | None = None) -> Path | None:
        """Of several with that stem, the one beside `near`, or whose path ends as the name does."""
        wanted = Path(name.replace("\\", "/"))
        found = self._by_stem.get(wanted.stem, [])
        beside = [path for path in found if near and path.parent == near.absolute().parent]
        for choice in (beside, found):
            if (
                len(
                    choice := [p for p in choice if p.parts[-len(wanted.parts) :] == wanted.parts]
                    if choice[1:]
                    else choice
                )
                == 1
            ):
                return choice[0]
        return None


def _present(
    items: list[tuple[str, Path | None, tuple[float, float] | None, Sequence[Annotation]]],
    pictures: _Pictures,
    source: Path,
) -> list[Item]:
    if not (found := [Item(origin, path, *rest) for origin, path, *rest in items if path]):  # type: ignore[arg-type]
        raise DarknetError(
            f"none of its pictures is in {', '.join(map(str, pictures.folders))}; name their folder with -images",
            source,
        )
    warn_once_for(
        "left out labels whose picture is not found, or not once", [origin for origin, path, *_ in items if not path]
    )
    return found


def read_voc_set(source: Path, images: Path | None, names: list[str] | None) -> tuple[list[Item], list[str]]:
    paths = (
        sorted(path for path in source.rglob("*") if path.suffix.lower() == ".xml" and not path.name.startswith("."))
        if source.is_dir()
        else [source]
    )
    if not paths:
        raise DarknetError("this folder has no VOC .xml file", source)
    files, pictures = (
        {path: read_voc(path) for path in paths},
        _Pictures(source if source.is_dir() else source.parent, images),
    )
    names = names or sorted({one.name for file in files.values() for one in file.objects})
    numbers, items = {name: index for index, name in enumerate(names)}, []
    for path, file in files.items():
        if unknown := [one.name for one in file.objects if one.name not in numbers]:
            raise DarknetError(f"the class {unknown[0]} is not among the names{suggestion(unknown[0], names)}", path)
        boxes = [Annotation(numbers[one.name], one.box, 0, one.difficult) for one in file.objects]
        # The XML's own name comes first: <filename> goes stale when pictures are renamed.
        items.append(
            (
                str(path),
                pictures.find(f"{path.stem}{Path(file.picture).suffix or '.jpg'}", path)
                or pictures.find(file.picture, path),
                file.size,
                boxes,
            )
        )
    return _present(items, pictures, source), names  # type: ignore[arg-type]


def read_coco_set(source: Path, images: Path | None, names: list[str] | None) -> tuple[list[Item], list[str]]:
    coco, pictures = CocoFile(source, names or []), _Pictures(source.parent, images)
    items = [
        (f"{source}: {one.file_name}", pictures.find(one.file_name), one.size, one.annotations) for one in coco.images
    ]
    return _present(items, pictures, source), coco.names  # type: ignore[arg-type]


def _rows(item: Item, faults: dict[str, list[str]]) -> Iterator[str]:
    width, height = item.size or read_picture(item.picture).shape[1::-1]
    for label, (x, y, w, h), _, ignored in item.annotations:
        left, right, top, bottom = (
            min(max(v, 0), 1) for v in (x / width, (x + w) / width, y / height, (y + h) / height)
        )
        if ignored or right <= left or bottom <= top:
            kind = "that are marked difficult or crowd" if ignored else "that have no area inside their picture"
            faults.setdefault(f"left out boxes {kind}", []).append(f"{item.origin}: {x:g}, {y:g}, {w:g} x {h:g}")
        else:
            yield f"{label} {(left + right) / 2:.6f} {(top + bottom) / 2:.6f} {right - left:.6f} {bottom - top:.6f}\n"


def _place(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        return
    with reading(source, "picture") as file, writing(target) as copy:
        shutil.copyfileobj(file, copy)


def write_darknet_set(
    items: list[Item], names: list[str], out: Path, valid_share: float, seed: int, overwrite: bool
) -> dict[str, int]:
    """Returns each set's count of pictures. Nothing is written unless all can be."""
    faults, texts, stems, copies = dict[str, list[str]](), dict[Path, str](), set[str](), dict[Path, Path]()
    for item in items:
        stem = next(
            s for n in range(1, len(items) + 1) if (s := item.picture.stem + f"-{n}" * (n > 1)).lower() not in stems
        )
        stems.add(stem.lower())
        copies[out / "images" / f"{stem}{item.picture.suffix}"] = item.picture
        texts[out / "labels" / f"{stem}.txt"] = "".join(_rows(item, faults))
    lines = sorted(
        f"{out.resolve() / 'images' / path.name}\n" for path in copies
    )  # whole paths: the working folder would come first
    chosen = set(random.Random(seed).sample(lines, round(valid_share * len(lines))))
    sets = {
        key: own
        for key in ("train", "valid")
        if (own := [line for line in lines if (line in chosen) == (key == "valid")])
    }
    texts |= {out / f"{key}.txt": "".join(own) for key, own in sets.items()}
    entries = {
        "classes": len(names),
        **{key: out.resolve() / f"{key}.txt" for key in sets},
        "names": out.resolve() / "obj.names",
    }
    texts[out / "obj.data"] = "".join(f"{key} = {value}\n" for key, value in entries.items())
    foreign = [path for path, source in copies.items() if path.exists() and not path.samefile(source)]
    if not overwrite and (taken := [path for path in (*texts, out / "obj.names") if path.exists()] + foreign):
        raise DarknetError("this file exists; choose another -out, or pass -overwrite", taken[0])
    if endangered := {path.resolve() for path in foreign} & {path.resolve() for path in copies.values()}:
        raise DarknetError("another picture would replace this one; choose another -out", endangered.pop())
    for target, source in copies.items():
        _place(source, target)
    write_names(out / "obj.names", names)
    for path, text in texts.items():
        write_text(path, text)
    for summary, cases in faults.items():
        warn_once_for(summary, cases)
    return {key: len(own) for key, own in sets.items()}


def as_coco(data: DataFile, key: str) -> str:
    """File names start from the folder that the pictures have in common."""
    given, classes = data.names(), data.class_count()
    samples, images, annotations = (
        read_box_set(data, key, classes),
        list[dict[str, object]](),
        list[dict[str, object]](),
    )
    classes = classes or 1 + int(max(sample.boxes[:, 4].max(initial=0) for sample in samples))
    names = fit_names(read_names(given) if isinstance(given, Path) else given or [], classes)
    ids = COCO_IDS if classes == len(COCO_IDS) else range(1, classes + 1)
    root = os.path.commonpath([sample.picture.path.absolute().parent for sample in samples])
    for sample, pixels in zip(samples, read_ahead(sample.picture for sample in samples), strict=True):
        if isinstance(pixels, DarknetError):
            warn(f"left out: {pixels}")
            continue
        (height, width), name = pixels.shape[:2], sample.picture.path.absolute().relative_to(root).as_posix()
        images.append({"id": len(images) + 1, "file_name": name, "width": width, "height": height})
        for x, y, w, h, label in sample.boxes.tolist():
            box = [round(v, 2) for v in ((x - w / 2) * width, (y - h / 2) * height, w * width, h * height)]
            place = {"id": len(annotations) + 1, "image_id": len(images), "category_id": ids[int(label)]}
            annotations.append(place | {"bbox": box, "area": round(box[2] * box[3], 2), "iscrowd": 0})
    categories = [{"id": number, "name": name} for number, name in zip(ids, names, strict=True)]
    return json.dumps({"info": {}, "images": images, "annotations": annotations, "categories": categories}) + "\n"
