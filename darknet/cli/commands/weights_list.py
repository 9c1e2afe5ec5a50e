"""The official pretrained files, and which of them are in the cache.

darknet_cli weights list
"""

from darknet.cli.arguments import Args, Parser


def add_arguments(parser: Parser) -> None:
    parser.usage = parser.prog


def run(args: Args) -> None:
    from darknet.common.table import print_table
    from darknet.formats.catalogue import catalogue
    from darknet.formats.stock import cache_folder, stock_cfgs

    marks = {True: "yes", False: ""}
    rows = [
        (name, f"{entry.size / 1e6:.1f}", marks[name in stock_cfgs()], marks[entry.path.is_file()], entry.about)
        for name, entry in catalogue().items()
    ]
    print_table(["name", "MB>", "stock cfg", "cached", ""], rows)
    print(f"Cache: {cache_folder()}")
