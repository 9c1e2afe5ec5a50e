"""Darknet's -json_port and -mjpeg_port. Publishing never waits for a client, and nothing piles up for one."""

import asyncio
import socket
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager, suppress

import cv2
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from darknet.media.pictures import Pixels
from darknet.serve.listener import Connection, serving

_MOST_CLIENTS = 100
_MOST_RECORDS = 1000  # that may wait for a client; one that falls further behind is dropped, as in Darknet
_REPEAT_SECONDS = 1  # a browser shows a picture only once the next one begins
_JPEG_QUALITY = 80
_HEADERS = {"Cache-Control": "no-cache, private", "Pragma": "no-cache", "Connection": "close"}
Inbox = asyncio.Queue[bytes | None]  # None ends the stream


class _UnchunkedConnection(Connection):
    """Darknet speaks HTTP/1.0, so a program that reads its bare socket expects no chunk sizes in the body."""

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.conn.their_http_version:
            self.conn.their_http_version = b"1.0"


class _Stream:
    """An ASGI application that answers any path. `/2` and so on pick a source by its number."""

    media_type: str

    def __init__(self) -> None:
        self._clients: dict[Inbox, int | None] = {}  # each one's source; changed only in the server's thread
        self._loop: asyncio.AbstractEventLoop | None = None
        self._has_ended = False

    def _body(self, inbox: Inbox) -> AsyncIterator[bytes]:
        raise NotImplementedError

    def _deliver(self, inbox: Inbox, data: bytes) -> None:
        raise NotImplementedError

    def _source_at(self, path: str) -> int | None:
        """The number of the source that a URL's path asks for, or None for all sources."""
        number = path.strip("/")
        return int(number) if number.isdecimal() and len(number) < 5 else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if len(self._clients) >= _MOST_CLIENTS:
            await PlainTextResponse("this stream has too many clients", 503, _HEADERS)(scope, receive, send)
            return
        self._loop, inbox = asyncio.get_running_loop(), Inbox()
        self._clients[inbox] = self._source_at(scope["path"])
        if self._has_ended:
            inbox.put_nowait(None)
        try:
            response = StreamingResponse(self._body(inbox), headers=_HEADERS, media_type=self.media_type)
            await response(scope, receive, send)
        finally:
            self._clients.pop(inbox, None)

    def is_watched(self, source: int = 1) -> bool:
        """Whether any client receives this source. It may be called from any thread."""
        return bool({source, None} & set(self._clients.copy().values()))

    def _publish(self, data: bytes, source: int) -> None:
        def hand_out() -> None:
            for inbox in [inbox for inbox, wanted in self._clients.items() if wanted in (source, None)]:
                self._deliver(inbox, data)

        if self._loop:
            self._loop.call_soon_threadsafe(hand_out)

    def _end_clients(self) -> None:
        for inbox in self._clients:
            inbox.put_nowait(None)

    @contextmanager
    def served_on(self, listening: socket.socket, names: Collection[str] = ()) -> Iterator[None]:
        """Serves the stream while the `with` block runs, and then ends every client's response."""
        with serving(self, listening, names, 1, _UnchunkedConnection):
            try:
                yield
            finally:
                self._has_ended = True
                if self._loop:
                    self._loop.call_soon_threadsafe(self._end_clients)


class JsonStream(_Stream):
    """Sends each client a JSON array that grows by one record for each frame."""

    media_type = "application/json"

    async def _body(self, inbox: Inbox) -> AsyncIterator[bytes]:
        yield b"[\n"
        separator = b""
        while record := await inbox.get():
            yield separator + record
            separator = b", \n"
        yield b"\n]"

    def _deliver(self, inbox: Inbox, data: bytes) -> None:
        inbox.put_nowait(data)
        if inbox.qsize() > _MOST_RECORDS:
            inbox.put_nowait(None)
            del self._clients[inbox]

    def publish(self, record: str, source: int = 1) -> None:
        self._publish(record.encode(), source)


class MjpegStream(_Stream):
    """Sends each client one source's frames as Motion JPEG. A slow client skips frames."""

    media_type = "multipart/x-mixed-replace; boundary=mjpegstream"

    def _source_at(self, path: str) -> int:
        return super()._source_at(path) or 1

    async def _body(self, inbox: Inbox) -> AsyncIterator[bytes]:
        jpeg: bytes | None = b""
        while True:
            with suppress(asyncio.TimeoutError):
                jpeg = await asyncio.wait_for(inbox.get(), _REPEAT_SECONDS)
            if jpeg is None:
                return
            if jpeg:
                yield b"--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s" % (len(jpeg), jpeg)

    def _deliver(self, inbox: Inbox, data: bytes) -> None:
        if not inbox.empty():
            inbox.get_nowait()
        inbox.put_nowait(data)

    def publish(self, pixels: Pixels, source: int = 1) -> None:
        if self.is_watched(source):
            _, jpeg = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            self._publish(jpeg.tobytes(), source)
