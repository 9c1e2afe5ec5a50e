"""Download official pretrained files into the cache, check them, and print their paths.

darknet_cli weights get yolov4-tiny yolov4-tiny.conv.29
"""

from darknet.cli.arguments import Args, Parser


def add_arguments(parser: Parser) -> None:
    parser.add_argument("names", nargs="+", metavar="NAME", help="as in `darknet_cli weights list`")


def run(args: Args) -> None:
    from darknet.formats.catalogue import fetch, look_up

    for entry in [look_up(name) for name in args.names]:
        print(fetch(entry))
