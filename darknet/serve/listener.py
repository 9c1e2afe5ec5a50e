"""Runs an ASGI application on uvicorn, in a thread of its own."""

import asyncio
import ipaddress
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from darknet.common.errors import DarknetError

_STALL_SECONDS = 5


class Connection(H11Protocol):
    """Drops a client that has stopped reading. uvicorn would keep its unsent bytes for ever."""

    _dropping: asyncio.TimerHandle | None = None

    def pause_writing(self) -> None:
        super().pause_writing()
        self._dropping = self.loop.call_later(_STALL_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._dropping:
            self._dropping.cancel()


def listen(host: str, port: int) -> socket.socket:
    """A socket that listens on this address. Port 0 picks a free one."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, UnicodeError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise DarknetError(f"cannot listen on port {port} of {host}: {cause}; choose another") from None


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def is_open_to_network(listening: socket.socket) -> bool:
    return not ipaddress.ip_address(listening.getsockname()[0]).is_loopback


@contextmanager
def serving(
    app: ASGIApp, listening: socket.socket, grace_seconds: int, connection: type[Connection] = Connection, **more: Any
) -> Iterator[None]:
    """Serves `app` while the `with` block runs. At its end, open requests get `grace_seconds` to finish.

    `more` is passed on to uvicorn's Config.
    """
    config = uvicorn.Config(
        app,
        http=connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=grace_seconds,
        **more,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listening],), daemon=True)
    thread.start()
    try:
        while thread.is_alive() and not server.started:
            thread.join(0.01)
        yield
    finally:
        server.should_exit = True
        thread.join()
