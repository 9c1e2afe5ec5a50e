"""The flags that open a port, and Darknet's two streams behind them."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import TYPE_CHECKING

from darknet.cli.arguments import Args, Parser, ranged
from darknet.common.errors import DarknetError, import_extra, warn

if TYPE_CHECKING:
    from darknet.serve.streams import JsonStream, MjpegStream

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


def _is_wanted(args: Args, flag: str) -> bool:
    if (getattr(args, flag) or 0) <= 0:
        return False
    try:
        require_serving()
    except DarknetError as error:  # only a warning, so that a script written for Darknet still runs
        warn(f"-{flag} has no effect: {error}")
        return False
    return True


def _serve(stream: JsonStream | MjpegStream, args: Args, flag: str, stack: ExitStack) -> None:
    from darknet.serve.listener import is_open_to_network, listen, url_of

    listening = stack.enter_context(listen(args.host, getattr(args, flag)))
    stack.enter_context(stream.served_on(listening, host_names(args)))
    if is_open_to_network(listening):
        warn(f"anyone who can reach {args.host} can read -{flag}, which has no password")
    print(f"-{flag} is at {url_of(listening)}", file=sys.stderr, flush=True)


def open_json_stream(args: Args, stack: ExitStack) -> JsonStream | None:
    """Serves -json_port until `stack` closes. None if the flag is not given, or the extra is missing."""
    if not _is_wanted(args, "json_port"):
        return None
    from darknet.serve.streams import JsonStream

    stream = JsonStream()
    _serve(stream, args, "json_port", stack)
    return stream


def open_mjpeg_stream(args: Args, stack: ExitStack) -> MjpegStream | None:
    """Serves -mjpeg_port until `stack` closes. None if the flag is not given, or the extra is missing."""
    if not _is_wanted(args, "mjpeg_port"):
        return None
    from darknet.serve.streams import MjpegStream

    stream = MjpegStream()
    _serve(stream, args, "mjpeg_port", stack)
    return stream
