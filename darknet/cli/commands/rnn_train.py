"""Train a recurrent network to predict a text's next byte. Weights go to the run's folder, and to backup/.

darknet_cli rnn train char-rnn -file book.txt
"""

from pathlib import Path

from darknet.cli.arguments import Args, Parser
from darknet.cli.training import add_settings, add_training_flags, settings_of, train


def add_arguments(parser: Parser) -> None:
    parser.files("CFG [WEIGHTS]")
    parser.flag("file", "the text (default data/shakespeare.txt)", Path)
    add_settings(parser, "valid tokenized time_steps")
    add_training_flags(parser, pictures=False)


def run(args: Args) -> int:
    settings = settings_of(args, "cfg")
    text = args.file or ("data/shakespeare.txt" if "cfg" in settings else None)
    return train(args, "rnn", settings | {"data": text})
