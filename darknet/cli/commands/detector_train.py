"""Train a detector. Its weights, cfg and charts go to a new folder in runs/train; `backup` gets copies of the weights.

darknet_cli detector train obj.data yolov4-tiny.cfg yolov4-tiny.weights -fit -map -size 320 -epochs 40
darknet_cli detector train obj.data yolo-obj.cfg yolov4-tiny.conv.29 -map
darknet_cli detector train -resume
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.commands.detector_map import add_metric_flags
from darknet.cli.training import (
    add_letter_box_flag,
    add_settings,
    add_task_flag,
    add_training_flags,
    settings_of,
    train,
)


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    add_settings(parser, "map=validate mAP_epochs=map_epochs show_imgs classes keep_classes")
    add_metric_flags(parser)
    add_task_flag(parser)
    add_letter_box_flag(parser)
    add_training_flags(parser)


def run(args: Args) -> int:
    return train(args, "detector", settings_of(args, "data cfg"))
