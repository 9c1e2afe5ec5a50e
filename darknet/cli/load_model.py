"""Turns the shared flags and files into networks, and says on stderr what was chosen."""

import sys

import torch

from darknet.cli.arguments import Args
from darknet.cli.files import Files, sort_files
from darknet.common.errors import warn
from darknet.formats.data_file import DataFile
from darknet.infer.classifier import Classifier
from darknet.infer.detector import Detector
from darknet.infer.exported import is_onnx
from darknet.infer.load_model import choose_device, dialect_line, ready_network
from darknet.nn.network import Network


def device_of(args: Args) -> torch.device:
    if args.threads:
        torch.set_num_threads(args.threads)
    if args.device is None and args.i is not None and args.i >= 0 and not args.nogpu:
        if torch.cuda.is_available():
            return choose_device(args.i)
        warn(f"GPU {args.i} was asked for, and there is none; the CPU is used")
    return choose_device("cpu" if args.nogpu or (args.i or 0) < 0 else args.device)


def open_network(args: Args, files: Files) -> Network:
    net = ready_network(files["cfg"], files.get("weights"), args.dialect, device_of(args))
    loaded = f"Loading weights from {files.get('weights') or 'the cache'}...Done!"
    print(f"{dialect_line(net)}\n{loaded} Loaded {len(net.layers)} layers from weights-file ", file=sys.stderr)
    return net


def open_detector(args: Args, files: Files, data: DataFile | None) -> Detector:
    names = getattr(args, "names", None) or (data.names() if data else None)
    names = () if getattr(args, "single_cls", False) else names
    options = {"letter_box": args.letter_box or None, "half": args.half or False, "augment": args.augment}
    if is_onnx(files["cfg"]):
        device = device_of(args)
        asked = device if args.device or args.nogpu or args.i is not None else None
        detector = Detector(files["cfg"], None, names, asked, backend=args.backend, **options)
        print(f"Running {files['cfg']} on {detector.backend}", file=sys.stderr)
    else:
        detector = Detector(open_network(args, files), names=names, backend=args.backend, **options)
    if data and not getattr(args, "single_cls", False):
        data.check_classes(len(detector.names), detector.net.path)
    return detector


def open_second_stage(args: Args, detector: Detector) -> Classifier:
    files = sort_files(list(map(str, args.classify)), "cfg weights")
    return Classifier(files["cfg"], files["weights"], device=detector.device, half=args.half or False)
