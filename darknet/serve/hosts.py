"""Keeps web pages from elsewhere out of a server that listens on this machine only.

A page can send requests to 127.0.0.1, and can read the answers if it points its own host name there. Its requests
then carry that name, as their Host, Origin or Referer.
"""

import ipaddress
import json
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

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
