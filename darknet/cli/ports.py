"""The flags that open a port, and Darknet's two streams behind them."""

import sys
from contextlib import ExitStack
from typing import Any

from darknet.cli.arguments import Args, Parser, ranged
from darknet.common.errors import DarknetError, import_extra, warn

STREAM_PORT = ranged(int, -1, 65535)  # as in Darknet, -1 and 0 mean no stream


def add_host_flag(parser: Parser) -> None:
    parser.flag("host", "the address to listen on; 0.0.0.0 lets other machines in", str, "127.0.0.1")
    about = "a further host name to answer to on this machine, such as a reverse proxy's; may be repeated"
    parser.flag("allow_host", about, str, action="append", metavar="NAME")


def host_names(args: Args) -> list[str]:
    return [*([] if ":" in args.host else [args.host]), *(args.allow_host or ())]


def require_serving() -> None:
    """Raises DarknetError unless the extra `serve` is installed."""
    for module in ("starlette", "uvicorn", "python_multipart", "PIL"):
        import_extra(module, "serve")


def open_stream(args: Args, flag: str, stack: ExitStack) -> Any:
    """Serves -json_port or -mjpeg_port until `stack` closes. None if the flag is not given, or the extra is missing."""
    if (port := getattr(args, flag) or 0) <= 0:
        return None
    try:
        require_serving()
    except DarknetError as error:  # only a warning, so that a script written for Darknet still runs
        warn(f"-{flag} has no effect: {error}")
        return None
    from darknet.serve.listener import is_open_to_network, listen, url_of
    from darknet.serve.streams import JsonStream, MjpegStream

    stream = JsonStream() if flag == "json_port" else MjpegStream()
    listening = stack.enter_context(listen(args.host, port))
    stack.enter_context(stream.served_on(listening, host_names(args)))
    if is_open_to_network(listening):
        warn(f"anyone who can reach {args.host} can read -{flag}, which has no password")
    print(f"-{flag} is at {url_of(listening)}", file=sys.stderr, flush=True)
    return stream
