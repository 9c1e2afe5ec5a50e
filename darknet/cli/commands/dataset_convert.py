"""A folder of VOC XML, or a COCO JSON, into Darknet's layout; or a .data file or data.yaml into COCO JSON.

darknet_cli dataset convert Annotations/ -out mine -split 0.2
darknet_cli dataset convert instances.json -images val2017/ -out mine
darknet_cli dataset convert obj.data -out coco
"""

from pathlib import Path

from darknet.cli.arguments import FRACTION, WHOLE, Args, Parser
from darknet.common.errors import DarknetError
from darknet.common.limits import TASKS
from darknet.formats.output_file import write_text
from darknet.formats.replacing import IRREPLACEABLE, check_output


def add_arguments(parser: Parser) -> None:
    parser.add_argument("source", type=Path, metavar="SOURCE", help="what to convert")
    parser.flag("out", "the folder to write; or one .json, for the valid set", Path, required=True, metavar="DIR")
    parser.flag(
        "images", "the pictures' folder; by default beside the labels, or images/ or JPEGImages/", Path, metavar="DIR"
    )
    parser.flag("names", "the classes, in the order that they should have", Path, metavar="FILE")
    parser.flag("split", "the share of the pictures that goes to validation", FRACTION, 0.2)
    parser.flag("seed", "of that split", WHOLE, 0, metavar="N")
    parser.flag("task", "what to keep of each object; rotated boxes come from outlines", str, "boxes", choices=TASKS)
    parser.overwrite_flag("labels and lists that are there")


def run(args: Args) -> None:
    source, out = args.source, args.out
    for path in filter(None, (source, args.images)):
        if not path.exists():
            raise DarknetError("not found; check the path", path)
    from darknet.data import conversion as datasets
    from darknet.formats.class_names import read_names
    from darknet.formats.data_folder import open_data

    if source.is_dir() or source.suffix.lower() in (".xml", ".json"):
        is_coco = source.is_file() and source.suffix.lower() == ".json"
        read = datasets.read_coco_set if is_coco else datasets.read_voc_set
        items, names = read(source, args.images, read_names(args.names) if args.names else None)
        counts = datasets.write_darknet_set(items, names, out, args.split, args.seed, args.overwrite, args.task)
        sets = ", ".join(f"{n} {key}" for key, n in counts.items())
        print(f"Wrote {out / 'obj.data'}: {len(names)} classes, {sets} pictures")
        return
    data = open_data(source)
    keys = data.set_keys()
    targets = {keys[-1]: out} if out.suffix.lower() == ".json" else {key: out / f"{key}.json" for key in keys}
    for path in targets.values():
        check_output(path, IRREPLACEABLE, data.named_files(), args.overwrite)
    for key, path in targets.items():
        write_text(path, datasets.as_coco(data, key, args.task))
        print(f"Wrote {path}, from the {key} set")
