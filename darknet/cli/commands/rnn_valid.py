"""How well a recurrent network predicts the text on stdin, or in -file.

darknet_cli rnn valid char-rnn backup/char-rnn_final.weights < held-out.txt
"""

import math
import os
import sys
from pathlib import Path

from darknet.cli.arguments import Args, Parser
from darknet.cli.files import sort_files
from darknet.common.errors import DarknetError


def add_arguments(parser: Parser) -> None:
    parser.files("CFG WEIGHTS")
    parser.flag("file", "the text, in place of stdin", Path)
    parser.flag("tokenized", "the text is a list of symbols' numbers")
    parser.flag("seed", "the text that comes before it; by default two line ends", str, metavar="TEXT")
    parser.device_flags()


def run(args: Args) -> None:
    files = sort_files(args.files, "cfg weights")
    from darknet.cli.load_model import open_network
    from darknet.infer.language import alphabet_of, nats_per_symbol, read_symbols, to_symbols

    net = open_network(args, files)
    alphabet = alphabet_of(net)
    default_seed = "" if args.tokenized else "\n\n"
    prompt = to_symbols(os.fsencode(default_seed if args.seed is None else args.seed), alphabet, "-seed")
    if args.file:
        text = read_symbols(args.file, alphabet, args.tokenized)
    else:
        text = to_symbols(sys.stdin.buffer.read(), alphabet, "stdin", args.tokenized)
    if len(text) < 2:
        raise DarknetError("the text is too short to score", args.file or "stdin")
    nats = nats_per_symbol(net, prompt, text)
    print(f"{len(text)} BPC: {nats / math.log(2):.4f}   Perplexity: {math.exp(nats):.4f}   Nats: {nats:.4f}")
