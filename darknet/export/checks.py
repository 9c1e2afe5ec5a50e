"""What the exports' checks share. Each stage of an export is compared with the source network's, on the same input.

That input is the export's own result of the stage before. Compared only end to end, a rounding error could tip a
threshold or grow in an exponential, and the limit would have to be loose.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from darknet.backends.int8 import CalibrationPictures
from darknet.backends.torch.resize import resize_pictures
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape, Size
from darknet.graph.stages import Resize
from darknet.graph.values import Floats, Pixels
from darknet.media.sources import as_pixels
from darknet.nn.network import Network

LIMIT = 1e-3
_HALF_LIMIT, _INT8_LIMIT = 0.05, 0.5
_CHECKED_PICTURES = 4


class Difference(NamedTuple):
    """How far one stage of an export is from the source, and how far it may be."""

    stage: str
    difference: float
    limit: float = LIMIT


def difference(actual: NDArray[Any], expected: NDArray[Any], mean: bool = False) -> float:
    """The largest error over the largest expected magnitude; with `mean`, the mean error over the mean magnitude.

    Places where the expected value has overflowed are left out.
    """
    if actual.shape != expected.shape:
        return np.inf
    known = np.abs(expected) < 1e30
    error = np.nan_to_num(np.abs(actual[known] - expected[known]), nan=np.inf)
    values = np.abs(expected[known])
    if mean:
        return float(error.mean() / max(values.mean(), 1e-12))
    return float(error.max(initial=0) / values.max(initial=1e-12))


def network_finding(actual: Floats, expected: Floats, half: bool, int8: bool) -> Difference:
    limit = _INT8_LIMIT if int8 else _HALF_LIMIT if half else LIMIT
    return Difference("network", difference(actual, expected, mean=int8), limit)


def noise_pictures(shape: Shape, batch: int) -> list[Pixels]:
    """Two batches: one wide and smaller than most networks' input, and one tall and larger."""
    rng = np.random.default_rng(0)
    sizes = (37, 61), (shape.h + 30, shape.w // 2 + 1)
    return [rng.integers(256, size=(batch, *sides, max(shape.c, 3)), dtype=np.uint8) for sides in sizes]


def _other_view(pixels: Pixels) -> Pixels:
    height, width = pixels.shape[:2]
    return np.ascontiguousarray(pixels[height // 8 :, : width - width // 8][:, ::-1])


def pictures_beside(calibration: CalibrationPictures) -> list[Pixels]:
    """Pictures to check INT8 on: spare ones of the same source, or else cropped and mirrored calibration pictures."""
    sources = calibration.spare or calibration.pictures
    chosen = [as_pixels(one, calibration.resize) for one in sources[:: math.ceil(len(sources) / _CHECKED_PICTURES)]]
    return chosen if calibration.spare else [_other_view(pixels) for pixels in chosen]


def advice_for(half: bool, int8: bool) -> str:
    """The end of the message about a failed check."""
    if int8:
        return "; calibrate it on more pictures of the kinds that it will see, or export it without int8"
    return "; this network needs more precision than float16 has, so export it without half" if half else ""


def preprocessing_difference(x: Floats, pictures: Sequence[Pixels], resize: Resize) -> float:
    return float(np.abs(x - resize_pictures(pictures, resize, "cpu").numpy()).max())


def reference_maps(net: Network, x: Floats) -> list[Floats]:
    """The detection layers' inputs, or the result of a network that has none, in plain torch."""
    batch = torch.from_numpy(x)
    return [y.numpy() for y in net.decoder_inputs(batch) or net.outputs_of(batch, [net.output_layer.index])]


def reference_rows(net: Network, maps: Sequence[Floats], size: Size) -> Floats:
    """What `net(x)` makes of these inputs of its detection layers."""
    return net.decode_heads(list(map(torch.from_numpy, maps)), size).numpy()


def decoding_findings(actual: Floats, expected: Floats) -> Iterator[Difference]:
    for columns in (slice(2), slice(2, 4), slice(4, None)):  # centres, sizes and scores each have their own scale
        yield Difference("decoding", difference(actual[..., columns], expected[..., columns]))


def largest_differences(findings: Iterable[Difference], net: Network, advice: str = "") -> dict[str, float]:
    """Each stage's largest difference. Raises DarknetError at the first finding that is past its limit."""
    largest: dict[str, float] = {}
    for stage, found, limit in findings:
        if not found <= limit:
            problem = f"the export's {stage} differs from the source's by {found:.2g}, so it is not written"
            raise DarknetError(problem + advice, net.path)
        largest[stage] = max(largest.get(stage, 0), found)
    return largest
