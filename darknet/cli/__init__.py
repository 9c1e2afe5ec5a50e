"""The `darknet_cli` command. Each subcommand is a module in commands/, imported on use."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from keyword import iskeyword

import darknet
from darknet.cli.arguments import Parser
from darknet.common.errors import MEMORY_SIGNS, DarknetError, DarknetWarning, suggestion
from darknet.common.plugins import plugins_loaded
from darknet.common.signals import stop_requests
from darknet.common.terminal import printable_output
from darknet.runtime.threads import keep_torch_within_quota, set_thread_count, shorten_openmp_spinning

COMMANDS = {
    "detector train": "train a detector",
    "detector new": "fit a cfg to a data set, as `train -fit` does",
    "detector evolve": "search for the best hyperparameters",
    "detector test": "find objects in pictures",
    "detector label": "label new pictures for a person to correct, the most useful first",
    "detector demo": "find, track and count objects in videos, cameras or streams",
    "detector map": "mean average precision on the `valid` list",
    "detector valid": "write results for the COCO or VOC evaluator",
    "detector recall": "class-blind recall on the `valid` list",
    "detector calc_anchors": "fit anchors to the `train` list",
    "detect": "`detector test` without a .data file",
    "serve": "answer detection requests over HTTP",
    "classifier train": "train a classifier",
    "classifier valid": "top-1 and top-k accuracy",
    "classifier predict": "classify pictures",
    "classify": "`classifier predict` without a .data file",
    "rnn train": "train a recurrent network on text",
    "rnn generate": "sample text",
    "rnn valid": "perplexity of a text",
    "check": "find what is wrong with a data set, a cfg and weights",
    "dataset convert": "convert and merge data sets: Darknet, COCO, VOC, labelme, CVAT, Label Studio",
    "info": "the layer table or a drawing of the network, and which path runs it",
    "schedule": "plot the learning rate over a run",
    "profile": "each layer's time and memory, forward and backward",
    "import": "a .pt of YOLOv5, v8, 11 or 26, or a ResNet, as cfg and weights",
    "export": "a network as an engine file, as ONNX, or for OpenCV, ncnn or C Darknet",
    "fuse": "fold batch norm, into a new cfg and weights",
    "prune": "zero small weights, or remove weak channels",
    "weights list": "the official pretrained files",
    "weights get": "download some of them",
    "partial": "keep the first layers' weights, as a backbone",
    "average": "the mean of several weights files",
    "denormalize": "fold batch norm into the weights",
    "rgbgr": "swap red and blue in the first convolution",
    "ops": "count floating-point operations",
    "speed": "time the network",
}
_EXAMPLES = """examples:
  darknet_cli detect yolov4-tiny photo.jpg
  darknet_cli detector train obj.data yolov4-tiny.cfg yolov4-tiny.weights -fit -map -epochs 40
  darknet_cli detector test obj.data my.cfg my.weights photos/ -out result.json

`darknet_cli COMMAND -h` explains a command."""


def _overview(group: str = "") -> str:
    rows = [f"  {name:23}{summary}" for name, summary in COMMANDS.items() if not group or name.split()[0] == group]
    return "\n".join(["usage: darknet_cli COMMAND [ARGUMENTS] [-flags]", "", "commands:", *rows, "", _EXAMPLES])


def _take_word(words: list[str], known: set[str]) -> str | None:
    """Remove and return the next command word. Flags and their values may stand before it, as in Darknet."""
    for index, word in enumerate(words):
        if word in known:
            return words.pop(index)
        if not word.startswith("-") and not (index and words[index - 1].startswith("-")):
            longer = " or ".join(command for command in COMMANDS if command.split()[1:] == [word])
            hint = f"; did you mean {longer}?" if longer else suggestion(word, known)
            print(f"error: unknown command {word}{hint or '; use one of ' + ', '.join(sorted(known))}", file=sys.stderr)
            sys.exit(2)
    return None


def _dispatch(words: list[str]) -> int:
    if words[:1] in (["version"], ["-version"], ["--version"]):
        print(f"darknet-torch {darknet.__version__}")
        return 0
    if words[:1] == ["help"]:
        words = [*words[1:], "-h"]
    whole = list(words)
    words = ["calc_anchors" if word == "calcanchors" else word for word in words]  # as hank-ai's Darknet has it
    name = _take_word(words, {command.split()[0] for command in COMMANDS}) or ""
    if name and name not in COMMANDS:
        name += " " + (_take_word(words, {c.split()[1] for c in COMMANDS if c.startswith(f"{name} ")}) or "")
    if name not in COMMANDS:
        asked = bool({"-h", "-help", "--help"} & set(words))
        print(_overview(name.strip()), file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    stem = f"{name}_" if iskeyword(name) else name.replace(" ", "_")
    module = import_module(f"darknet.cli.commands.{stem}")
    parser = Parser(name, module.__doc__)
    module.add_arguments(parser)
    parser.general_flags()
    parser.set_defaults(command_line=whole, refuse=parser.error, closing_remark=lambda: None)
    args = parser.read(words)
    if args.threads:
        set_thread_count(args.threads)
    with plugins_loaded(args.plugin or ()):
        status = module.run(args) or 0
        args.closing_remark()
    return status


def main(argv: Sequence[str] | None = None) -> int:
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")  # we report unreadable pictures ourselves
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if argv is None:  # the process is ours
        atexit.register(gc.freeze)  # it need not search for garbage as it ends
        keep_torch_within_quota()
        shorten_openmp_spinning()
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a name that the terminal cannot show must not end a run
    with warnings.catch_warnings(), printable_output(), stop_requests(at_once=True, twice=True):
        shown, plain = set[str](), warnings.formatwarning

        def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: object) -> None:
            ours = issubclass(category, DarknetWarning)
            text = f"warning: {message}\n" if ours else plain(message, category, filename, lineno)
            if text not in shown:
                shown.add(text)
                sys.stderr.write(text)

        warnings.simplefilter("always", DarknetWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            return _dispatch(list(sys.argv[1:] if argv is None else argv))
        except KeyboardInterrupt:
            return 130
        except BrokenPipeError:  # as in `darknet_cli ... | head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except (DarknetError, OSError, MemoryError) as error:
            print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
            return 1
        except ModuleNotFoundError as error:  # as in the small install for engine files
            print(f"error: this needs the package {error.name}; `pip check` lists what is missing", file=sys.stderr)
            return 1
        except RuntimeError as error:
            if not any(sign in str(error) for sign in MEMORY_SIGNS):
                raise
            print("error: out of memory; lower the cfg's width and height, or its batch", file=sys.stderr)
            return 1
