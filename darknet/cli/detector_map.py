"""Mean average precision on the .data file's `valid` list, as Darknet computes it.

darknet_cli detector map obj.data yolo-obj.cfg backup/yolo-obj_best.weights -iou_thresh 0.75
"""

from darknet.cli.arguments import FRACTION, WHOLE, Args, Parser
from darknet.cli.files import sort_files


def add_metric_flags(parser: Parser) -> None:
    parser.flag("iou_thresh", "the IoU above which a detection matches a truth", FRACTION, 0.5)
    parser.flag(
        "thresh", "the score threshold for TP, FP, precision and recall; AP does not depend on it", FRACTION, 0.25
    )
    parser.flag("points", "recall points: 11 for VOC2007, 101 as in COCO, 0 for the area under the curve", WHOLE, 0)


def add_evaluation_arguments(parser: Parser) -> None:
    parser.files("DATA CFG WEIGHTS")
    parser.flag("letter_box", "keep each picture's aspect and pad it")
    parser.inference_flags()


def add_arguments(parser: Parser) -> None:
    add_metric_flags(parser)
    add_evaluation_arguments(parser)


def run(args: Args) -> None:
    files = sort_files(args.files, "data cfg", "weights")
    from darknet.cli.opening import open_detector
    from darknet.data.box_set import read_box_set, read_difficult
    from darknet.formats.data_file import DataFile
    from darknet.metrics.evaluation import mean_average_precision

    data = DataFile(files["data"])
    detector = open_detector(args, files, data)
    samples = read_box_set(data, data.validation_key(), len(detector.names))
    difficult = read_difficult(data, len(detector.names))
    report = mean_average_precision(detector, samples, difficult, args.thresh, args.iou_thresh, args.points)
    print("", *report.lines(detector.names), sep="\n")
