"""Reads what a client has sent, within limits. Every fault is an HTTPException that names its cause."""

import asyncio
import io
from dataclasses import dataclass

from PIL import Image
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Message

from darknet.common.errors import DarknetError
from darknet.graph.stages import Resize
from darknet.media.pictures import Pixels, decode_bytes

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF")  # whose size can be read before they are decoded
_UPLOAD_SECONDS = 30
_MOST_FIELDS = 20


@dataclass(frozen=True)
class Limits:
    """How much the server accepts."""

    body_bytes: int
    pixels: int
    waiting: int  # requests at a time, whether they are being received, queued or run


@dataclass(frozen=True)
class Upload:
    picture: bytes  # encoded; empty if there is none
    fields: dict[str, str]  # of the query and the form


def _limited(request: Request, most_bytes: int) -> Request:
    """The same request, but reading more than `most_bytes` of its body raises status 413."""
    fault = f"the request is too large: the limit is {most_bytes:,} bytes (-max_mb)"
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise HTTPException(413, fault)
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > most_bytes:
            raise HTTPException(413, fault)
        return message

    return Request(request.scope, receive)


async def _read(request: Request) -> Upload:
    query = dict(request.query_params)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Upload(await request.body(), query)
    async with request.form(max_files=1, max_fields=_MOST_FIELDS) as form:
        file = form.get("image")
        fields = {name: value for name, value in form.items() if isinstance(value, str)}
        return Upload(await file.read() if isinstance(file, UploadFile) else b"", query | fields)


async def read_upload(request: Request, limits: Limits) -> Upload:
    """Receives a request's picture and fields. The picture is a multipart form's file `image`, or else the body."""
    try:
        return await asyncio.wait_for(_read(_limited(request, limits.body_bytes)), _UPLOAD_SECONDS)
    except asyncio.TimeoutError:
        raise HTTPException(408, f"the request did not arrive within {_UPLOAD_SECONDS} seconds") from None
    except ValueError as error:  # the multipart parser's
        raise HTTPException(400, f"this form cannot be read: {error}") from None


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
