"""What the three `train` commands share: from their flags to a Trainer, in one process or in several."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from darknet.cli.arguments import Args
from darknet.cli.files import sort_files
from darknet.cli.ports import open_mjpeg_stream
from darknet.cli.training_flags import KEY_FLAGS, SWITCHES
from darknet.common.errors import DarknetError, warn

LAUNCHER_MARK = "DARKNET_LAUNCHER"  # in the environment of each process that we launch: the launcher's own id
_PASSED_ON = "fit scratch clear epochs size batch time_steps seed hyp project name workers dialect"


def settings_of(args: Args, needed: str) -> dict[str, Any]:
    """The Trainer's keywords, from the flags and files.

    With -resume, the files may be left out, and a run's folder or checkpoint may stand among them.
    """
    settings = {name: getattr(args, name) for name in _PASSED_ON.split()}
    words = list(args.files)
    if args.resume:
        runs = [w for w in words if w.endswith(("checkpoint.pt", "settings.json")) or Path(w, "settings.json").exists()]
        if not runs and len(words) == 1 and "data" in needed:
            runs = words
        settings["resume"] = runs[0] if runs else True
        words = [word for word in words if word not in runs[:1]]
    if words or not args.resume:
        settings |= sort_files(words, needed, "weights").roles
    keys = {key: getattr(args, flag) for flag, (key, _) in KEY_FLAGS.items() if getattr(args, flag) is not None}
    if args.tile is not None:
        keys["tile"] = str(args.tile)
    keys |= {key: value for flag, (key, value, _) in SWITCHES.items() if getattr(args, flag) and key not in keys}
    if args.letter_box:
        keys["letter_box"] = "1"
    if args.amp:
        keys["amp"] = args.amp
    return settings | {"keys": keys | dict(args.set or ())}


def device_setting(args: Args) -> str | None:
    from darknet.cli.load_model import asked_device

    if args.gpus and not all(number.strip().isdecimal() for number in args.gpus.split(",")):
        raise DarknetError(f"-gpus {args.gpus} is not a list of GPUs' numbers")
    named = args.device or (args.gpus if args.gpus and "," in args.gpus else None)
    if args.gpus and not named:  # -gpus with one number acts as -i
        args.i = int(args.gpus)
    if named and not args.nogpu:
        return named
    device = asked_device(args)
    return None if device is None else str(device)


def _live_chart(args: Args, stack: ExitStack) -> list[Any]:
    """The callback for -mjpeg_port, in the first process. A port that is taken is no reason not to train."""
    try:
        stream = None if int(os.environ.get("RANK", 0)) else open_mjpeg_stream(args, stack)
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
            Trainer(task=task, device=device_setting(args), backup=backup, callbacks=callbacks, **settings).run()
    except SeveralDevicesError as error:
        from darknet.train.launcher import launch

        return launch([sys.executable, "-m", "darknet", *args.command_line], error.count, LAUNCHER_MARK)
    except SharedError:
        if int(os.environ.get("RANK", 0)):
            # The first process reports it. Our launcher would stop that one at once if this one failed sooner.
            return 0 if launcher_pid else 1
        raise
    return 0
