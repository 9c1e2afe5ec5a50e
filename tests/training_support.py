"""What the tests of the `train` commands share. They use the `project` fixture's files."""

import csv
import re
import sys
from pathlib import Path

from support import DETECTOR, cfg_text

import darknet

COMMAND = [sys.executable, "-m", "darknet"]
TRAIN = "detector train obj.data m.cfg -seed 1 -workers 0"
STEP = r"(?m)^ (\d+): [\d.]+, [\d.]+ avg loss, [\d.]+ rate, [\d.]+ seconds, (\d+) images, -?[\d.]+ hours left$"


def settings(net="", head=""):
    """Rewrite m.cfg with these keys in [net] and in the head."""
    keys = [word.split("=")[0] for word in net.split()]
    kept = [word for word in DETECTOR.split()[1:] if word.split("=")[0] not in keys]
    Path("m.cfg").write_text(cfg_text(f"[net] {net} {' '.join(kept)} {head}"))


def steps(result):
    return [int(step) for step, _ in re.findall(STEP, result.out)]


def saved():
    return sorted(path.name.removesuffix(".weights") for path in Path("out").iterdir())


def loaded(name):
    net = darknet.parse_network_cfg("m.cfg")
    net.load_weights(name)
    return net


def rows(folder="runs/train/exp"):
    return list(csv.DictReader(Path(folder, "results.csv").read_text().splitlines()))


def as_trained(folder="runs/train/exp"):
    return darknet.parse_network_cfg(f"{folder}/m.cfg")


class Interrupt(darknet.Callback):
    """Ends the process's work abruptly at an event, as a kill would."""

    def __init__(self, step, event="on_step"):
        def interrupt(trainer, *_):
            if trainer.net.iteration == step:
                raise KeyboardInterrupt

        setattr(self, event, interrupt)
