"""The detection server's routes. Nothing that a client sends is taken for a path or a URL."""

import asyncio
import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any

import numpy as np
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from darknet.backends.protocol import Thresholds
from darknet.common.errors import DarknetError
from darknet.detector import Detector
from darknet.formats.class_names import COCO_SPELLINGS
from darknet.infer.class_choice import chosen_classes, of_classes
from darknet.infer.detections import Detections
from darknet.infer.prefetch import SharedNetwork
from darknet.media.drawing import as_data_url
from darknet.serve.uploads import Limits, Receiver, Upload, busy, check_picture, decode_upload, is_form

_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:; connect-src 'self'"
)
_LOWEST_SCORE = 0.001  # that a client can ask for: at 0, every box of every class would go through NMS
_FRIGATES_ROOM = 20  # objects; it fails at one more
_PREVIEW_SIDE = 1920
_DEEPSTACK_EDGES = ("x_min", "y_min", "x_max", "y_max")


def _json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """A JSON response. It is escaped to ASCII, so it can hold any class name, even one that is not valid UTF-8."""
    return Response(json.dumps(content), status, headers, "application/json")


async def _error_response(_: Request, error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        error = HTTPException(400, "the client has gone")
    return _json({"success": False, "error": error.detail}, error.status_code, error.headers)


def _fraction(fields: Mapping[str, str], name: str, default: float) -> float:
    try:
        if 0 <= (value := float(fields.get(name) or default)) <= 1:
            return value
    except ValueError:
        pass
    raise HTTPException(400, f"{name} is a fraction from 0 to 1, such as 0.25")


class DetectionService:
    """Answers detection requests. `thresholds` and `classes` are the defaults for a request that gives none."""

    def __init__(
        self,
        detector: Detector,
        network: SharedNetwork,
        thresholds: Thresholds,
        classes: list[int] | None,
        limits: Limits,
        api_key: str,
    ) -> None:
        self._detector, self._network = detector, network
        self._thresholds, self._classes, self._limits, self._api_key = thresholds, classes, limits, api_key
        self._receiver, self._waiting = Receiver(limits), 0
        is_coco = COCO_SPELLINGS.keys() <= set(detector.names)
        self._spellings = COCO_SPELLINGS if is_coco else {}  # Frigate stops reading at a label that it does not know
        # One job more than there are workers, so that a worker that finishes finds the next one queued.
        self._job_slots = asyncio.Semaphore(network.workers + 1)

    def app(self) -> Starlette:
        """The ASGI application."""
        routes = [
            Route("/", self._page),
            Route("/health", self._health),
            Route("/detect", self._detect_route, methods=["POST"]),
            Route("/v1/vision/detection", self._deepstack_route, methods=["POST"]),
            Route("/v1/vision/custom/{model}", self._deepstack_route, methods=["POST"]),
        ]
        return Starlette(
            routes=routes, exception_handlers={HTTPException: _error_response, ClientDisconnect: _error_response}
        )

    def _has_key(self, request: Request, fields: Mapping[str, str]) -> bool:
        """Either place may hold it, since a reverse proxy may use the header for a password of its own."""
        given = re.sub(r"(?i)^bearer\s+", "", request.headers.get("authorization", "")), fields.get("api_key", "")
        return not self._api_key or any(secrets.compare_digest(ascii(own), ascii(self._api_key)) for own in given)

    def _require_key(self, request: Request, fields: Mapping[str, str]) -> None:
        if not self._has_key(request, fields):
            fault = "the API key is missing or wrong: send the field api_key, or `Authorization: Bearer KEY`"
            raise HTTPException(401, fault, {"WWW-Authenticate": "Bearer"})

    def _wanted_classes(self, text: str | None) -> list[int] | None:
        try:
            return chosen_classes(text, self._detector.names) if text else self._classes
        except DarknetError as error:
            raise HTTPException(400, f"classes: {error}") from None

    def _detect(self, upload: Upload, thresholds: Thresholds) -> tuple[Detections, str | None]:
        """The objects, and the picture as a data URL if the request asks for a preview."""
        pixels = decode_upload(upload.picture, self._detector.pipeline.resize)
        found = replace(self._detector.pipeline.detect([pixels], thresholds)[0], names=self._detector.names)
        return found, as_data_url(pixels, _PREVIEW_SIDE) if upload.fields.get("preview") == "1" else None

    async def _receive(self, request: Request) -> Upload:
        if not is_form(request):  # only a form can hold the key
            self._require_key(request, request.query_params)
        upload = await self._receiver.receive(request, self._has_key(request, request.query_params))
        self._require_key(request, upload.fields)
        return upload

    async def _answer(self, request: Request, upload: Upload, thresh_field: str) -> tuple[Detections, str | None]:
        fields, usual = upload.fields, self._thresholds
        score, overlap = _fraction(fields, thresh_field, usual.score), _fraction(fields, "nms", usual.overlap)
        thresholds = Thresholds(max(score, min(usual.score, _LOWEST_SCORE)), overlap, usual.hierarchy)
        thresholds = thresholds._replace(by_class=() if fields.get(thresh_field) else usual.by_class)
        classes = self._wanted_classes(fields.get("classes"))
        check_picture(upload.picture, self._limits)
        if self._waiting >= self._limits.waiting:
            raise busy(self._waiting)
        self._waiting += 1
        try:
            async with self._job_slots:
                if await request.is_disconnected():  # Frigate gives up after a tenth of a second
                    raise ClientDisconnect
                job = self._network.submit(lambda: self._detect(upload, thresholds))
                found, preview = await asyncio.shield(asyncio.wrap_future(job))
                return of_classes(found, classes), preview
        finally:
            self._waiting -= 1

    async def _detect_route(self, request: Request) -> Response:
        found, preview = await self._answer(request, await self._receive(request), "thresh")
        answer = {"width": found.size[0], "height": found.size[1], "objects": found.to_dicts()}
        return _json(answer | {"preview": preview} if preview else answer)

    async def _deepstack_route(self, request: Request) -> Response:
        upload = await self._receive(request)
        found, _ = await self._answer(request, upload, "min_confidence")
        if not upload.fields.get("min_confidence"):  # as from Frigate
            found = found[:_FRIGATES_ROOM]
        edges = np.clip(found.xyxy, 0, found.size * 2).round().astype(int)
        rows = zip(found.class_name.tolist(), found.confidence.tolist(), edges.tolist(), strict=True)
        predictions: list[dict[str, Any]] = [
            {
                "label": self._spellings.get(name, name),
                "confidence": score,
                **dict(zip(_DEEPSTACK_EDGES, box, strict=True)),
            }
            for name, score, box in rows
        ]
        return _json({"success": True, "predictions": predictions})

    async def _health(self, _: Request) -> Response:
        return _json({"status": "ok", "waiting": self._waiting, "needs_api_key": bool(self._api_key)})

    async def _page(self, _: Request) -> Response:
        page = (files("darknet.serve") / "page.html").read_text("utf-8")
        page = page.replace("{thresh}", f"{self._thresholds.score:g}")
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})
