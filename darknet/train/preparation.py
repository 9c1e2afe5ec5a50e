"""From settings to a network that is ready for its first step, or for its next."""

import secrets
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from darknet.common.errors import DarknetError, warn, with_cases
from darknet.common.shape import Shape
from darknet.data.box_augment import largest_factor
from darknet.formats.cfg import SectionList, pin_files, read_cfg
from darknet.formats.net_options import NetOptions
from darknet.infer.load_model import class_names, dialect_line
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.refit import head_sections, with_classes
from darknet.toolbox.transfer import Pretrained, copy_what_fits, load_pretrained
from darknet.train import recipe
from darknet.train.devices import choose_devices
from darknet.train.hyp import Hyperparameters
from darknet.train.memory import free_bytes, rows_that_fit
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings
from darknet.train.tasks.base import Task
from darknet.train.tasks.classification import ClassificationTask
from darknet.train.tasks.detection import DetectionTask
from darknet.train.tasks.language import LanguageTask

TASKS = {task.kind: task for task in (DetectionTask, ClassificationTask, LanguageTask)}
_LARGEST_AUTO_BATCH, _LEAST_STEPS_PER_EPOCH = 128, 8


@dataclass
class PreparedRun:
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
    if head_sections(sections):
        return "detector"
    return "classifier" if "width" in net_section(sections) else "rnn"


def _auto_batch(cfg: CfgEditor, settings: Settings, epoch_size: int, processes: int) -> int:
    """The largest power of two that fits in memory at once, and leaves an epoch several steps."""
    device = choose_devices(settings.device or cfg.options.device)[0]
    growth = max((largest_factor(head.multi_scale) for head in cfg.net._heads), default=1)
    fitting = rows_that_fit(cfg.net, Shape(*cfg.options.shape), 0.7 * free_bytes(device)) / growth**2
    most = min(fitting, _LARGEST_AUTO_BATCH, max(epoch_size / _LEAST_STEPS_PER_EPOCH / processes, 2))
    exponent = max(int(most), 1).bit_length() - 1
    return processes * 2**exponent


def _edit(cfg: CfgEditor, settings: Settings, task: Task, processes: int, start: Pretrained | None) -> None:
    """The recipe gives way to the hyp file, and that to the other settings."""
    hyp = Hyperparameters(settings.hyp) if settings.hyp else None
    epoch_size = task.epoch_size
    if settings.fit:
        cfg.set(recipe.COMMON | task.recipe | {"batch": recipe.BATCH, "subdivisions": 1})
    if settings.time_steps:
        cfg.set({"time_steps": settings.time_steps})
    if settings.size:
        cfg.set_size(settings.size)
    if settings.batch == "auto":
        cfg.set({"subdivisions": 1})
        batch = _auto_batch(cfg, settings, epoch_size, processes)
    else:
        batch = int(settings.batch or 0)

    def apply_given() -> None:
        """Before the schedule, which depends on these keys, and again after it, since they overrule it."""
        if hyp:
            cfg.set(hyp.net_keys(cfg, epoch_size))
        if settings.size:
            cfg.set_size(settings.size)
        if batch:
            cfg.set_batch(batch)
        cfg.override(settings.keys)

    cfgs_length = cfg.front.options.pop("max_batches", None)  # set aside, to see whether the user gives one
    apply_given()
    steps = cfg.steps_of(settings.epochs, epoch_size) if settings.epochs else cfg.options.max_batches
    if cfgs_length is not None:
        cfg.set({"max_batches": cfgs_length})
    if settings.fit:
        per_update = cfg.options.update_batch
        cfg.set(recipe.schedule(steps or recipe.default_steps(epoch_size, per_update), epoch_size, per_update))
        say(settings, task.fit_further(cfg, start))
    elif settings.epochs:
        cfg.set_length(steps)
    apply_given()
    if steps:
        cfg.set({"max_batches": steps})


def _names_beside(net: Network, classes: int) -> list[str]:
    """Those of a pretrained detector, if they can be found."""
    try:
        return class_names(None, classes, net) if classes else []
    except DarknetError:
        return []


def _load(net: Network, start: Pretrained | None, settings: Settings, task: Task) -> bool:
    """The starting weights and the first step. Returns whether they had reached `max_batches`, and start again."""
    weights = Path(str(settings.weights))
    if start:
        classes = max((head.opt.classes for head in start.net._heads), default=0)
        copied = copy_what_fits(start, net, _names_beside(start.net, classes), task.names)
        say(settings, f"Loading weights from {weights}...Done! {copied}")
        if settings.fit or classes != 1:  # only weights that -single_cls made itself go on from their step
            return False
        filled = start.filled
        net.seen = start.net.seen
    else:
        filled = net.load_weights(weights, partial=True)
        say(settings, f"Loading weights from {weights}...Done! Loaded {filled} layers from weights-file ")
    end = net.options.max_batches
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
        fault = f"freeze={options.freeze} leaves nothing to train; the last layer with weights is {last}"
        raise DarknetError(fault, net.path)
    if options.update_batch * net.time_steps == 1:
        warn("batch=1 is the setting for testing, and trains badly; raise it, or pass -batch", net.path)


def _seed(settings: Settings, options: NetOptions) -> int:
    if settings.seed is not None:
        return settings.seed
    if options.seed is not None:
        return options.seed
    return 0 if options.deterministic else secrets.randbits(31)


def prepare_run(settings: Settings, processes: int = 1) -> PreparedRun:
    if not settings.data or not settings.cfg:
        raise DarknetError("training needs data and a cfg, or a run to resume")
    source = read_cfg(settings.cfg)
    task = TASKS[settings.task or _kind_of(source)](settings)
    sections = with_classes(source, task.class_count()) if settings.fit or settings.single_cls else source
    source_net = net_section(source)
    cfg = CfgEditor(sections, parse_network_cfg(sections, settings.dialect))
    say(settings, dialect_line(cfg.net))
    task.read(cfg.net)
    start = None
    if settings.weights and sections is not source:
        start = load_pretrained(source, cfg.net.dialect, Path(settings.weights))
    _edit(cfg, settings, task, processes, start)
    pin_files(sections)
    if cfg.changes:
        say(settings, f"[net] as trained: {cfg.changes}")
    seed = _seed(settings, cfg.options)
    device = settings.device or cfg.options.device
    settings = replace(settings, task=task.kind, dialect=cfg.net.dialect, seed=seed, device=device)
    torch.manual_seed(seed)
    net = parse_network_cfg(sections, settings.dialect)
    check_trainable(net)
    task.configure(net, seed)
    for summary, cases, _ in task.doubts(net):
        warn(with_cases(summary, cases))
    if net.options.freeze and not settings.weights:
        warn(f"freeze={net.options.freeze} keeps random weights, since none were given; pass -freeze 0", net.path)
    if settings.fit and not settings.weights:
        say(settings, "No weights were given, so training starts from random ones; pretrained ones learn far sooner.")
    restarts = _load(net, start, settings, task) if settings.weights else False
    return PreparedRun(settings, sections, net, task, source_net, restarts)
