"""Applies a new run's settings to its cfg. Flags override the hyp file, which overrides the recipe of `-fit`."""

from darknet.common.shape import Shape
from darknet.data.box_augment import largest_factor
from darknet.toolbox.transfer import Pretrained
from darknet.train import recipe
from darknet.train.devices import choose_devices
from darknet.train.hyp import Hyperparameters
from darknet.train.memory import free_bytes, rows_that_fit, total_bytes
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings, say
from darknet.train.tasks.base import Task

_LARGEST_AUTO_BATCH, _MIN_STEPS_PER_EPOCH = 128, 8


def _auto_batch(cfg: CfgEditor, settings: Settings, epoch_size: int, processes: int) -> int:
    """The batch for `-batch auto`.

    Each process gets the largest power of two that fits in memory at once and leaves an epoch several steps.
    """
    device = choose_devices(settings.device or cfg.options.device)[0]
    growth = max((largest_factor(head.multi_scale) for head in cfg.net.head_layers), default=1)
    # What is free varies from run to run.
    room = 0.5 * total_bytes(device) if cfg.options.deterministic else 0.7 * free_bytes(device)
    fitting = rows_that_fit(cfg.net, Shape(*cfg.options.shape), room) / growth**2
    most = min(fitting, _LARGEST_AUTO_BATCH, max(epoch_size / _MIN_STEPS_PER_EPOCH / processes, 2))
    exponent = max(int(most), 1).bit_length() - 1
    return processes * 2**exponent


def _apply_basics(cfg: CfgEditor, settings: Settings, task: Task) -> None:
    """Applies the settings that a batch's memory and an epoch's size depend on."""
    if settings.fit:
        cfg.set(recipe.COMMON | task.recipe | {"batch": recipe.BATCH, "subdivisions": 1})
    if settings.time_steps:
        cfg.set({"time_steps": settings.time_steps})
    if settings.size:
        cfg.set_size(settings.size)
    if settings.batch == "auto":
        cfg.set({"subdivisions": 1})
    cfg.override({key: value for key, value in settings.keys.items() if key in ("tile", "device", "deterministic")})


def _apply_users_keys(
    cfg: CfgEditor, settings: Settings, hyp: Hyperparameters | None, batch: int, epoch_size: int
) -> None:
    if hyp:
        cfg.set(hyp.net_keys(cfg, epoch_size))
    if settings.size:
        cfg.set_size(settings.size)
    if batch:
        cfg.set_batch(batch)
    cfg.override(settings.keys)


def _apply_schedule(cfg: CfgEditor, settings: Settings, task: Task, steps: int, start: Pretrained | None) -> None:
    """Sets the learning-rate schedule for `-fit` or `-epochs`. `steps` is the length that the user asked for, or 0."""
    if settings.fit:
        batch, epoch_size = cfg.options.update_batch, task.epoch_size_with(cfg.options)
        cfg.set(recipe.schedule(steps or recipe.default_steps(epoch_size, batch), epoch_size, batch))
        say(settings, task.adapt_cfg_to_data(cfg, epoch_size, start))
    elif settings.epochs:
        cfg.set_length(steps)


def apply_settings(cfg: CfgEditor, settings: Settings, task: Task, processes: int, start: Pretrained | None) -> None:
    hyp = Hyperparameters(settings.hyp) if settings.hyp else None
    _apply_basics(cfg, settings, task)
    epoch_size = task.epoch_size_with(cfg.options)
    is_auto = settings.batch == "auto"
    batch = _auto_batch(cfg, settings, epoch_size, processes) if is_auto else int(settings.batch or 0)

    # The schedule depends on the user's keys. The cfg's own length is set aside meanwhile, to see if they give one.
    cfgs_length = cfg.front.options.pop("max_batches", None)
    _apply_users_keys(cfg, settings, hyp, batch, epoch_size)
    epoch_size = task.epoch_size_with(cfg.options)
    asked_steps = cfg.steps_of(settings.epochs, epoch_size) if settings.epochs else cfg.options.max_batches
    if cfgs_length is not None:
        cfg.set({"max_batches": cfgs_length})
    _apply_schedule(cfg, settings, task, asked_steps, start)

    # The user's keys also override the schedule, so they are applied again.
    _apply_users_keys(cfg, settings, hyp, batch, epoch_size)
    if asked_steps:
        cfg.set({"max_batches": asked_steps})
    task.adapt_cfg(cfg)
