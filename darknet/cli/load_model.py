"""Turns the shared flags and files into models, and says on stderr what was chosen. It loads torch only at need."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.backends.cpu import CpuBackend
from darknet.backends.protocol import Thresholds
from darknet.cli.arguments import Args
from darknet.cli.files import Files, sort_files
from darknet.common.devices import may_have_gpu
from darknet.common.errors import DarknetError, require_torch, warn
from darknet.common.sharding import ALONE, Shard
from darknet.detector import Detector
from darknet.formats.data_file import DataFile
from darknet.formats.runs import ONNX_SUFFIX, is_checkpoint, model_suffix
from darknet.infer.classifier import Classifier
from darknet.infer.model import Model, checked_names_given_data
from darknet.infer.model_names import Names

if TYPE_CHECKING:
    import torch

    from darknet.backends.engine import Engine
    from darknet.nn.network import Network

_LONG_JOB_SECONDS, _WORTHWHILE_GAIN = 20, 1.5


def _has_gpu(model: Path | None) -> bool:
    if model_suffix(model) == ONNX_SUFFIX:
        from darknet.backends.onnx.session import has_cuda_provider

        return has_cuda_provider()
    if not may_have_gpu():
        return False
    import torch

    return torch.cuda.is_available()


def asked_device(args: Args, model: Path | None = None) -> str | int | None:
    """The device that the flags ask for, or None if they leave the choice open."""
    int8_decides = getattr(args, "int8", False) and args.device is None and args.i is None
    if args.nogpu or (args.i or 0) < 0 or int8_decides:
        return "cpu"
    if args.device is not None or args.i is None:
        return args.device
    if _has_gpu(model):
        return args.i
    warn(f"GPU {args.i} was asked for, and there is none; the CPU is used")
    return "cpu"


def device_of(args: Args) -> torch.device:
    from darknet.backends.torch.devices import choose_device

    return choose_device(asked_device(args))


def _announce_network(files: Files, layers: int, dialect_line: str | None) -> None:
    source = files.get("weights") or (files["cfg"] if is_checkpoint(files["cfg"]) else "the cache")
    if dialect_line:
        print(dialect_line, file=sys.stderr)
    print(f"Loading weights from {source}...Done! Loaded {layers} layers from weights-file ", file=sys.stderr)


def open_network(args: Args, files: Files) -> Network:
    require_torch("a cfg needs it; without it, run an engine file from `darknet_cli export`")

    from darknet.infer.load_network import ready_network, unusual_dialect_line

    net = ready_network(files["cfg"], files.get("weights"), args.dialect, device_of(args))
    _announce_network(files, len(net.layers), unusual_dialect_line(net))
    return net


def _calibration_source(args: Args, files: Files) -> str | Path | None:
    """What -int8 calibrates on."""
    if not args.int8:
        if args.calibrate:
            raise DarknetError("-calibrate names the pictures for -int8; add that")
        return None
    source = args.calibrate or files.get("data")
    if not source:
        needs = "-int8 needs pictures to calibrate on; name them with -calibrate, or give a .data file"
        raise DarknetError(f"{needs}. A file that was exported with -int8 needs neither flag")
    print(f"Calibrating INT8 on {source}", file=sys.stderr)
    return source


def open_noise_engine(args: Args, net: Network) -> Engine:
    """An engine for the commands that have no pictures. With -int8, it is calibrated on random noise."""
    import torch

    from darknet.backends.engine import Engine

    noise = torch.rand(2, *net.input_shape.dims, generator=torch.Generator().manual_seed(0)) if args.int8 else None
    return Engine.owning(net.to(device_of(args)), half=args.half or False, int8=noise)


def thresholds_of(args: Args, detector: Detector) -> Thresholds:
    return detector.pipeline.thresholds(args.thresh, args.nms, args.hier, args.default_score)


def _say_if_half_would_pay(model: Model) -> None:
    backend = model.engine.current if model.engine else model.backend
    if isinstance(backend, CpuBackend) and backend.seconds_running >= _LONG_JOB_SECONDS:
        with suppress(DarknetError, MemoryError):  # the job is done, and a second copy of the weights may not fit
            if (gain := backend.speed_up_of_half()) >= _WORTHWHILE_GAIN:
                advice = f"With -half, this network runs {gain:.1f} times as fast here, with nearly the same results"
                print(advice, file=sys.stderr)


def _announce(args: Args, opened: Detector | Classifier, files: Files) -> None:
    args.closing_remark = partial(_say_if_half_would_pay, opened.model)
    if opened.model.layers:
        _announce_network(files, opened.model.layers, opened.model.dialect_line)
    else:
        print(f"Running {opened.model.path} on {opened.backend}", file=sys.stderr)


def _is_launched() -> bool:
    return {"RANK", "MASTER_ADDR"} <= os.environ.keys() and os.environ.get("WORLD_SIZE", "1") != "1"


@contextmanager
def own_shard() -> Iterator[Shard]:
    """Yields this process's share of the work. Only under torchrun are there others, and is torch loaded."""
    if not _is_launched():
        yield ALONE
        return
    from darknet.train.parallel import joined

    with joined(advice="its own output says why") as group:
        yield Shard(group.rank, group.count, group.gather)


def _device_for(args: Args, model: Path) -> str | int | None:
    wanted = asked_device(args, model)
    if not _is_launched():
        return wanted
    from darknet.train.devices import own_device

    return str(own_device(None if wanted is None else str(wanted)))


def open_detector(args: Args, files: Files, data: DataFile | None = None, **fixed: Any) -> Detector:
    """`fixed` has keywords of `Detector` that the flags have no say in."""
    options = {name: getattr(args, name) for name in ("augment", "size", "tile", "backend", "dialect")}
    options |= {"letter_box": args.letter_box or None, "half": args.half or False}
    options["names"] = args.names or (() if data else None)
    if "int8" not in fixed:
        options["int8"] = _calibration_source(args, files)
    detector = Detector(files["cfg"], files.get("weights"), device=_device_for(args, files["cfg"]), **options | fixed)
    _announce(args, detector, files)
    if data and not args.names:
        detector.names = checked_names_given_data(data, detector.model)
    return detector


def open_for_scoring(args: Args, files: Files, **fixed: Any) -> Detector:
    """Its classes get their names when they are matched with the data's."""
    return open_detector(args, files, names=args.names or (), **fixed)


def open_classifier(args: Args, files: Files, names: Names) -> Classifier:
    device = asked_device(args, files["cfg"])
    options: dict[str, Any] = {"half": args.half or False, "int8": _calibration_source(args, files)}
    classifier = Classifier(files["cfg"], files.get("weights"), names, device, dialect=args.dialect, **options)
    _announce(args, classifier, files)
    return classifier


def open_second_stage(args: Args) -> Classifier:
    files = sort_files(list(map(str, args.classify)), "cfg weights", whole_model=True)
    return Classifier(
        files["cfg"], files.get("weights"), device=_device_for(args, files["cfg"]), half=args.half or False
    )
