"""The detection server's routes. Nothing that a client sends is taken for a path or a URL."""

import asyncio
import json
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
from darknet.infer.class_choice import classes_in_text, of_classes
from darknet.infer.detections import Detections
from darknet.infer.detector import Detector
from darknet.infer.shared_network import SharedNetwork
from darknet.serve.uploads import Limits, check_picture, decode_upload, read_upload

_PAGE_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
_LOWEST_SCORE = 0.001  # that a client can ask for: at 0, every box of every class would go through NMS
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
        self._waiting = 0
        # One job more than there are workers, so that a worker that finishes finds the next one queued.
        self._job_slots = asyncio.Semaphore(network.workers + 1)

    def app(self) -> Starlette:
        """The ASGI application."""
        routes = [
            Route("/", self._page),
            Route("/health", self._health),
            Route("/detect", self._detect_route, methods=["POST"]),
            Route("/v1/vision/detection", self._deepstack_route, methods=["POST"]),
        ]
        return Starlette(
            routes=routes, exception_handlers={HTTPException: _error_response, ClientDisconnect: _error_response}
        )

    def _check_key(self, request: Request, fields: Mapping[str, str]) -> None:
        given = request.headers.get("authorization", "").removeprefix("Bearer ") or fields.get("api_key", "")
        if self._api_key and not secrets.compare_digest(ascii(given), ascii(self._api_key)):
            fault = "the API key is missing or wrong: send the field api_key, or `Authorization: Bearer KEY`"
            raise HTTPException(401, fault, {"WWW-Authenticate": "Bearer"})

    def _wanted_classes(self, text: str | None) -> list[int] | None:
        try:
            return classes_in_text(text, self._detector.names) if text else self._classes
        except DarknetError as error:
            raise HTTPException(400, f"classes: {error}") from None

    def _detect(self, picture: bytes, thresholds: Thresholds) -> Detections:
        pipeline = self._detector.pipeline
        found = pipeline.detect([decode_upload(picture, pipeline.resize)], thresholds)[0]
        return replace(found, names=self._detector.names)

    async def _detect_in_request(self, request: Request, thresh_field: str) -> Detections:
        upload = await read_upload(request, self._limits)
        fields, usual = upload.fields, self._thresholds
        self._check_key(request, fields)
        score, overlap = _fraction(fields, thresh_field, usual.score), _fraction(fields, "nms", usual.overlap)
        thresholds = Thresholds(max(score, min(usual.score, _LOWEST_SCORE)), overlap, usual.hierarchy)
        classes = self._wanted_classes(fields.get("classes"))
        check_picture(upload.picture, self._limits)
        async with self._job_slots:
            if await request.is_disconnected():  # Frigate gives up after a tenth of a second
                raise ClientDisconnect
            job = self._network.submit(lambda: self._detect(upload.picture, thresholds))
            return of_classes(await asyncio.shield(asyncio.wrap_future(job)), classes)

    async def _detect_unless_busy(self, request: Request, thresh_field: str) -> Detections:
        if self._waiting >= self._limits.waiting:
            fault = f"the server is busy: {self._waiting} requests are waiting (-max_waiting); try again"
            raise HTTPException(503, fault, {"Retry-After": "1"})
        self._waiting += 1
        try:
            return await self._detect_in_request(request, thresh_field)
        finally:
            self._waiting -= 1

    async def _detect_route(self, request: Request) -> Response:
        found = await self._detect_unless_busy(request, "thresh")
        return _json({"width": found.size[0], "height": found.size[1], "objects": found.to_dicts()})

    async def _deepstack_route(self, request: Request) -> Response:
        found = await self._detect_unless_busy(request, "min_confidence")
        edges = np.clip(found.xyxy, 0, found.size * 2).round().astype(int)
        predictions: list[dict[str, Any]] = [
            {"label": name, "confidence": score, **dict(zip(_DEEPSTACK_EDGES, box, strict=True))}
            for name, score, box in zip(
                found.class_name.tolist(), found.confidence.tolist(), edges.tolist(), strict=True
            )
        ]
        return _json({"success": True, "predictions": predictions})

    async def _health(self, _: Request) -> Response:
        return _json({"status": "ok", "waiting": self._waiting, "needs_api_key": bool(self._api_key)})

    async def _page(self, _: Request) -> Response:
        page = (files("darknet.serve") / "page.html").read_text("utf-8")
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})
