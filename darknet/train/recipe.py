"""How `-fit` fine-tunes. The recipe adapts to the data set, the run's length and the pretrained weights."""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError
from darknet.data.box_set import Labelled
from darknet.formats.net_options import NetOptions
from darknet.infer.load_network import pipeline_of
from darknet.media.pictures import read_listed
from darknet.nn.layers.base import Layer
from darknet.nn.lowering import detector_classes
from darknet.nn.network import Network
from darknet.toolbox.summary import kernels_of
from darknet.toolbox.transfer import Pretrained

BATCH = 16
SMALL_SET = 5000  # pictures
_EPOCHS, _LEAST_STEPS = 100, 500
_VALIDATIONS = 5
_MAX_PICTURES, _ENOUGH_BOXES = 32, 200  # on which a pretrained detector is tried
_MIN_SCORE, _MIN_IOU = 0.1, 0.5
_EPOCHS_WITHOUT_MOSAIC = 15
_LARGE_OBJECT = 0.5  # of the input's side
_USUAL_COLOUR_CHANGE = {"hue": 0.02, "saturation": 0.3, "exposure": 0.3}  # the least among the stock cfgs
_RELATIVE_RATE, _NEW_LAYER_RATE = 0.006, 0.004

# AdamW's step does not depend on the loss's scale, so one rate serves every kind of loss.
COMMON: dict[str, object] = {
    "optimizer": "adamw",
    "learning_rate": 0.002,
    "decay": 0.01,
    "b1": 0.9,
    "b2": 0.99,
    "eps": 1e-8,
    "policy": "onecycle",
    "lrf": 0.02,
    "power": 1,
    "nominal_batch": 0,
    "sum_gradients": 0,
    "warmup_bias_lr": 0,
    "clip_norm": 0,
    "bn_momentum": 0.1,
    "shuffle": 1,
    "cache": 1,
    "amp": 1,
}
DETECTOR: dict[str, object] = {"augment": "yolov5", "zoom": 0.3, "best_by": "fitness"}

# Objects that need tiles are mostly seen from above, where no side is up and the height varies.
TILED: dict[str, object] = {"flipud": 0.5, "zoom": 0.5}
# A network that already finds most of the objects, under whatever names, has features that are worth keeping, the more
# so the nearer they are to the input. For other objects it must change throughout, and even its frozen layers adapt
# their batch-norm statistics.
FAMILIAR_SHARE = 0.5
FAMILIAR_OBJECTS: dict[str, object] = {"first_layer_rate": 0.1, "freeze_statistics": 1}
UNFAMILIAR_OBJECTS: dict[str, object] = {"first_layer_rate": 1, "freeze_statistics": 0}


def deliberate_limits(
    original: Mapping[str, str], given: Mapping[str, str], head: Mapping[str, str], options: NetOptions
) -> dict[str, object]:
    """The keys that hold the recipe's augmentation within what a cfg has chosen, as where classes differ by colour.

    `original` and `given` are [net]'s keys in the user's cfg and with the flags, and `head` is the last head's.
    """
    limits: dict[str, object] = {}
    for key, darknets_key in (("hsv_h", "hue"), ("hsv_s", "saturation"), ("hsv_v", "exposure")):
        value = getattr(options, darknets_key)
        change = abs(value) if darknets_key == "hue" else max(value or 1, 1 / (value or 1)) - 1
        if darknets_key in given and key not in original and change < _USUAL_COLOUR_CHANGE[darknets_key]:
            limits[key] = round(min(change, getattr(options, key)), 4)
    if "mosaic" in given and not options.mosaic and "mosaic_share" not in original:
        limits["mosaic_share"] = 0
    if _is_zero(head.get("jitter")) and options.augment != original.get("augment"):
        limits |= {key: 0 for key in ("zoom", "translate") if key not in original}
    if not options.flip or not options.fliplr:
        limits["flipud"] = original.get("flipud", 0)
    return limits | {key: 0 for key in ("zoom", "flipud") if _is_zero(original.get(key))}


def share_already_found(pretrained: Pretrained, samples: Sequence[Labelled], tile: int) -> NDArray[np.float64]:
    """For each of the pretrained network's classes, the share of the labelled boxes that it takes for that class.

    It looks at a few of the pictures, in tiles unless `tile` is 0. A backbone finds nothing.
    """
    found, total = np.zeros(detector_classes(pretrained.net)), 0
    if not pretrained.is_whole:
        return found
    pipeline = pipeline_of(pretrained.net, tile=tile)
    for sample in samples[:: len(samples) // _MAX_PICTURES + 1]:
        pixels = read_listed(sample.picture, pipeline.resize)
        if isinstance(pixels, DarknetError):  # the training reports it
            continue
        (boxes,) = pipeline.detect([pixels], pipeline.thresholds(_MIN_SCORE, None, 0.5))
        best_ious, nearest = sample.objects.best_overlaps(boxes)
        np.add.at(found, boxes.class_id[nearest[best_ious > _MIN_IOU]], 1)
        total += len(best_ious)
        if total >= _ENOUGH_BOXES:
            break
    return found / max(total, 1)


def _is_zero(text: str | None) -> bool:
    return text is not None and not str(text).strip("0. ")


def share_without_mosaic(epochs: float, is_tiled: bool) -> float:
    """The value of close_mosaic: 15 epochs, but from a fifth to three quarters of the run.

    Mosaic cuts objects at its seams and keeps their labels. The network needs some epochs of whole pictures to learn
    which cut objects the data set itself labels. Tiles cut objects too, so they keep mosaic for at least half the run.
    """
    return round(min(max(_EPOCHS_WITHOUT_MOSAIC / epochs, 0.2), 0.5 if is_tiled else 0.75), 2)


def needs_padding(sizes: NDArray[np.float64]) -> bool:
    """Whether boxes of these sizes, as fractions of the input, call for rect=0.

    Objects that fill much of their picture are boxed better with grey around it, even by a network that has trained
    without. That was 0.02 of AP50:95 on the raccoon set.
    """
    return bool(np.median(sizes.max(1)) > _LARGE_OBJECT)


def early_layers(net: Network) -> int:
    """How many layers of a pretrained detector stay frozen: those before its maps shrink to an eighth of the input.

    They find edges and textures, which a small set cannot improve, and their large maps take a quarter of the time.
    """
    eighth = math.ceil(net.input_shape.w / 8)
    weighted = [layer for layer in net.layers if layer.stored()]
    first = next((layer for layer in weighted if 0 < layer.out_shape.w <= eighth), None)
    return first.index if first and weighted.index(first) <= len(weighted) / 3 else 0


def classifier_rates(pretrained: list[Layer]) -> tuple[float, float]:
    """The rate for a pretrained classifier, and the factor on it for the new last layer.

    Adam moves every weight by about the rate. Under batch norm only a kernel's direction counts, and published
    kernels differ tenfold in size, so the rate follows their size.
    """
    sizes = [float(kernel.detach().square().mean().sqrt()) for layer in pretrained for kernel in kernels_of(layer)]
    rate = min(max(_RELATIVE_RATE * statistics.median(sizes or [0]), 2e-4), 1e-2)
    rate = float(f"{rate:.2g}")  # it is written into the cfg
    return rate, round(max(_NEW_LAYER_RATE / rate, 1), 1)


def default_steps(epoch_size: int, batch: int) -> int:
    return max(math.ceil(_EPOCHS * epoch_size / batch), _LEAST_STEPS)


def schedule(steps: int, epoch_size: int, batch: int) -> dict[str, object]:
    epoch = math.ceil(epoch_size / batch)
    return {
        "max_batches": steps,
        "burn_in": min(steps // 10, 1000),
        "ema_decay": round(1 - 1 / min(max(steps / 30, 2), 10_000), 5),  # an average of the last few per cent
        "ema_ramp": max(steps // 30, 1),
        "val_every": max(min(math.ceil(steps / _VALIDATIONS), 10 * epoch), min(epoch, steps // 2), 1),
    }
