"""Write the detections on the `valid` list into the .data file's `results` folder: one JSON file with `eval = coco`,
else a VOC file for each class.

  darknet_cli detector valid coco.data yolov4.cfg yolov4.weights
"""

import sys

from darknet.cli.arguments import Args, Parser
from darknet.cli.commands.detector_map import add_evaluation_arguments
from darknet.cli.files import sort_files


def add_arguments(parser: Parser) -> None:
    parser.flag("out", "in place of coco_results or comp4_det_test_", str, metavar="NAME")
    add_evaluation_arguments(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights", whole_model=True)
    from darknet.cli.load_model import open_for_scoring

    folder = open_for_scoring(args, files).write_results(files["data"], args.out)
    print(f"The results are in {folder}", file=sys.stderr)
