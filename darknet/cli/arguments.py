"""Darknet's one-dash flags, and the flags that several commands share."""

import argparse
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NoReturn

from darknet.common.dialect import DIALECTS
from darknet.common.errors import suggestion, warn
from darknet.common.limits import MAX_LINE_WIDTH
from darknet.common.terminal import shown_name
from darknet.formats.runs import model_suffix

Args = argparse.Namespace


def ranged(kind: type, least: float, most: float = float("inf")) -> Callable[[str], Any]:
    """Returns an argparse type that takes a number of this kind from `least` to `most`."""

    def convert(text: str) -> Any:
        try:
            if least <= (value := kind(text)) <= most:
                return value
        except ValueError:
            pass
        limits = f"of {least} or more" if most == float("inf") else f"from {least} to {most}"
        number = "whole number" if kind is int else "number"
        raise argparse.ArgumentTypeError(f"{text} is not a {number} {limits}")

    return convert


FRACTION, COUNT, WHOLE = ranged(float, 0, 1), ranged(int, 1, 2**31 - 1), ranged(int, 0, 2**31 - 1)


def _size(text: str) -> tuple[int, int]:
    width, cross, height = text.lower().partition("x")
    return COUNT(width), COUNT(height if cross else width)


_RELATED = {"-out": "-out_filename", "-iou": "-nms", "-conf": "-thresh", "-imgsz": "-size"}


# The spellings of hank-ai's Darknet.
_ALIASES = {"noshow": "dontshow", "threshold": "thresh", "camera": "c", "mapepochs": "mAPepochs"}
# Darknet reads these for any command, so scripts pass them anywhere. They concern its windows, ports and logs.
_IDLE_SWITCHES = """show show_imgs ext_output dontdraw_bbox benchmark benchmark_layers check_mistakes dontuse_opencv map
    verbose show_details trace color colour nocolor nocolour heatmap heatmaps"""
_IDLE_VALUES = "json_port mjpeg_port http_post_host avgframes chart log saveweights gpus device i"
_TRUE_ANYWAY = ("dont_show", "nogpu")  # accepted silently: a command that lacks them behaves so anyway


def _unspaced(name: str) -> str:
    return name.replace("_", "").replace("-", "")


def _flag_hint(name: str, known: Collection[str]) -> str:
    return suggestion(_RELATED[name] if _RELATED.get(name, "") in known else name, known)


def drawing_style(args: Args) -> dict[str, Any]:
    """The keywords of `Detections.plot` that the drawing flags ask for."""
    return {"labels": not args.hide_labels, "line_width": args.line_width, "blur": args.blur}


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, description: str | None) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(f"darknet_cli {command}", description=description, formatter_class=formatter, add_help=False)
        self.color = False  # Python's own colours would be shown as text
        self._ignored: list[str] = []
        self._model_flags: list[str] = []
        self.add_argument("-h", "-help", action="help", help="show this help")

    def files(self, usage: str) -> None:
        """Adds the positional arguments, which `sort_files` tells apart by what they are."""
        self.usage = f"{self.prog} {usage} [-flags]"
        self.add_argument("files", nargs="*", help=argparse.SUPPRESS)

    def flag(
        self, name: str, help: str, type: Callable[[str], Any] | None = None, default: Any = None, **more: Any
    ) -> None:
        """Adds a switch or, with `type`, a flag that takes a value."""
        if type is None:
            self.add_argument(f"-{name}", action="store_true", help=help, **more)
        else:
            shown = help if default is None else f"{help} (default %(default)s)"
            self.add_argument(f"-{name}", type=type, default=default, help=shown, **more)

    def model_flag(self, name: str, help: str) -> None:
        """Adds a flag that takes a cfg and weights, or one file that holds a whole model."""
        self.flag(name, help, Path, action="append", metavar="CFG WEIGHTS | MODEL")
        self._model_flags.append(f"-{name}")

    def ignored(self, name: str, takes_value: bool = False) -> None:
        """Accepts a flag of Darknet's that old scripts may pass. Using it only gives a warning."""
        self.flag(name, argparse.SUPPRESS, str if takes_value else None)
        self._ignored.append(name)

    def overwrite_flag(self, what: str) -> None:
        self.add_argument("-overwrite", "-force", action="store_true", help=f"replace {what}")

    def dialect_flag(self) -> None:
        self.flag("dialect", "whose Darknet to follow; by default the cfg decides", str, choices=list(DIALECTS))

    def device_flags(self) -> None:
        self.dialect_flag()
        self.flag("device", "cpu, a GPU's number, or mps (untried); by default the first CUDA GPU if there is one", str)
        self.flag("i", "Darknet's GPU number; without a GPU, the CPU is used", int, metavar="N")
        self.flag("nogpu", "the same as -device cpu")
        self.flag("dont_show", "open no window; only `detector demo` would")

    def inference_flags(self) -> None:
        self.device_flags()
        about = "16-bit arithmetic; the type matters only on CUDA"
        self.flag("half", about, str, nargs="?", const="fp16", choices=["fp16", "bf16"])
        self.flag("int8", "8-bit arithmetic on the CPU")

    def picture_flags(self) -> None:
        """Adds the flags of the commands that run a model on pictures."""
        self.inference_flags()
        about = "for -int8: a folder, a list or a .data file of typical pictures; by default DATA's training pictures"
        self.flag("calibrate", about, str, metavar="SOURCE")

    def size_flag(self) -> None:
        self.flag("size", "the input's side, or WIDTHxHEIGHT, in place of the model's", _size, metavar="N")

    def detection_flags(self) -> None:
        self.flag("augment", "also look at each picture smaller and mirrored: slower, and often better")
        backends = ["tensorrt", "cuda", "cpu"]
        self.size_flag()
        self.flag("tile", "cut larger pictures into tiles of N pixels a side; 0 turns that off", WHOLE, metavar="N")
        self.flag("backend", "what runs an .onnx file; by default CUDA if it is there", str, choices=backends)
        self.picture_flags()

    def threshold_flags(self, default_score: float = 0.25) -> None:
        """Adds the flags that `thresholds_of` reads."""
        self.flag("thresh", f"the lowest score that counts (default: the model's own, or {default_score})", FRACTION)
        self.flag("nms", "the overlap above which the weaker box goes (default: the model's own, or 0.45)", FRACTION)
        self.flag("hier", "how sure a step down a class tree must be", FRACTION, 0.5)
        self.set_defaults(default_score=default_score)

    def aim_flags(self) -> None:
        for name in ("precision", "recall"):
            self.flag(name, f"find each class's threshold that reaches this {name}", FRACTION, metavar="X")

    def drawing_flags(self) -> None:
        self.flag("classes", "only these, by name or number", str, metavar="A,B")
        self.flag("blur", "blur the objects, in place of drawing their boxes")
        self.flag("quiet", "print only the totals, and no line for each object")
        self.flag("hide_labels", "draw the boxes without their names and scores")
        about = "of the drawn boxes; by default it suits the picture"
        self.flag("line_width", about, ranged(int, 1, MAX_LINE_WIDTH), metavar="N")

    def general_flags(self) -> None:
        """Adds the flags that every command takes. Call it last: a command's own flag wins over an ignored one."""
        self.flag("threads", "CPU threads", ranged(int, 1, 1024), metavar="N")
        self.flag(
            "plugin", "a Python file that registers your own layers; it is run", Path, action="append", metavar="FILE"
        )
        for name in (*_TRUE_ANYWAY, *_IDLE_SWITCHES.split(), *_IDLE_VALUES.split()):
            if f"-{name}" in self._option_string_actions:
                continue
            if name in _TRUE_ANYWAY:
                self.flag(name, argparse.SUPPRESS)
            else:
                self.ignored(name, takes_value=name in _IDLE_VALUES.split())

    def read(self, words: list[str]) -> Args:
        """Parses the command's words. `--flag` means `-flag`, and underscores may be left out.

        An unknown flag is an error, where Darknet would open it as a picture.
        """
        known, spelled = self._option_string_actions, list[str]()
        by_letters = {_unspaced(name): name for name in known}
        for index, word in enumerate(words):
            before = known.get(spelled[-1]) if spelled else None
            if before is not None and before.nargs is None:
                flag = spelled[-1]
                spelled[-1] += f"={word}"  # so that a value may start with a dash
                if flag in self._model_flags and words[index - 1].startswith("-") and not model_suffix(word):
                    spelled.append(flag)  # the second file follows
            elif re.match(r"--?[A-Za-z]", word):
                name, equals, value = word.lstrip("-").partition("=")
                letters = _unspaced(name)
                name = by_letters.get(letters) or by_letters.get(_ALIASES.get(letters, "")) or f"-{name}"
                if name not in known:
                    shown = [own for own, action in known.items() if action.help != argparse.SUPPRESS]
                    self.error(f"unknown flag {word}{_flag_hint(name, shown)}")
                action = known[name]
                value_follows = any(word in (action.choices or ()) for word in words[index + 1 : index + 2])
                if action.nargs == "?" and not equals and not value_follows:
                    equals, value = "=", action.const
                spelled.append(name + equals + value)
            elif not (word == "1" and spelled[-1:] == ["-clear"]):  # as tutorials write it
                spelled.append(word)
        args = self.parse_intermixed_args(spelled)
        for name in self._ignored:
            if getattr(args, name) and (name, getattr(args, name)) != ("device", "cpu"):
                warn(f"-{name} has no effect here")
            setattr(args, name, None)
        return args

    def error(self, message: str) -> NoReturn:
        message = re.sub(r"\w+://[^\s']+", lambda url: shown_name(url[0]), message)
        self.exit(2, f"error: {message}\n{self.format_usage()}")
