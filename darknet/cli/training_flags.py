"""The flags that the three `train` commands share."""

from pathlib import Path

from darknet.cli.arguments import COUNT, WHOLE, Parser


def add_training_flags(parser: Parser, pictures: bool = True) -> None:
    parser.flag("clear", "start at step 0, whatever step the weights were saved at")
    parser.flag("epochs", "train for this many passes; burn-in and the schedule shrink to fit", COUNT, metavar="N")
    parser.flag("batch", "in place of the cfg's batch", COUNT, metavar="N")
    if pictures:
        parser.ignored("chart", takes_value=True)
        parser.ignored("mjpeg_port", takes_value=True)
        parser.ignored("dontuse_opencv")
        parser.flag("size", "in place of the cfg's width and height", COUNT, metavar="N")
        parser.flag("workers", "loader processes; 0 loads in the main one", WHOLE, metavar="N")
    parser.flag("seed", "makes the initial weights and the batches repeatable", WHOLE, metavar="N")
    parser.flag(
        "project", "keep the cfg as trained in DIR/exp, and the weights too if no backup is set", Path, metavar="DIR"
    )
    parser.flag("gpus", "Darknet's list of GPUs; only one is supported", str, metavar="N")
    parser.device_flags()
    parser.set_defaults(size=None, workers=None, time_steps=None)
