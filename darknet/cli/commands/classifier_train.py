"""Train a classifier. DATA is a .data file, or a folder with a folder per class (or with train/ and valid/ of those).

darknet_cli classifier train cifar.data cifar-small -topk
darknet_cli classifier train flowers/ my.cfg my.weights -fit -topk -epochs 30
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.training import settings_of, train
from darknet.cli.training_flags import add_training_flags


def add_arguments(parser: Parser) -> None:
    parser.files("DATA CFG [WEIGHTS]")
    parser.flag("topk", "measure accuracy on the validation pictures now and then, and keep the best weights")
    parser.ignored("show_imgs")
    parser.ignored("letter_box")  # as in Darknet: a classifier trains on crops
    add_training_flags(parser)


def run(args: Args) -> int:
    args.letter_box = False
    return train(args, "classifier", settings_of(args, "data cfg") | {"validate": args.topk})
