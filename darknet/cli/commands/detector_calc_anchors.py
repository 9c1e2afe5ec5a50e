"""Fit anchors to the boxes of the `train` list, and write anchors.txt and counters_per_class.txt.

darknet_cli detector calc_anchors obj.data -num_of_clusters 6 -width 416 -height 416
"""

from darknet.cli.arguments import COUNT, WHOLE, Args, Parser
from darknet.cli.files import sort_files

_GRID_SIDE = 32  # up to this width, the unit is a [region] layer's cell, and decimals matter


def add_arguments(parser: Parser) -> None:
    parser.files("DATA -width N -height N")
    parser.flag("num_of_clusters", "how many anchors", COUNT, 5, metavar="N")
    parser.flag("width", "the network's width", COUNT, required=True, metavar="N")
    parser.flag("height", "the network's height", COUNT, required=True, metavar="N")
    parser.flag("seed", "the same seed gives the same anchors", WHOLE, 0, metavar="N")
    for name in ("show", "dont_show"):
        parser.flag(name, "accepted for Darknet's sake: no window is ever opened")


def run(args: Args) -> None:
    files = sort_files(args.files, "data")
    import numpy as np

    from darknet.data.box_set import with_labels
    from darknet.formats.data_yaml import open_data
    from darknet.formats.files import write_text
    from darknet.toolbox.anchors import fit_anchors

    data = open_data(files["data"])
    source, classes = data.sources("train")[0], data.count("classes", 1) if "classes" in data else None
    samples = with_labels(data.pictures("train"), classes, source)
    boxes = np.concatenate([sample.boxes for sample in samples]).astype(float)
    anchors, overlap = fit_anchors(boxes[:, 2:4] * [args.width, args.height], args.num_of_clusters, args.seed)
    counts = np.bincount(boxes[:, 4].astype(int), minlength=classes or 0)
    counters = f"counters_per_class = {', '.join(map(str, counts))}"
    form = "3.0f" if args.width > _GRID_SIDE else ".4f"
    listed = ", ".join(f"{w:{form}},{h:{form}}" for w, h in anchors)
    write_text("anchors.txt", listed)
    write_text("counters_per_class.txt", counters)
    print(f"{counters}\n\n avg IoU = {100 * overlap:.2f} % \n\nanchors = {listed}")
