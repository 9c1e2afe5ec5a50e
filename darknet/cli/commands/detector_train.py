"""Train a detector. Weights go to the .data file's `backup`; its cfg, charts and checkpoint to runs/train.

darknet_cli detector train obj.data yolov4-tiny.cfg yolov4-tiny.weights -fit -map -size 320 -epochs 40
darknet_cli detector train obj.data yolo-obj.cfg yolov4-tiny.conv.29 -map
darknet_cli detector train -resume
"""

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.commands.detector_map import add_metric_flags
from darknet.cli.training import settings_of, train
from darknet.cli.training_flags import add_letter_box_flag, add_training_flags


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("map", "measure mAP on the `valid` list now and then, and keep the best weights")
    parser.flag("mAP_epochs", "passes between those measurements (default 4)", COUNT, metavar="N")
    add_metric_flags(parser)
    parser.flag("show_imgs", "write the first batch, with its boxes, into augmented/")
    add_letter_box_flag(parser)
    add_training_flags(parser)


def run(args: Args) -> int:
    own = {name: getattr(args, name) for name in ("single_cls", "thresh", "iou_thresh", "points", "show_imgs")}
    own |= {"validate": args.map, "map_epochs": args.mAP_epochs}
    return train(args, "detector", settings_of(args, "data cfg") | own)
