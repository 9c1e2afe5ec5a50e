"""The share of the `valid` list's boxes that some proposal overlaps by more than 0.5, whatever its class.

darknet_cli detector recall obj.data yolo-obj.cfg yolo-obj_best.weights
"""

import sys

from darknet.cli.arguments import Args
from darknet.cli.commands.detector_map import add_evaluation_arguments
from darknet.cli.files import sort_files

add_arguments = add_evaluation_arguments


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights", whole_model=True)
    from darknet.cli.load_model import open_for_scoring

    line = ""
    for index, found, total, proposals, overlap in open_for_scoring(args, files).running_recall(files["data"]):
        shares = f"IOU: {100 * overlap:.2f}%\tRecall:{100 * found / max(total, 1):.2f}%"
        line = f"{index:5} {found:5} {total:5}\tRPs/Img: {proposals:.2f}\t{shares}"
        print(line, file=sys.stderr)  # where Darknet prints them
    if not sys.stdout.isatty():
        print(line)
