"""Builds a new run's network, task and optimiser from its settings."""

import secrets
from dataclasses import replace
from pathlib import Path

import torch

from darknet.common import choices
from darknet.common.errors import DarknetError, warn, with_cases
from darknet.formats.catalogue import catalogue, fetch
from darknet.formats.cfg import SectionList, pin_files, read_cfg
from darknet.formats.class_names import are_numbers, is_renumbered, positions_in
from darknet.formats.net_options import NetOptions
from darknet.formats.stock import stock_name
from darknet.infer.load_network import unusual_dialect_line
from darknet.infer.model_names import class_names, names_of_weights
from darknet.nn.lowering import class_count
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg
from darknet.toolbox.added_classes import fill_extended, with_added_classes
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
TASKS |= dict.fromkeys(choices.TASKS, DetectionTask)
_NAMED = 5  # classes in a message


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
    is_backbone = not Pretrained(net, filled_layers).is_whole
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
        has_known_names = net.head_layers and names_of_weights(net.path, str(settings.weights), class_count(net))
        if has_known_names:
            _say_what_is_forgotten(Pretrained(net, filled), settings, task)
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


def _with_official_weights(settings: Settings) -> Settings:
    """With -fit, a stock name starts from its published weights."""
    official = catalogue().get(stock_name(Path(str(settings.cfg))) or "")
    if not (official and settings.fit) or settings.weights or settings.scratch:
        return settings
    settings.say(f"Starting from the official weights of {official.name}; -scratch starts from random ones.")
    return replace(settings, weights=str(fetch(official)))


def _model_to_extend(source: SectionList, settings: Settings) -> tuple[Pretrained, Settings]:
    """For -keep_classes: the trained detector, and the settings with its classes' names."""
    settings = _with_official_weights(settings)
    start = load_pretrained(source, settings.dialect, Path(settings.weights)) if settings.weights else None
    if not (start and start.is_whole):
        raise DarknetError("-keep_classes adds to a trained detector; name its whole weights", settings.weights)
    if settings.task not in (None, DetectionTask.kind, start.net.task):
        raise DarknetError(f"-keep_classes keeps the model's task, which is {start.net.task}", source.path)
    if are_numbers(names := _pretrained_names(start.net, str(settings.weights))):
        fix = f"write them into {Path(str(settings.weights)).with_suffix('.names')}"
        raise DarknetError(f"-keep_classes needs the names of the model's classes; {fix}", settings.weights)
    return start, replace(settings, kept_names=names)


def _say_what_is_forgotten(start: Pretrained, settings: Settings, task: Task) -> None:
    if not (start.is_whole and isinstance(task, DetectionTask)) or settings.single_cls:
        return
    known = _pretrained_names(start.net, str(settings.weights))
    lost = [name for name, now in zip(known, positions_in(known, task.labelled_names), strict=True) if now is None]
    if lost and not are_numbers(known) and not are_numbers(task.names):
        listed = ", ".join(lost[:_NAMED]) + (f" and {len(lost) - _NAMED} more" if len(lost) > _NAMED else "")
        cause = "since the data has no labels of them"
        settings.say(f"The result will no longer find {listed}, {cause}; -fit -keep_classes keeps them.")


def _check_settings(settings: Settings) -> None:
    if not settings.data or not settings.cfg:
        raise DarknetError("training needs data and a cfg, or a run to resume")
    if settings.scratch and settings.weights:
        raise DarknetError("scratch means random weights, so give no others", settings.weights)
    if settings.task and settings.task not in TASKS:
        raise DarknetError(f"task is one of {', '.join(TASKS)}, not {settings.task}")


def _warn_of_doubts(net: Network, settings: Settings, task: Task) -> None:
    for summary, cases, _ in task.data_warnings(net):
        warn(with_cases(summary, cases))
    if net.options.freeze and not settings.weights:
        warn(f"freeze={net.options.freeze} keeps random weights, since none were given; pass -freeze 0", net.path)
    is_tuned = settings.map_epochs or settings.points or settings.iou_thresh != Settings.iou_thresh
    if (is_tuned or "val_every" in settings.keys) and not task.validates(net):
        warn("the settings for validation have no effect, since this run does not validate; add -map, -topk or -valid")
    if net.options.burn_in >= net.options.max_batches:
        fix = "lower burn_in, or pass -epochs, which scales it"
        warn(f"the run ends within its warm-up of {net.options.burn_in} steps, before the full rate; {fix}", net.path)
    if not settings.weights:
        settings.say("No weights were given, so training starts from random ones; pretrained ones learn far sooner.")


def prepare_run(settings: Settings, processes: int = 1) -> Run:
    _check_settings(settings)
    source, start, extended = read_cfg(str(settings.cfg)), None, None
    task_type = TASKS[settings.task or _kind_of(source)]
    if (settings.keep_classes or settings.classes) and task_type is not DetectionTask:
        raise DarknetError("keep_classes and classes are for detectors", source.path)
    if settings.keep_classes:
        start, settings = _model_to_extend(source, settings)
    task = task_type(settings)
    if start:
        extended = with_added_classes(source, start.net, task.class_count())
        sections, settings = extended.sections, replace(settings, dialect=start.net.dialect)
    else:
        sections = with_classes(source, task.class_count()) if settings.fit or settings.single_cls else source
        sections = task.with_own_layers(sections)
    source_net = net_section(source)
    cfg = CfgEditor(sections, parse_network_cfg(sections, settings.dialect))
    settings.say(unusual_dialect_line(cfg.net))
    task.read(cfg.net, separates_sets=task.validates(cfg.net) or settings.keys.get("patience", "0") != "0")
    settings = _with_official_weights(settings)
    if extended:
        cfg.choose({"freeze": extended.frozen, "freeze_statistics": 1, "first_layer_rate": 1})
    elif settings.weights and (sections is not source or _renumbers_classes(cfg.net, settings.weights, task)):
        start = load_pretrained(source, cfg.net.dialect, Path(settings.weights))
        _say_what_is_forgotten(start, settings, task)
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
    _warn_of_doubts(net, settings, task)
    if extended and start and isinstance(task, DetectionTask):
        fill_extended(start.net, net, extended, task.likeness_to_pretrained_classes())
        kept = f"its {len(settings.kept_names)} classes stay as they are"
        settings.say(f"Loading weights from {settings.weights}...Done! New heads learn the new classes, and {kept}")
        return Run(settings, sections, net, task, source_net)
    restarts = _load_weights(net, start, settings, task) if settings.weights else False
    return Run(settings, sections, net, task, source_net, restarts)
