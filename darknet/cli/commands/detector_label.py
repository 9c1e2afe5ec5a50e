"""Label new pictures for a person to correct, and copy them into a folder that their labelling tool opens.
They are listed by how much a correction would teach the model. No label is ever replaced, and a picture in which
nothing is found gets none.

  darknet_cli detector label runs/train/exp photos/ -out to-correct -count 30 -format labelme
"""

import sys
from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.files import sort_files
from darknet.common.choices import LABEL_FORMATS


def add_arguments(parser: Parser) -> None:
    parser.files("[DATA] CFG WEIGHTS SOURCE ...")
    parser.flag("out", "the folder to write, or to add to", Path, required=True, metavar="DIR")
    parser.flag("format", "of the labels", str, "yolo", choices=LABEL_FORMATS)
    parser.flag("count", "take only so many pictures, the most useful ones", COUNT, metavar="N")
    parser.flag("classes", "only these, by name or number", str, metavar="A,B")
    parser.threshold_flags()
    parser.flag("letter_box", "keep each picture's aspect and pad it")
    parser.flag("names", "the model's class names, one per line", Path, metavar="FILE")
    parser.detection_flags()


def run(args: Args) -> None:
    files = sort_files(args.files, "cfg", "data weights", more=True, whole_model=True)
    if not files.rest:
        args.refuse("name the pictures to label: a folder, a pattern or a list")
    from darknet.cli.load_model import open_detector
    from darknet.common.table import print_table
    from darknet.formats.data_folder import open_data

    detector = open_detector(args, files, open_data(files["data"]) if files.get("data") else None)
    limits = {name: value for name in ("thresh", "nms") if (value := getattr(args, name)) is not None}
    choices = {"count": args.count, "classes": args.classes, "hier_thresh": args.hier}
    rows = detector.label(files.rest, args.out, args.format, **choices, **limits).to_dicts()
    if not rows:
        print("There is no new picture to label.", file=sys.stderr)
        return
    cells = ((row["file"], f"{row['usefulness']:.2f}", row["objects"] or "none found") for row in rows)
    print_table(["picture", "usefulness>", "objects>"], cells)
    empty = sum(not row["objects"] for row in rows)
    print(
        f"Wrote {len(rows)} pictures into {args.out}, with model-made labels for {len(rows) - empty}.", file=sys.stderr
    )
    if empty:
        print(f"Nothing was found in {empty}; training leaves them out until you label them.", file=sys.stderr)
