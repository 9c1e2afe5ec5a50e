"""Print the seed text, then symbols sampled from a recurrent network.

darknet_cli rnn generate char-rnn backup/char-rnn_final.weights -seed "ROMEO:" -len 300
"""

import os
import sys
from pathlib import Path

from darknet.cli.arguments import WHOLE, Args, Parser, ranged
from darknet.cli.files import sort_files
from darknet.common.errors import DarknetError


def add_arguments(parser: Parser) -> None:
    parser.files("CFG WEIGHTS")
    parser.flag("len", "how many symbols", WHOLE, 1000, metavar="N")
    parser.flag("seed", "the text to go on from; by default two line ends", str, metavar="TEXT")
    parser.flag("temp", "the temperature: lower is tamer", ranged(float, 0), 0.7)
    parser.flag("srand", "the same number gives the same text", WHOLE, metavar="N")
    parser.flag("tokens", "each symbol's word, one per line", Path, metavar="FILE")
    parser.device_flags()


def run(args: Args) -> None:
    files = sort_files(args.files, "cfg weights")
    from darknet.cli.load_model import open_network
    from darknet.formats.files import read_lines
    from darknet.infer.language import alphabet_of, generate, to_symbols

    net = open_network(args, files)
    alphabet = alphabet_of(net)
    words = [bytes([byte]) for byte in range(256)]
    if args.tokens:
        words = [os.fsencode(f"{word} ") for word in read_lines(args.tokens, "tokens file")]
    if len(words) < alphabet:
        raise DarknetError(f"the network has {alphabet} symbols; give -tokens a file with a line for each", net.path)
    prompt = to_symbols(os.fsencode("\n\n" if args.seed is None else args.seed), alphabet, "-seed")
    out = sys.stdout.buffer
    out.write(b"".join(words[symbol] for symbol in prompt))
    for symbol in generate(net, prompt, args.len, args.temp, args.srand):
        out.write(words[symbol])
        out.flush()
    out.write(b"\n")
    out.flush()
