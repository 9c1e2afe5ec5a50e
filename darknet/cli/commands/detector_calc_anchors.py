"""Fit anchors to the boxes of the `train` list, and write anchors.txt and counters_per_class.txt.
A CFG gives the size, and whether pictures are letterboxed.

  darknet_cli detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
  darknet_cli detector calc_anchors obj.data my.cfg -num_of_clusters 6
"""

from pathlib import Path
from typing import TYPE_CHECKING

from darknet.cli.arguments import COUNT, WHOLE, Args, Parser
from darknet.cli.files import sort_files
from darknet.common.shape import Shape

if TYPE_CHECKING:
    from darknet.graph.stages import Resize

_GRID_SIDE = 32  # up to this width, the unit is a [region] layer's cell, and decimals matter


def add_arguments(parser: Parser) -> None:
    parser.files("DATA [CFG]")
    parser.flag("num_of_clusters", "how many anchors", COUNT, 5, metavar="N")
    parser.flag("width", "the network's width", COUNT, metavar="N")
    parser.flag("height", "the network's height", COUNT, metavar="N")
    parser.flag("seed", "the same seed gives the same anchors", WHOLE, 0, metavar="N")
    parser.flag("letter_box", "the network keeps each picture's aspect, and pads it")
    parser.flag("show", "accepted for Darknet's sake: no window is ever opened")
    parser.dialect_flag()


def _resize(args: Args, cfg: Path | None) -> "Resize":
    from darknet.graph.stages import Resize

    if cfg is None:
        return Resize(Shape(3, args.height, args.width), "letterbox" if args.letter_box else "stretch")
    from darknet.nn.lowering import resize_of
    from darknet.parse_network_cfg import parse_network_cfg

    own = resize_of(parse_network_cfg(cfg, args.dialect), args.letter_box or None)
    return own.with_size((args.width or own.shape.w, args.height or own.shape.h))


def run(args: Args) -> None:
    files = sort_files(args.files, "data", "cfg")
    if not (files.get("cfg") or (args.width and args.height)):
        args.refuse("the network's size is required: give -width and -height, or its cfg")
    import numpy as np

    from darknet.data.box_set import sizes_in_input, with_labels
    from darknet.formats.data_folder import open_data
    from darknet.formats.output_file import write_text
    from darknet.toolbox.anchors import fit_anchors

    data, resize = open_data(files["data"]), _resize(args, files.get("cfg"))
    classes = data.count("classes", 1) if "classes" in data else None
    samples = with_labels(data.pictures("train"), classes, data.source_of("train"), data)
    anchors, overlap = fit_anchors(sizes_in_input(samples, resize) * resize.size, args.num_of_clusters, args.seed)
    counts = np.bincount(np.concatenate([sample.objects.class_id for sample in samples]), minlength=classes or 0)
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    form = "3.0f" if resize.shape.w > _GRID_SIDE else ".4f"
    listed = ", ".join(f"{w:{form}},{h:{form}}" for w, h in anchors)
    write_text("anchors.txt", listed)
    write_text("counters_per_class.txt", counters)
    print(f"{counters}\n\n avg IoU = {100 * overlap:.2f} % \n\nanchors = {listed}")
