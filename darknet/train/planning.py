"""From settings to a network that is ready for its first step, or for its next."""

import secrets
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from darknet.errors import DarknetError, warn, with_cases
from darknet.formats.cfg import SectionList, pin_files, read_cfg
from darknet.infer.loading import class_names, dialect_line
from darknet.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.shape import Shape
from darknet.tools.refit import Pretrained, copy_what_fits, head_sections, pretrained, with_classes
from darknet.train import recipe
from darknet.train.classification import ClassificationTask
from darknet.train.detection import DetectionTask
from darknet.train.devices import choose_devices
from darknet.train.hyp import Hyperparameters
from darknet.train.language import LanguageTask
from darknet.train.memory import free_bytes, rows_that_fit
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings
from darknet.train.task import Task

TASKS = {task.kind: task for task in (DetectionTask, ClassificationTask, LanguageTask)}
_LARGEST_AUTO_BATCH, _LEAST_STEPS_PER_EPOCH = 128, 8


@dataclass
class Plan:
    settings: Settings  # with the task, the dialect and the seed settled
    sections: SectionList  # as trained
    net: Network
    task: Task
    source_net: dict[str, str] = field(default_factory=dict)  # [net] as the user's cfg has it
    restarts: bool = False  # the weights had reached max_batches, and start again unasked
    edited: bool = False  # a resumed run's cfg is not its checkpoint's


def say(settings: Settings, line: str | None) -> None:
    if line and not settings.quiet:
        print(line, file=sys.stderr)


def net_section(sections: SectionList) -> dict[str, str]:
    return dict(sections.front.options) if sections.front else {}


def _kind_of(sections: SectionList) -> str:
    return "detector" if head_sections(sections) else "classifier" if "width" in net_section(sections) else "rnn"


def _auto_batch(cfg: CfgEditor, settings: Settings, epoch_size: int, processes: int) -> int:
    """The largest power of two that fits in memory at once, and leaves an epoch several steps."""
    shape, device = cfg.options.shape, choose_devices(settings.device or cfg.options.device)[0]
    growth = max([1.4 if head.multi_scale == 1 else head.multi_scale or 1 for head in cfg.net._heads] or [1])
    fitting = rows_that_fit(cfg.net, Shape(*shape), 0.7 * free_bytes(device)) / growth**2
    most = min(fitting, _LARGEST_AUTO_BATCH, max(epoch_size / _LEAST_STEPS_PER_EPOCH / processes, 2))
    return processes << max(int(most), 1).bit_length() - 1


def _edit(cfg: CfgEditor, settings: Settings, task: Task, processes: int, start: Pretrained | None) -> None:
    """The recipe gives way to the hyp file, and that to the other settings."""
    hyp, count = Hyperparameters(settings.hyp) if settings.hyp else None, task.epoch_size

    def apply_given() -> None:
        cfg.set(hyp.net_keys(cfg, count) if hyp else {})
        if settings.size:
            cfg.set_size(settings.size)
        if settings.batch:
            cfg.set_batch(batch)
        cfg.override(settings.keys)

    if settings.fit:
        cfg.set(recipe.COMMON | task.recipe | {"batch": recipe.BATCH, "subdivisions": 1})
    if settings.time_steps:
        cfg.set({"time_steps": settings.time_steps})
    if settings.size:
        cfg.set_size(settings.size)
    if settings.batch == "auto":
        cfg.set({"subdivisions": 1})
    batch = _auto_batch(cfg, settings, count, processes) if settings.batch == "auto" else int(settings.batch or 0)
    length = cfg.front.options.pop("max_batches", None)
    apply_given()
    asked, per_update = cfg.options.max_batches, cfg.options.update_batch
    cfg.set({} if length is None else {"max_batches": length})
    steps = cfg.steps_of(settings.epochs, count) if settings.epochs else asked
    if settings.fit:
        cfg.set(recipe.schedule(steps or recipe.default_steps(count, per_update), count, per_update))
        say(settings, task.fit_further(cfg, start))
    elif settings.epochs:
        cfg.set_length(steps)
    apply_given()
    cfg.set({"max_batches": steps} if steps else {})


def _load(net: Network, start: Pretrained | None, settings: Settings, task: Task) -> bool:
    """The starting weights and the first step. Returns whether they had reached `max_batches`, and start again."""
    weights, end = Path(str(settings.weights)), net.options.max_batches
    if start:
        old, filled = start
        count = max([head.opt.classes for head in old._heads] or [0])
        try:
            old_names = class_names(None, count, old) if count else []
        except DarknetError:
            old_names = []
        say(
            settings,
            f"Loading weights from {weights}...Done! {copy_what_fits(old, filled, net, old_names, task.names)}",
        )
        if settings.fit or count != 1:
            return False
        net.seen = old.seen
    else:
        filled = net.load_weights(weights, partial=True)
        say(settings, f"Loading weights from {weights}...Done! Loaded {filled} layers from weights-file ")
    finished = not settings.clear and net.iteration >= end
    if settings.clear or finished or any(layer.stored() for layer in list(net.layers)[filled:]):
        net.seen = 0
    if net.iteration:
        say(settings, f"Going on from step {net.iteration} of {end}; -clear would start at step 0.")
    return finished


def check_trainable(net: Network) -> None:
    """A run never succeeds with no steps, or with nothing to learn."""
    options = net.options
    if not options.max_batches:
        raise DarknetError("[net] has no max_batches, so there is nothing to train; set it, or pass -epochs", net.path)
    if options.freeze and not any(layer.stored() for layer in list(net.layers)[options.freeze :]):
        last = max((layer.index for layer in net.layers if layer.stored()), default=0)
        raise DarknetError(
            f"freeze={options.freeze} leaves nothing to train; the last layer with weights is {last}", net.path
        )
    if options.update_batch * net.time_steps == 1:
        warn("batch=1 is the setting for testing, and trains badly; raise it, or pass -batch", net.path)


def plan_run(settings: Settings, processes: int = 1) -> Plan:
    if not settings.data or not settings.cfg:
        raise DarknetError("training needs data and a cfg, or a run to resume")
    source = read_cfg(settings.cfg)
    task = TASKS[settings.task or _kind_of(source)](settings)
    sections = with_classes(source, task.class_count()) if settings.fit or settings.single_cls else source
    source_net = net_section(source)
    cfg = CfgEditor(sections, parse_network_cfg(sections, settings.dialect))
    say(settings, dialect_line(cfg.net))
    task.read(cfg.net)
    refitted = settings.weights and sections is not source
    start = pretrained(source, cfg.net.dialect, Path(str(settings.weights))) if refitted else None
    _edit(cfg, settings, task, processes, start)
    pin_files(sections)
    if cfg.changes:
        say(settings, f"[net] as trained: {', '.join(f'{key}={value}' for key, value in cfg.changes.items())}")
    options = cfg.options
    seeds = (settings.seed, options.seed, 0 if options.deterministic else secrets.randbits(31))
    seed = next(one for one in seeds if one is not None)
    settings = replace(
        settings, task=task.kind, dialect=cfg.net.dialect, seed=seed, device=settings.device or options.device
    )
    torch.manual_seed(seed)
    net = parse_network_cfg(sections, settings.dialect)
    check_trainable(net)
    task.configure(net, seed)
    for summary, cases, _ in task.doubts(net):
        warn(with_cases(summary, cases))
    if net.options.freeze and not settings.weights:
        warn(f"freeze={net.options.freeze} keeps random weights, since none were given; pass -freeze 0", net.path)
    return Plan(settings, sections, net, task, source_net, bool(settings.weights) and _load(net, start, settings, task))
