"""The five likeliest classes of pictures. The names come from -names, the model, or the .names file beside its cfg.

darknet_cli classify darknet19 photo.jpg -names imagenet.shortnames.list
"""

from darknet.cli.arguments import Args, Parser
from darknet.cli.commands import classifier_predict
from darknet.cli.files import sort_files


def add_arguments(parser: Parser) -> None:
    classifier_predict.add_arguments(parser, "CFG [WEIGHTS] [SOURCE ...]")


def run(args: Args) -> int:
    return classifier_predict.predict(args, sort_files(args.files, "cfg", "weights", more=True, whole_model=True))
