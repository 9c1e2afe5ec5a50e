"""Resizing and NMS on the host, for any backend: on the C kernels, or in torch where those are not built."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from darknet.common.errors import require_torch
from darknet.graph.stages import Nms, Resize
from darknet.graph.values import Floats, Indices, Pixels
from darknet.runtime.inputs import resize_pictures
from darknet.runtime.library import Kernels, active_kernels


def torch_module(name: str) -> Any:
    """Imports a module of backends/torch, as the fallback for what the kernels cannot do here."""
    require_torch("a GPU needs it, and so does a CPU without the C kernels, which an install with a compiler builds")
    return import_module(f"darknet.backends.torch.{name}")


def as_array(batch: Any) -> Floats:
    """Any backend's batch as a (n, c, h, w) NumPy array, which its `forward` takes too."""
    return batch if isinstance(batch, np.ndarray) else batch.detach().float().cpu().numpy()


def resize(pictures: Sequence[Pixels], op: Resize, kernels: Kernels | None) -> Floats:
    """Resizes pictures into one (n, c, h, w) batch of network inputs."""
    from darknet.media.pictures import (  # here, so that the Engine works where OpenCV does not load
        prepare_bytes,
        with_channels_for,
    )

    if kernels is None:
        return torch_module("resize").resize_pictures(pictures, op, "cpu").numpy()
    prepare = prepare_bytes if op.shape.c == 1 else with_channels_for  # the kernels resize colours as OpenCV does
    return resize_pictures([prepare(pixels, op) for pixels in pictures], op, kernels)


def suppress(boxes: Floats, scores: Floats, classes: Indices, thresh: float, op: Nms) -> Indices:
    """The indices of the (cx, cy, w, h) boxes that survive, best first. A threshold of 0 keeps all, as in Darknet."""
    if op.top_k:
        return np.argsort(-scores, kind="stable")[: op.top_k]
    if kernels := active_kernels():
        return kernels.nms(boxes, scores, classes, thresh, op.beta if op.overlap == "diou" else -1)
    order = np.lexsort((-scores, classes))
    if thresh and len(order) > 1:
        order = order[torch_module("nms").keep_sorted(boxes[order].astype(np.float32), classes[order], thresh, op)]
    return order[np.argsort(-scores[order], kind="stable")]
