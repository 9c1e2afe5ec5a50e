"""Runs an ASGI application on uvicorn, in a thread of its own."""

import asyncio
import ipaddress
import json
import socket
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from darknet.common.errors import DarknetError

_STALL_SECONDS = 5
_IDLE_SECONDS, _MOST_IDLE = 10, 200
_REFUSAL = "this server answers only to this machine's own names; behind a proxy, start it with -allow_host NAME"


class LocalOnly:
    """ASGI middleware that answers a foreign request with status 403. `names` are allowed beside the local ones."""

    def __init__(self, app: ASGIApp, names: Collection[str]) -> None:
        self._app = app
        self._names = {"localhost", *(urlsplit(name if "//" in name else f"//{name}").hostname for name in names)}

    def _is_local(self, url: str) -> bool:
        with suppress(ValueError):
            if host := urlsplit(url).hostname:
                return host in self._names or host.endswith(".localhost") or ipaddress.ip_address(host).is_loopback
        return False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        follows_link = headers.get("sec-fetch-dest") == "document"
        urls = [*(f"//{host}" for host in headers.getlist("host")), *headers.getlist("origin")]
        urls += [] if follows_link else headers.getlist("referer")
        if all(map(self._is_local, urls)):
            await self._app(scope, receive, send)
        else:
            refusal = json.dumps({"success": False, "error": _REFUSAL})
            await Response(refusal, 403, {"Connection": "close"}, "application/json")(scope, receive, send)


class Connection(H11Protocol):
    """Drops a client that has stopped reading, or that does not finish a request's header.

    uvicorn would keep both for ever. Of very many idle connections the oldest go at once, to leave room for others.
    """

    _dropping: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idling()
        if len(self.connections) > _MOST_IDLE:
            idle = [own for own in self.connections if isinstance(own, Connection) and own.is_idle]
            for connection in sorted(idle, key=lambda own: own.idle_timer.when())[:-_MOST_IDLE]:
                connection.transport.abort()

    @property
    def is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _start_idling(self) -> None:
        self.idle_timer = self.loop.call_later(_IDLE_SECONDS, self._close_if_idle)

    def _close_if_idle(self) -> None:
        if self.is_idle:
            self.transport.close()

    def on_response_complete(self) -> None:
        self.idle_timer.cancel()
        self._start_idling()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self.idle_timer.cancel()
        super().connection_lost(exc)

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
    app: ASGIApp,
    listening: socket.socket,
    names: Collection[str],
    grace_seconds: int,
    connection: type[Connection] = Connection,
) -> Iterator[None]:
    """Serves `app` while the `with` block runs. At its end, open requests get `grace_seconds` to finish.

    On a loopback address, it answers only to this machine's own names and to `names`.
    """
    config = uvicorn.Config(
        app if is_open_to_network(listening) else LocalOnly(app, names),
        http=connection,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_graceful_shutdown=grace_seconds,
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
