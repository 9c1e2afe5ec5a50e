"""Train a classifier. DATA is a .data file, or a folder with a folder per class (or with train/ and valid/ of those).

darknet_cli classifier train cifar.data cifar-small -topk
darknet_cli classifier train flowers/ my.cfg my.weights -fit -topk -epochs 30
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.training import add_settings, add_training_flags, settings_of, train


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    add_settings(parser, "topk=validate")
    parser.ignored("letter_box")  # as in Darknet: a classifier trains on crops
    add_training_flags(parser)


def run(args: Args) -> int:
    return train(args, "classifier", settings_of(args, "data cfg"))
