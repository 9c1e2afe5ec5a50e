"""The flags that the three `train` commands share."""

import argparse
from pathlib import Path

from darknet.cli.arguments import COUNT, WHOLE, Parser
from darknet.cli.ports import STREAM_PORT, add_host_flag

KEY_FLAGS = {  # each sets a key of [net]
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
SWITCHES = {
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


def _batch(text: str) -> int | str:
    return text if text == "auto" else COUNT(text)


def add_set_flag(parser: Parser) -> None:
    parser.flag("set", "any key of [net]; may be repeated", _assignment, action="append", metavar="KEY=VALUE")


def add_fitting_flags(parser: Parser, pictures: bool = True) -> None:
    """Adds the flags that edit the cfg before it is trained."""
    parser.flag("epochs", "train for this many passes; burn-in and the schedule shrink to fit", COUNT, metavar="N")
    parser.flag("batch", "in place of the cfg's batch; auto fits the memory", _batch, metavar="N")
    if pictures:
        parser.flag("size", "in place of the cfg's width and height", COUNT, metavar="N")
        parser.flag(
            "tile", "train a detector on windows of N pixels a side; inference then tiles too", WHOLE, metavar="N"
        )
    parser.flag("hyp", "a YAML file of cfg keys, or of YOLOv5's hyperparameters", Path, metavar="FILE")
    add_set_flag(parser)
    for name, (_, about) in KEY_FLAGS.items():
        parser.flag(name, about, str, metavar="X")
    for name, (*_, about) in SWITCHES.items():
        parser.flag(name, about)
    parser.flag("amp", "mixed precision, on CUDA", str, nargs="?", const="1", choices=["0", "1", "fp16", "bf16"])
    parser.flag("seed", "makes the initial weights and the batches repeatable", WHOLE, metavar="N")
    parser.set_defaults(
        size=None,
        letter_box=False,
        tile=None,
        time_steps=None,
        fit=False,
        scratch=False,
        clear=False,
        project=None,
        name=None,
        workers=None,
        resume=False,
    )


def add_letter_box_flag(parser: Parser) -> None:
    parser.flag("letter_box", "keep each picture's aspect and pad it, in training and from then on")


def add_training_flags(parser: Parser, pictures: bool = True) -> None:
    if pictures:
        parser.flag("fit", "fit the cfg to the data, copy the weights that fit, and fine-tune by a proven recipe")
        parser.flag("scratch", "with -fit and a stock name, start from random weights and not from its official ones")
    parser.flag("resume", "go on with the run whose folder is named, or else with the latest one")
    parser.flag("clear", "start at step 0, whatever step the weights were saved at")
    add_fitting_flags(parser, pictures)
    parser.flag("project", "where run folders go (default runs/train)", Path, metavar="DIR")
    parser.flag("name", "of the run's folder (default exp); a number is added if it is taken", str)
    if pictures:
        parser.flag("workers", "loader processes; 0 loads in the main one", WHOLE, metavar="N")
    parser.flag("gpus", "a list of GPUs, as 0,1: one process for each, which share the batch", str, metavar="LIST")
    parser.flag("mjpeg_port", "show the live chart there, for a browser", STREAM_PORT, metavar="N")
    add_host_flag(parser)
    parser.device_flags()
