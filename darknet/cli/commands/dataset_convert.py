"""Convert a data set, or merge several by their classes' names. A SOURCE is anything that `train` takes: a folder, a
.data file, a data.yaml, or a file of labelme, CVAT, Label Studio, COCO or VOC.

  darknet_cli dataset convert Annotations/ -out mine
  darknet_cli dataset convert monday/ instances.json -out cars -classes car,bus -rename auto=car
  darknet_cli dataset convert obj.data -out to-edit -format labelme
"""

import argparse
from pathlib import Path

from darknet.cli.arguments import FRACTION, WHOLE, Args, Parser
from darknet.common.choices import LABEL_FORMATS, TASKS
from darknet.formats.picture_list import DATA_SUFFIXES


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _renamings(text: str) -> list[tuple[str, str]]:
    pairs = [(old.strip(), new.strip()) for old, _, new in (own.partition("=") for own in _names(text))]
    if not pairs or not all(map(all, pairs)):
        raise argparse.ArgumentTypeError(f"{text} is not OLD=NEW")
    return pairs


def add_arguments(parser: Parser) -> None:
    parser.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help="what to convert")
    parser.flag("out", "the folder to write; or one .json, for the valid set", Path, required=True, metavar="DIR")
    about = "by default yolo, Darknet's layout; a lone .data file or data.yaml without -classes or -rename gives coco"
    parser.flag("format", about, str, choices=LABEL_FORMATS)
    parser.flag("classes", "keep only these, in this order", _names, metavar="A,B")
    parser.flag("rename", "before -classes; may be repeated", _renamings, action="extend", metavar="OLD=NEW")
    parser.flag("names", "the classes to keep, one per line, in the order that they should have", Path, metavar="FILE")
    parser.flag("images", "the folder of a tool's pictures, if they are not near its labels", Path, metavar="DIR")
    parser.flag("split", "the share for validation, in a folder or a tool's file that has no such set", FRACTION, 0.2)
    parser.flag("seed", "of that split", WHOLE, 0, metavar="N")
    parser.flag("task", "what to keep of each object; by default what all the labels have", str, choices=TASKS)
    parser.overwrite_flag("labels and lists that are there")


def run(args: Args) -> None:
    from darknet.data.conversion import convert_dataset

    is_darknets = len(args.sources) == 1 and args.sources[0].suffix.lower() in DATA_SUFFIXES
    is_for_coco = args.out.suffix.lower() == ".json" or (is_darknets and not (args.classes or args.rename))
    format = args.format or ("coco" if is_for_coco else "yolo")
    options = {name: getattr(args, name) for name in ("task", "names", "images", "split", "seed", "overwrite")}
    print(convert_dataset(args.sources, args.out, args.classes, dict(args.rename or ()), format, **options))
