"""What the three `train` commands share: their flags, and from those to a Trainer, in one process or in several."""

import argparse
import os
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from darknet.cli.arguments import COUNT, WHOLE, Args, Parser, ranged
from darknet.cli.files import sort_files
from darknet.cli.ports import STREAM_PORT, add_host_flag, open_stream
from darknet.common.choices import TASKS
from darknet.common.errors import DarknetError, warn
from darknet.train.settings import RULES, Settings

LAUNCHER_MARK = "DARKNET_LAUNCHER"  # in the environment of each process that we launch: the launcher's own id
_KEY_FLAGS = {  # each sets a key of [net]
    "lr": ("learning_rate", "the learning rate"),
    "optimizer": ("optimizer", "sgd, nesterov, adam or adamw"),
    "policy": ("policy", "the schedule: onecycle, linear, or one of Darknet's"),
    "max_batches": ("max_batches", "the last step; unlike -epochs it leaves the schedule as it is"),
    "subdivisions": ("subdivisions", "mini-batches per batch"),
    "nominal_batch": ("nominal_batch", "accumulate batches up to this size"),
    "clip_norm": ("clip_norm", "the limit on the gradient's norm"),
    "freeze": ("freeze", "keep the first so many layers as they are"),
    "patience": ("patience", "stop after this many epochs without a better score"),
    "val_every": ("val_every", "steps between validations"),
}
_SWITCHES = {
    "ema": ("ema_decay", "0.9999", "score and deliver a moving average of the weights"),
    "deterministic": ("deterministic", "1", "repeat to the bit, also after -resume"),
    "sync_bn": ("sync_bn", "1", "take batch norm's statistics over all processes"),
    "cache": ("cache", "1", "keep decoded pictures in memory"),
}


def _assignment(text: str) -> tuple[str, str]:
    key, _, value = text.partition("=")
    if not value.strip():
        raise argparse.ArgumentTypeError(f"{text} is not KEY=VALUE")
    return key.strip().lower(), value.strip()


def add_set_flag(parser: Parser) -> None:
    parser.flag("set", "any key of [net]; may be repeated", _assignment, action="append", metavar="KEY=VALUE")


def add_settings(parser: Parser, names: str) -> None:
    """Adds a flag for each of these fields of `Settings`. `map=validate` gives the flag a name of its own."""
    for flag, _, other in (word.partition("=") for word in names.split()):
        rule = RULES[name := other or flag]
        add = partial(parser.flag, flag, rule.about, dest=name)
        if name == "batch":
            add(lambda text: text if text == "auto" else COUNT(text), metavar="N")
        elif rule.least is not None:
            add(ranged(int, rule.least, 2**31 - 1), metavar="N")
        elif getattr(Settings, name) is False:
            add()
        else:
            add(str, metavar="FILE" if rule.is_path else "NAME")


def add_fitting_flags(parser: Parser, pictures: bool = True) -> None:
    """Adds the flags that edit the cfg before it is trained."""
    add_settings(parser, "epochs batch size hyp seed" if pictures else "epochs batch hyp seed")
    if pictures:
        parser.flag(
            "tile", "train a detector on windows of N pixels a side; inference then tiles too", WHOLE, metavar="N"
        )
    add_set_flag(parser)
    for name, (_, about) in _KEY_FLAGS.items():
        parser.flag(name, about, str, metavar="X")
    for name, (*_, about) in _SWITCHES.items():
        parser.flag(name, about)
    about = "mixed precision: multiply in 16 bits; 0 keeps float32 with -fit"
    parser.flag("amp", about, str, nargs="?", const="1", choices=["0", "1", "fp16", "bf16"])


def add_task_flag(parser: Parser) -> None:
    parser.flag("task", RULES["task"].about, str, choices=TASKS)


def add_letter_box_flag(parser: Parser) -> None:
    parser.flag("letter_box", "keep each picture's aspect and pad it, in training and from then on")


def add_training_flags(parser: Parser, pictures: bool = True) -> None:
    add_settings(parser, "fit scratch resume clear project name workers" if pictures else "resume clear project name")
    add_fitting_flags(parser, pictures)
    parser.flag("gpus", "a list of GPUs, as 0,1: one process for each, which share the batch", str, metavar="LIST")
    parser.flag("mjpeg_port", "show the live chart there, for a browser", STREAM_PORT, metavar="N")
    add_host_flag(parser)
    parser.device_flags()


def settings_of(args: Args, needed: str) -> dict[str, Any]:
    """The Trainer's keywords, from the flags and files.

    With -resume, the files may be left out, and a run's folder or checkpoint may stand among them.
    """
    flags, words = vars(args), list(args.files)
    settings = {name: value for name, value in flags.items() if name in RULES and name != "device"}
    if resumes := settings.get("resume"):
        runs = [w for w in words if w.endswith(("checkpoint.pt", "settings.json")) or Path(w, "settings.json").exists()]
        if not runs and len(words) == 1 and "data" in needed:
            runs = words
        settings["resume"] = runs[0] if runs else True
        words = [word for word in words if word not in runs[:1]]
    if words or not resumes:
        settings |= sort_files(words, needed, "weights").roles
    keys = {key: value for flag, (key, value, _) in _SWITCHES.items() if flags[flag]}
    keys |= {key: flags[flag] for flag, (key, _) in _KEY_FLAGS.items() if flags[flag] is not None}
    keys |= {key: str(flags[key]) for key in ("tile", "amp") if flags.get(key) is not None}
    keys |= {"letter_box": "1"} if flags.get("letter_box") else {}
    return settings | {"keys": keys | dict(args.set or ())}


def device_setting(args: Args) -> str | None:
    from darknet.cli.load_model import asked_device

    if args.gpus and not all(number.strip().isdecimal() for number in args.gpus.split(",")):
        raise DarknetError(f"-gpus {args.gpus} is not a list of GPUs' numbers")
    if args.gpus and args.device:
        warn("-gpus has no effect beside -device")
    if args.gpus and not (args.device or "," in args.gpus):  # -gpus with one number acts as -i
        device = asked_device(Args(**vars(args) | {"i": int(args.gpus)}))
    else:
        device = "cpu" if args.nogpu else args.device or args.gpus or asked_device(args)
    return None if device is None else str(device)


def _live_chart(args: Args, stack: ExitStack) -> list[Any]:
    """The callback for -mjpeg_port, in the first process. A port that is taken is no reason not to train."""
    try:
        stream = None if int(os.environ.get("RANK", 0)) else open_stream(args, "mjpeg_port", stack)
    except DarknetError as error:
        warn(f"-mjpeg_port has no effect: {error}")
        return []
    if stream is None:
        return []
    from darknet.serve.live_chart import LiveChart

    return [LiveChart(stream)]


def train(args: Args, task: str, settings: dict[str, Any]) -> int:
    from darknet.data.loader import end_with_parent
    from darknet.train.devices import SeveralDevicesError
    from darknet.train.memory import keep_freed_memory
    from darknet.train.parallel import SharedError
    from darknet.train.trainer import Trainer

    launcher_pid = os.environ.get(LAUNCHER_MARK)
    if launcher_pid:
        end_with_parent(int(launcher_pid))
    keep_freed_memory()
    # Darknet's default folder gets the weights too, unless the run's own folder is asked for by name.
    backup = None if args.project or args.name or isinstance(settings.get("resume"), str) else "backup"
    try:
        with ExitStack() as stack:
            callbacks = _live_chart(args, stack)
            settings["task"] = settings.get("task") or task
            Trainer(device=device_setting(args), backup=backup, callbacks=callbacks, **settings).run()
    except SeveralDevicesError as error:
        from darknet.train.launcher import launch

        return launch([sys.executable, "-m", "darknet", *args.command_line], error.count, LAUNCHER_MARK)
    except SharedError:
        if int(os.environ.get("RANK", 0)):
            # The first process reports it. Our launcher would stop that one at once if this one failed sooner.
            return 0 if launcher_pid else 1
        raise
    return 0
