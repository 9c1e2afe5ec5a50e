"""Finds the run to resume, and rebuilds it from its folder."""

import glob
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from darknet.common.errors import DarknetError, warn
from darknet.formats.cfg import read_cfg
from darknet.formats.class_names import first_moved, read_names
from darknet.formats.output_file import write_text
from darknet.formats.runs import weights_base
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.train.cfg_edits import settle_mixed_precision
from darknet.train.checkpoint import Checkpoint, load_checkpoint
from darknet.train.devices import choose_devices
from darknet.train.overrides import CfgEditor
from darknet.train.preparation import TASKS, check_trainable, net_section
from darknet.train.run import Run
from darknet.train.run_folder import (
    CHECKPOINT,
    DEFAULT_PROJECT,
    RunRecord,
    read_record,
    run_folders,
    runs_in,
)
from darknet.train.settings import RULES, Settings
from darknet.train.tasks.base import Task

_FIXED_KEYS = ("width", "height", "channels", "inputs", "update_batch", "time_steps")
_START_ANEW = "start a new one from its _last.weights"


def _may_be_the_one(damaged: Path, wanted: Settings) -> bool:
    """Whether a run with unreadable settings may be the wanted one, judging by its folder's and files' names."""
    same_name = re.fullmatch(re.escape(wanted.name or damaged.name) + r"\d*", damaged.name)
    same_cfg = not wanted.cfg or any(damaged.glob(f"{glob.escape(weights_base(wanted.cfg))}.*"))
    return bool(same_name) and same_cfg and (damaged / CHECKPOINT).exists()


def _is_of_task(run: Settings, task: str | None) -> bool:
    """A run for masks, say, is a detector's too."""
    return task in (None, run.task, TASKS[str(run.task)].kind)


def find_run(settings: Settings) -> tuple[Path, RunRecord] | None:
    """Finds the run that -resume names, or else the project's latest run with this name, data and cfg."""
    if isinstance(settings.resume, str):
        path = Path(settings.resume)
        folder = path if path.is_dir() or not path.exists() else path.parent
        return folder, read_record(folder)
    wanted, project = settings.with_absolute_paths(), Path(settings.project or DEFAULT_PROJECT)
    for folder in run_folders(project):
        try:
            record = read_record(folder)
        except DarknetError:
            if _may_be_the_one(folder, wanted):
                raise
            continue
        own = record.settings
        same_cfg = wanted.cfg in (None, own.cfg, str((folder / record.cfg_name).resolve()))
        same_name = wanted.name in (None, own.name, folder.name)
        if same_cfg and same_name and wanted.data in (None, own.data) and _is_of_task(own, wanted.task):
            return folder, record
    if not settings.cfg:
        raise DarknetError("there is no run here to resume; name its folder, or its -project", project)
    return None


def merged(record: RunRecord, asked: Settings, folder: Path) -> Settings:
    """The run's stored settings, updated with `asked`. Raises DarknetError if a fixed setting would change."""
    given, old = asked.with_absolute_paths().given(), record.settings
    if _is_of_task(old, asked.task):
        given.pop("task", None)
    for name, was in vars(old).items():
        if RULES[name].role == "fixed" and given.get(name, was) != was:
            raise DarknetError(f"this run has {name}={was}, which cannot change; {_START_ANEW}", folder)
    kept: dict[str, Any] = {"cfg": old.cfg, "weights": old.weights, "keys": old.keys | asked.keys, "quiet": asked.quiet}
    return replace(old, **given | kept)


def _changed_in_source(record: RunRecord, asked: Settings) -> dict[str, str]:
    """The [net] keys that were edited in the user's own cfg, if that is named again."""
    if not asked.cfg or asked.with_absolute_paths().cfg != record.settings.cfg:
        return {}
    now = net_section(read_cfg(asked.cfg))
    return {key: value for key, value in now.items() if record.source_net.get(key) != value}


def _require_same_numbers(names_file: Path, task: Task) -> None:
    if names_file.is_file() and (moved := first_moved(read_names(names_file), task.names)):
        fault = f"the class {moved} has another number in the data than in this run; put it back, or {_START_ANEW}"
        raise DarknetError(fault, names_file)


def _start_validating(task: Task, net: Network, folder: Path) -> None:
    """For a run that has not validated so far. It may start only if it has not trained on its validation pictures."""
    before = task.epoch_size_with(net.options)
    task.read(net, separates_sets=True)
    if task.epoch_size_with(net.options) != before:
        fix = "give the data other validation pictures, or resume without validating"
        raise DarknetError(f"this run has trained on the pictures that it would validate on; {fix}", folder)


def prepare_resumed_run(folder: Path, record: RunRecord, asked: Settings, checkpoint: Checkpoint) -> Run:
    settings = merged(record, asked, folder)
    path = folder / record.cfg_name
    if not path.exists():
        write_text(path, checkpoint.cfg)
    sections = read_cfg(path)
    task = TASKS[str(settings.task)](settings)
    cfg = CfgEditor(sections, parse_network_cfg(sections, settings.dialect))
    in_source = _changed_in_source(record, asked)
    task.read(cfg.net, record.has_separate_sets)
    _require_same_numbers(path.with_suffix(".names"), task)
    if task.epoch_size != record.epoch_size:
        sizes = f"from {record.epoch_size} to {task.epoch_size}"
        warn(f"the data has changed in size, {sizes}, so its order changes", settings.data)
    if settings.epochs and settings.epochs != record.settings.epochs:
        cfg.set_length(cfg.steps_of(settings.epochs, task.epoch_size))
    new_keys = {key: value for key, value in asked.keys.items() if record.settings.keys.get(key) != value}
    cfg.override(in_source | new_keys)
    if "amp" in cfg.chosen:
        settle_mixed_precision(cfg, settings)
    elif checkpoint.version == 1 and cfg.options.amp == "bf16" and choose_devices(settings.device)[0].type == "cpu":
        cfg.set({"amp": 1})  # that release trained in float32 here
    options = cfg.options
    for key in _FIXED_KEYS:
        if getattr(options, key) != getattr(cfg.net.options, key):
            raise DarknetError(f"{key.removeprefix('update_')} cannot change in a run; {_START_ANEW}", path)
    if cfg.changes:
        settings.say(f"[net] changes: {cfg.changes}")
    net = parse_network_cfg(sections, settings.dialect) if cfg.changes else cfg.net
    check_trainable(net)
    if task.validates(net) and not (task.has_separate_sets or record.settings.validate or cfg.net.options.patience):
        _start_validating(task, net, folder)
    run = Run(settings, sections, net, task, record.source_net | in_source, folder=folder)
    run.restore(checkpoint)
    task.configure(net, checkpoint.seed)
    if str(sections) != checkpoint.cfg and run.progress.finished and net.iteration < run.last_step:
        run.progress.finished = run.progress.stopped_early = False
    if options.deterministic:  # a sum's last bits depend on how it is shared among threads
        run.threads = record.threads
    return run


def runs_sharing(backup: Path, cfg: str, project: Path) -> list[Path]:
    """The folders of the project's runs that write weights of this name there, the latest first."""
    return [
        folder
        for folder, record in runs_in(project)
        if weights_base(record.cfg_name) == weights_base(cfg)
        and backup.resolve() in [(folder / own).resolve() for own in record.weights_folders]
    ]


def checkpoint_for_weights(weights: Path, net: Network, project: Path) -> Checkpoint | None:
    """The checkpoint that was saved with these weights, which `net` holds, if the project still has it."""
    for folder in runs_sharing(weights.resolve().parent, weights.name.rpartition("_")[0], project):
        with suppress(DarknetError):
            if (checkpoint := load_checkpoint(folder / CHECKPOINT)).holds(net):
                return checkpoint
    return None
