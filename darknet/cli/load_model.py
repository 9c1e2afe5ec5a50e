"""Turns the shared flags and files into models, and says on stderr what was chosen. Only a cfg makes it load torch."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from darknet.cli.arguments import Args
from darknet.cli.files import Files, sort_files
from darknet.common.errors import DarknetError, require_torch, warn
from darknet.formats.data_file import DataFile
from darknet.formats.model_files import ONNX_SUFFIX, model_suffix
from darknet.infer.classifier import Classifier
from darknet.infer.detector import Detector
from darknet.infer.model import Names

if TYPE_CHECKING:
    import torch

    from darknet.backends.engine import Engine
    from darknet.nn.network import Network


def _has_gpu(model: Path | None) -> bool:
    if model_suffix(model) == ONNX_SUFFIX:
        from darknet.backends.onnx.session import has_cuda_provider

        return has_cuda_provider()
    if find_spec("torch") is None:
        return False
    from darknet.backends.torch.devices import choose_device

    return choose_device(None).type == "cuda"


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


def open_network(args: Args, files: Files) -> Network:
    require_torch("a cfg needs it; without it, run an engine file from `darknet_cli export`")
    from darknet.infer.load_network import dialect_line, ready_network

    net = ready_network(files["cfg"], files.get("weights"), args.dialect, device_of(args))
    loaded = f"Loading weights from {files.get('weights') or 'the cache'}...Done!"
    if net.dialect_reason:
        print(dialect_line(net), file=sys.stderr)
    print(f"{loaded} Loaded {len(net.layers)} layers from weights-file ", file=sys.stderr)
    return net


def _source_and_device(args: Args, files: Files) -> tuple[Path | Network, str | int | None]:
    if model_suffix(files["cfg"]):
        return files["cfg"], asked_device(args, files["cfg"])
    return open_network(args, files), None


def _dialect_for(args: Args, source: Path | Network) -> str | None:
    """-dialect for a model file. None for a network, which was already built in its dialect."""
    return args.dialect if isinstance(source, Path) else None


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
    return Engine(net.to(device_of(args)), half=args.half or False, int8=noise)


def _announce(opened: Detector | Classifier) -> None:
    if not opened.model.engine:
        print(f"Running {opened.model.path} on {opened.backend}", file=sys.stderr)


def open_detector(args: Args, files: Files, data: DataFile | None) -> Detector:
    merges_classes = getattr(args, "single_cls", False)
    names = () if merges_classes else getattr(args, "names", None) or (data.names() if data else None)
    source, device = _source_and_device(args, files)
    options: dict[str, Any] = {
        "letter_box": args.letter_box or None,
        "half": args.half or False,
        "augment": args.augment,
        "size": args.size,
        "tile": args.tile,
    }
    options["int8"] = _calibration_source(args, files)
    detector = Detector(
        source, None, names, device, backend=args.backend, dialect=_dialect_for(args, source), **options
    )
    _announce(detector)
    if data and not merges_classes:
        data.check_classes(len(detector.names), detector.model.path)
    return detector


def open_classifier(args: Args, files: Files, names: Names) -> Classifier:
    source, device = _source_and_device(args, files)
    options: dict[str, Any] = {"half": args.half or False, "int8": _calibration_source(args, files)}
    classifier = Classifier(source, None, names, device, dialect=_dialect_for(args, source), **options)
    _announce(classifier)
    return classifier


def open_second_stage(args: Args) -> Classifier:
    files = sort_files(list(map(str, args.classify)), "cfg weights", whole_model=True)
    return Classifier(
        files["cfg"], files.get("weights"), device=asked_device(args, files["cfg"]), half=args.half or False
    )
