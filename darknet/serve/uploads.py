"""Reads what a client has sent, within limits. Every fault is an HTTPException that names its cause."""

import asyncio
import io
import time
from dataclasses import dataclass, field

from PIL import Image
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from darknet.common.errors import DarknetError
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, decode_bytes

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")  # whose size can be read before they are decoded
_UPLOAD_SECONDS, _SILENT_SECONDS = 30, 1
_MOST_FIELDS = 20


@dataclass(frozen=True)
class Limits:
    """How much the server accepts."""

    body_bytes: int
    pixels: int
    waiting: int  # requests that are queued or run at a time; as many more may be arriving


@dataclass(frozen=True)
class Upload:
    picture: bytes  # encoded; empty if there is none
    fields: dict[str, str]  # of the query and the form


@dataclass
class _Arrival:
    """A request whose body is being received."""

    is_trusted: bool  # it has shown the key already, or needs none
    received: int = 0  # bytes
    heard_at: float = field(default_factory=time.monotonic)
    turned_away: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def has_stalled(self) -> bool:
        return time.monotonic() - self.heard_at > _SILENT_SECONDS

    def claim(self) -> tuple[bool, bool, int]:
        """To keep its place. A form's key is known only at its end, so there it counts how much has been sent."""
        return self.is_trusted, not self.has_stalled, self.received


def busy(count: int) -> HTTPException:
    fault = f"the server is busy: {count} requests are waiting (-max_waiting); try again"
    return HTTPException(503, fault, {"Retry-After": "1"})


def _limited(request: Request, most_bytes: int, arrival: _Arrival) -> Request:
    """The same request, but reading more than `most_bytes` of its body raises status 413."""
    fault = f"the request is too large: the limit is {most_bytes:,} bytes (-max_mb)"
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise HTTPException(413, fault)

    async def receive() -> Message:
        message = await request.receive()
        arrival.received += len(message.get("body", b""))
        arrival.heard_at = time.monotonic()
        if arrival.received > most_bytes:
            raise HTTPException(413, fault)
        return message

    return Request(request.scope, receive)


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def _read(request: Request) -> Upload:
    query = dict(request.query_params)
    if not is_form(request):
        return Upload(await request.body(), query)
    async with request.form(max_files=1, max_fields=_MOST_FIELDS) as form:
        file = form.get("image")
        fields = {name: value for name, value in form.items() if isinstance(value, str)}
        return Upload(await file.read() if isinstance(file, UploadFile) else b"", query | fields)


class Receiver:
    """Receives a limited number of requests at a time. One that has stalled, or shown no key, yields to a new one."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._arrivals: dict[int, _Arrival] = {}

    def _make_room(self) -> None:
        if len(self._arrivals) < self._limits.waiting:
            return
        key, weakest = min(self._arrivals.items(), key=lambda item: item[1].claim())
        if weakest.is_trusted and not weakest.has_stalled:
            raise busy(len(self._arrivals))
        self._arrivals.pop(key).turned_away.set()

    async def receive(self, request: Request, is_trusted: bool) -> Upload:
        """A request's picture and fields. The picture is a multipart form's file `image`, or else the body."""
        arrival = _Arrival(is_trusted)
        limited = _limited(request, self._limits.body_bytes, arrival)
        self._make_room()
        self._arrivals[id(arrival)] = arrival
        reading, waiting = asyncio.create_task(_read(limited)), asyncio.create_task(arrival.turned_away.wait())
        try:
            await asyncio.wait([reading, waiting], timeout=_UPLOAD_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if reading.done():
                return reading.result()
            if waiting.done():
                raise busy(self._limits.waiting)
            raise HTTPException(408, f"the request did not arrive within {_UPLOAD_SECONDS} seconds")
        except ValueError as error:  # the multipart parser's
            raise HTTPException(400, f"this form cannot be read: {error}") from None
        finally:
            self._arrivals.pop(id(arrival), None)
            reading.cancel()
            waiting.cancel()


def check_picture(data: bytes, limits: Limits) -> None:
    """Refuses a picture that is missing, of an unknown format, or too large.

    Only the header is read, since a small file may decode to gigabytes.
    """
    if not data:
        raise HTTPException(400, "there is no picture: send it as the body, or as the file `image` of a multipart form")
    too_large = f"the picture is too large: the limit is {limits.pixels:,} pixels (-max_megapixels)"
    try:
        width, height = Image.open(io.BytesIO(data), formats=_FORMATS).size
    except Image.DecompressionBombError:
        raise HTTPException(413, too_large) from None
    except Exception:  # Pillow's readers raise many kinds for a damaged header
        raise HTTPException(400, f"this is not a picture in one of the formats {', '.join(_FORMATS)}") from None
    if width * height > limits.pixels:
        raise HTTPException(413, too_large)


def decode_upload(data: bytes, resize: Resize) -> Pixels:
    try:
        return decode_bytes(data, "image", resize).pixels
    except DarknetError as error:
        raise HTTPException(400, str(error)) from None
