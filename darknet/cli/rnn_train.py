"""Train a recurrent network to predict a text's next byte. Weights go to backup/.

darknet_cli rnn train char-rnn -file book.txt
"""

from pathlib import Path

from darknet.cli.arguments import COUNT, Args, Parser
from darknet.cli.files import sort_files
from darknet.cli.training_flags import add_training_flags


def add_arguments(parser: Parser) -> None:
    parser.files("CFG [WEIGHTS]")
    parser.flag("file", "the text", Path, Path("data/shakespeare.txt"))
    parser.flag("tokenized", "the text is a list of symbols' numbers")
    parser.flag("time_steps", "in place of the cfg's time_steps", COUNT, metavar="N")
    add_training_flags(parser, pictures=False)


def run(args: Args) -> None:
    files = sort_files(args.files, "cfg", "weights")
    from darknet.cli.training import Run
    from darknet.data.text import read_symbols
    from darknet.infer.language import alphabet_of
    from darknet.train.language import LanguageTask

    run = Run(args, files)
    text = read_symbols(args.file, alphabet_of(run.net), args.tokenized)
    net = run.prepare(max(len(text) // (args.time_steps or run.net.time_steps), 1))
    run.train(LanguageTask(net, text, args.file, run.seed), None)
