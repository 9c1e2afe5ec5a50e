"""Builds a new run's network, task and optimiser from its settings."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import get_args

import torch

from darknet.common.errors import DarknetError, warn, with_cases
from darknet.common.polygons import Task as DetectorTask
from darknet.formats.catalogue import catalogue, fetch
from darknet.formats.cfg import SectionList, pin_files, read_cfg
from darknet.formats.class_names import is_renumbered
from darknet.formats.net_options import NetOptions
from darknet.formats.stock import stock_name
from darknet.infer.load_network import unusual_dialect_line
from darknet.infer.model import class_names, names_of_weights
from darknet.nn.lowering import class_count
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.refit import head_sections, with_classes
from darknet.toolbox.transfer import Pretrained, copy_what_fits, load_pretrained
from darknet.train.cfg_edits import apply_settings
from darknet.train.overrides import CfgEditor
from darknet.train.run import Run
from darknet.train.settings import Settings
from darknet.train.tasks.base import Task
from darknet.train.tasks.classification import ClassificationTask
from darknet.train.tasks.detection import DetectionTask
from darknet.train.tasks.language import LanguageTask

TASKS = {task.kind: task for task in (DetectionTask, ClassificationTask, LanguageTask)}
TASKS |= dict.fromkeys(get_args(DetectorTask), DetectionTask)


def net_section(sections: SectionList) -> dict[str, str]:
    return dict(sections.front.options) if sections.front else {}


def _kind_of(sections: SectionList) -> str:
    if head_sections(sections):
        return "detector"
    return "classifier" if "width" in net_section(sections) else "rnn"


def _pretrained_names(net: Network, weights: str) -> list[str]:
    """The class names of a pretrained network, or an empty list if they cannot be found."""
    try:
        classes = class_count(net)
        return names_of_weights(net.path, weights, classes) or (
            class_names(None, classes, net) if net.head_layers else []
        )
    except DarknetError:
        return []


def _transfer_weights(net: Network, start: Pretrained, settings: Settings, task: Task) -> bool:
    """Copies what fits from a network with other classes, or with the same ones in another order.

    Returns whether training may resume at that network's step: only without -fit, and if it has as many classes.
    """
    copied = copy_what_fits(start, net, _pretrained_names(start.net, str(settings.weights)), task.names)
    settings.say(f"Loading weights from {settings.weights}...Done! {copied}")
    return not settings.fit and class_count(start.net) == class_count(net)


def _renumbers_classes(net: Network, weights: str, task: Task) -> bool:
    """Whether the weights were saved with some of the data's classes under other numbers."""
    return is_renumbered(names_of_weights(net.path, weights, class_count(net)), task.names)


def _settle_first_step(net: Network, filled_layers: int, settings: Settings) -> bool:
    """Chooses the first step: the weights' own, or 0 for a backbone, for finished weights and with -clear.

    Returns whether the weights were finished, and so start again without -clear.
    """
    end = net.options.max_batches
    is_finished = not settings.clear and net.iteration >= end
    is_backbone = any(layer.stored() for layer in list(net.layers)[filled_layers:])
    if settings.clear or is_finished or is_backbone:
        net.seen = 0
    if net.iteration:
        settings.say(f"Resuming from step {net.iteration} of {end}; -clear would start at step 0.")
    return is_finished


def _load_weights(net: Network, start: Pretrained | None, settings: Settings, task: Task) -> bool:
    """Loads the starting weights. Returns whether they had reached `max_batches`, so that training starts again."""
    if start is None:
        filled = net.load_weights(str(settings.weights), partial=True)
        settings.say(f"Loading weights from {settings.weights}...Done! Loaded {filled} layers from weights-file ")
        return _settle_first_step(net, filled, settings)
    if not _transfer_weights(net, start, settings, task):
        return False
    net.seen = start.net.seen
    return _settle_first_step(net, start.filled, settings)


def check_trainable(net: Network) -> None:
    """Raises DarknetError if the run would have no steps, or no weights to train."""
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


def prepare_run(settings: Settings, processes: int = 1) -> Run:
    if not settings.data or not settings.cfg:
        raise DarknetError("training needs data and a cfg, or a run to resume")
    if settings.scratch and settings.weights:
        raise DarknetError("scratch means random weights, so give no others", settings.weights)
    source, official = read_cfg(settings.cfg), catalogue().get(stock_name(Path(settings.cfg)) or "")
    if settings.task and settings.task not in TASKS:
        raise DarknetError(f"task is one of {', '.join(TASKS)}, not {settings.task}")
    task = TASKS[settings.task or _kind_of(source)](settings)
    sections = with_classes(source, task.class_count()) if settings.fit or settings.single_cls else source
    sections = task.with_own_layers(sections)
    source_net = net_section(source)
    cfg = CfgEditor(sections, parse_network_cfg(sections, settings.dialect))
    settings.say(unusual_dialect_line(cfg.net))
    task.read(cfg.net, separates_sets=task.validates(cfg.net) or settings.keys.get("patience", "0") != "0")
    if official and settings.fit and not (settings.weights or settings.scratch):
        settings.say(f"Starting from the official weights of {official.name}; -scratch starts from random ones.")
        settings = replace(settings, weights=str(fetch(official)))
    start = None
    if settings.weights and (sections is not source or _renumbers_classes(cfg.net, settings.weights, task)):
        start = load_pretrained(source, cfg.net.dialect, Path(settings.weights))
        if start.net.task_branch and start.net.task != cfg.net.task:  # whose layers are not those of the new task
            start = start._replace(filled=min(start.filled, start.net.head_layers[-1].index + 1))
    if cfg.options.freeze and not settings.weights:  # a fitted cfg's, which was meant for its pretrained weights
        cfg.set({"freeze": 0})
    apply_settings(cfg, settings, task, processes, start)
    pin_files(sections)
    seed = _seed(settings, cfg.options)
    device = settings.device or cfg.options.device
    settings = replace(settings, task=settings.task or task.kind, dialect=cfg.net.dialect, seed=seed, device=device)
    torch.manual_seed(seed)
    net = parse_network_cfg(sections, settings.dialect)
    check_trainable(net)
    if task.validates(net) and not task.has_separate_sets:  # the hyp file has asked for early stopping
        task.read(net, separates_sets=True)
    task.configure(net, seed)
    for summary, cases, _ in task.data_warnings(net):
        warn(with_cases(summary, cases))
    if net.options.freeze and not settings.weights:
        warn(f"freeze={net.options.freeze} keeps random weights, since none were given; pass -freeze 0", net.path)
    if net.options.burn_in >= net.options.max_batches:
        fix = "lower burn_in, or pass -epochs, which scales it"
        warn(f"the run ends within its warm-up of {net.options.burn_in} steps, before the full rate; {fix}", net.path)
    if not settings.weights:
        settings.say("No weights were given, so training starts from random ones; pretrained ones learn far sooner.")
    restarts = _load_weights(net, start, settings, task) if settings.weights else False
    return Run(settings, sections, net, task, source_net, restarts)
