"""Train a recurrent network to predict a text's next byte. Weights go to the run's folder, and to backup/.

darknet_cli rnn train char-rnn -file book.txt
"""

from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.training import settings_of, train
from darknet.cli.training_flags import add_training_flags


def add_arguments(parser: Parser) -> None:
    parser.files("CFG [WEIGHTS]")
    parser.flag("file", "the text (default data/shakespeare.txt)", Path)
    parser.flag("valid", "a held-out text to score now and then; the best weights are kept", Path, metavar="FILE")
    parser.flag("tokenized", "the text is a list of symbols' numbers")
    parser.flag("time_steps", "in place of the cfg's time_steps", COUNT, metavar="N")
    add_training_flags(parser, pictures=False)


def run(args: Args) -> int:
    settings = settings_of(args, "cfg")
    text = args.file or ("data/shakespeare.txt" if "cfg" in settings else None)
    return train(args, "rnn", settings | {"data": text, "valid": args.valid, "tokenized": args.tokenized})
