"""Find objects in pictures, as `detector test` does. The class names come from -names, the model itself, the .names
file beside the cfg, or else COCO. A stock network's official weights are downloaded on first use.

  darknet_cli detect yolov4-tiny photo.jpg
  darknet_cli detect my.cfg my.weights photos/ -names my.names
"""

from darknet.cli.arguments import Parser
from darknet.cli.commands import detector_test

run = detector_test.run


def add_arguments(parser: Parser) -> None:
    detector_test.add_arguments(parser, "CFG [WEIGHTS] [SOURCE ...]", default_score=0.24)  # as in Darknet
