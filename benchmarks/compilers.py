"""The kernels of a wheel, which Zig's clang builds, against those of this checkout, which gcc builds on Linux.

python -m benchmarks.compilers WHEEL [CFG ...]
"""

import os
import statistics
import sys
import tempfile
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

import darknet
from benchmarks.figures import report
from benchmarks.timing import race, seeded_network
from darknet.runtime.library import Kernels, built_variants

MODELS = ["yolo-fastest-1.1", "yolov4-tiny", "yolo11n"]
_SECONDS = 2


def kernels_of(wheel: str, folder: str) -> dict[str, Kernels]:
    with zipfile.ZipFile(wheel) as archive:
        paths = {name: archive.extract(f"darknet/runtime/_kernels_{name}.so", folder) for name in built_variants()}
    builds = {name: Kernels(name, Path(path)) for name, path in paths.items()}
    if "avx512" in builds:
        builds["avx512"].narrow = builds["avx2"]
    return builds


def on_kernels(builds: dict[str, Kernels], call: Callable[[], object]) -> object:
    built_variants().update(builds)
    return call()


def new_job(model: str, precision: str) -> Callable[[], object]:
    net = seeded_network(model)
    x = torch.rand(1, *net.input_shape.dims)
    engine = darknet.Engine(net, frozen=True, half=precision == "half", int8=x if precision == "int8" else None)
    return partial(engine.heads, x)


def main() -> None:
    wheel, *models = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        both = [dict(built_variants()), kernels_of(wheel, folder)]
    for variant in [name for name in both[0] if name != "base"] or ["base"]:
        os.environ["DARKNET_KERNELS"] = variant
        cells = {}
        for precision in ("float32", "half", "int8"):
            ratios = []
            for model in models or MODELS:
                jobs = [partial(on_kernels, own, on_kernels(own, partial(new_job, model, precision))) for own in both]
                checkout, from_wheel = race(jobs, _SECONDS)
                ratios.append(from_wheel / checkout)
            cells[precision] = f"{statistics.geometric_mean(ratios):.2f} (worst {max(ratios):.2f})"
        report("wheel", variant, cells)


if __name__ == "__main__":
    main()
