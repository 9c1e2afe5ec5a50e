"""Mean average precision on the .data file's `valid` list, as Darknet and as COCO compute it.
With -int8 it is measured without that too, and the change is printed. Under torchrun, the processes share the pictures.

  darknet_cli detector map obj.data yolo-obj.cfg backup/yolo-obj_best.weights -iou_thresh 0.75
"""

import sys
from pathlib import Path

from darknet.cli.arguments import FRACTION, WHOLE, Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.sharding import own_shard
from darknet.common.errors import DarknetError


def add_metric_flags(parser: Parser) -> None:
    parser.flag("iou_thresh", "the IoU above which a detection matches a truth", FRACTION, 0.5)
    parser.flag(
        "thresh", "the score threshold for TP, FP, precision and recall; AP does not depend on it", FRACTION, 0.25
    )
    parser.flag("points", "recall points: 11 for VOC2007, 101 as in COCO, 0 for the area under the curve", WHOLE, 0)
    parser.flag("single_cls", "merge all classes into one")


def add_evaluation_arguments(parser: Parser) -> None:
    parser.files("DATA CFG WEIGHTS")
    parser.flag("letter_box", "keep each picture's aspect and pad it")
    parser.flag(
        "names", "the model's class names, one per line, if they are not the ones saved with it", Path, metavar="FILE"
    )
    parser.detection_flags()


def add_arguments(parser: Parser) -> None:
    add_metric_flags(parser)
    parser.flag(
        "report", "write a page of scores and mistakes, and a CSV of each picture's counts", Path, metavar="DIR"
    )
    add_evaluation_arguments(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights", whole_model=True)
    from darknet.cli.load_model import open_for_scoring
    from darknet.data.box_set import read_validation_set
    from darknet.formats.data_sets import open_data
    from darknet.metrics.detection import changes, evaluate
    from darknet.metrics.report_page import require_report_folder, write_report

    if args.report:
        require_report_folder(args.report)
    data = open_data(files["data"])
    with own_shard(args) as shard:
        detector = open_for_scoring(args, files, data)
        if args.int8 and detector.model.came_as_int8:
            fix = "leave -int8 out, or give the cfg and weights to see what INT8 costs"
            raise DarknetError(f"this file is INT8 already, and has no float32 to compare with; {fix}", files["cfg"])
        truth = read_validation_set(data, detector.names, args.single_cls)
        scores = evaluate(detector, truth, args.thresh, args.iou_thresh, args.points, shard)
        if args.int8:
            exact = open_for_scoring(Args(**vars(args) | {"int8": False, "calibrate": None}), files, data)
            before = evaluate(exact, truth, args.thresh, args.iou_thresh, args.points, shard)
    if shard.rank > 0:
        return
    print("", *scores.lines(truth.names), sep="\n")
    if args.report:
        title = f"{(files.get('weights') or files['cfg']).name} on {files['data'].absolute().name}"
        page = write_report(args.report, title, scores, truth, detector.model.resize)
        print(f"The report is {page}", file=sys.stderr)
    if args.int8:
        print("", "What INT8 changes:", *changes(before, scores, args.iou_thresh), sep="\n")
