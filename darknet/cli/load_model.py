"""Turns the shared flags and files into models, and says on stderr what was chosen. Only a cfg makes it load torch."""

from __future__ import annotations

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from darknet.cli.arguments import Args
from darknet.cli.files import Files, sort_files
from darknet.common.errors import require_torch, warn
from darknet.formats.data_file import DataFile
from darknet.formats.model_files import ONNX_SUFFIX, model_suffix
from darknet.infer.classifier import Classifier
from darknet.infer.detector import Detector
from darknet.infer.model import Names
from darknet.runtime.threads import set_thread_count

if TYPE_CHECKING:
    import torch

    from darknet.nn.network import Network


def _has_gpu(model: Path | None) -> bool:
    if model_suffix(model) == ONNX_SUFFIX:
        from darknet.backends.onnx.session import has_cuda_provider

        return has_cuda_provider()
    if find_spec("torch") is None:
        return False
    import torch

    return torch.cuda.is_available()


def asked_device(args: Args, model: Path | None = None) -> str | int | None:
    """As the flags name it, or None. It also applies -threads."""
    if args.threads:
        set_thread_count(args.threads)
    if args.nogpu or (args.i or 0) < 0:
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
    print(f"{dialect_line(net)}\n{loaded} Loaded {len(net.layers)} layers from weights-file ", file=sys.stderr)
    return net


def _source_and_device(args: Args, files: Files) -> tuple[Path | Network, str | int | None]:
    if model_suffix(files["cfg"]):
        return files["cfg"], asked_device(args, files["cfg"])
    return open_network(args, files), None


def _dialect_for(args: Args, source: Path | Network) -> str | None:
    """A network has been built in it already."""
    return args.dialect if isinstance(source, Path) else None


def _announce(opened: Detector | Classifier) -> None:
    if not opened.model.engine:
        print(f"Running {opened.model.path} on {opened.backend}", file=sys.stderr)


def open_detector(args: Args, files: Files, data: DataFile | None) -> Detector:
    merges_classes = getattr(args, "single_cls", False)
    names = () if merges_classes else getattr(args, "names", None) or (data.names() if data else None)
    source, device = _source_and_device(args, files)
    options = {"letter_box": args.letter_box or None, "half": args.half or False, "augment": args.augment}
    detector = Detector(
        source, None, names, device, backend=args.backend, dialect=_dialect_for(args, source), **options
    )
    _announce(detector)
    if data and not merges_classes:
        data.check_classes(len(detector.names), detector.model.path)
    return detector


def open_classifier(args: Args, files: Files, names: Names) -> Classifier:
    source, device = _source_and_device(args, files)
    classifier = Classifier(source, None, names, device, dialect=_dialect_for(args, source), half=args.half or False)
    _announce(classifier)
    return classifier


def open_second_stage(args: Args) -> Classifier:
    files = sort_files(list(map(str, args.classify)), "cfg weights", whole_model=True)
    return Classifier(
        files["cfg"], files.get("weights"), device=asked_device(args, files["cfg"]), half=args.half or False
    )
