"""Applies a new run's settings to its cfg. Flags override the hyp file, which overrides the recipe of `-fit`."""

from darknet.common.shape import Shape
from darknet.data.box_augment import largest_factor
from darknet.runtime.library import active_kernels
from darknet.toolbox.transfer import Pretrained
from darknet.train import recipe
from darknet.train.devices import choose_devices
from darknet.train.hyp import Hyperparameters
from darknet.train.memory import free_bytes, rows_that_fit, total_bytes
from darknet.train.overrides import CfgEditor
from darknet.train.settings import Settings
from darknet.train.tasks.base import Task

_LARGEST_AUTO_BATCH, _MIN_STEPS_PER_EPOCH = 128, 8
_EARLY_KEYS = ("tile", "device", "deterministic")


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
    cfg.override({key: value for key, value in settings.keys.items() if key in _EARLY_KEYS})


def settle_mixed_precision(cfg: CfgEditor, settings: Settings) -> None:
    """On a CPU, only amp=bf16 counts, so that an import's amp=1 keeps float32. -amp asks for it, and so may -fit."""
    is_asked = "amp" in cfg.chosen
    if cfg.options.amp == "0" or not (is_asked or (settings.fit and cfg.original_keys.get("amp") != "0")):
        return
    if choose_devices(settings.device or cfg.options.device)[0].type != "cpu":
        return
    kernels = active_kernels()
    if kernels and (kernels.has_amx or kernels.has_vnni or (is_asked and kernels.int16_arithmetic)):
        cfg.choose({"amp": "bf16"})
        settings.say(f"Training in mixed precision, with {kernels.half_arithmetic}; -amp 0 keeps float32.")
    elif is_asked:
        settings.say("16 bits are no faster on this processor, so training multiplies in float32.")


def apply_settings(cfg: CfgEditor, settings: Settings, task: Task, processes: int, start: Pretrained | None) -> None:
    hyp = Hyperparameters(settings.hyp) if settings.hyp else None
    _apply_basics(cfg, settings, task)
    if hyp:
        hyp.choose_net_keys(cfg)
    if settings.batch == "auto":
        cfg.set_batch(_auto_batch(cfg, settings, task.epoch_size_with(cfg.options), processes))
    elif settings.batch:
        cfg.set_batch(int(settings.batch))
    cfg.override({key: value for key, value in settings.keys.items() if key not in _EARLY_KEYS})
    epoch_size, batch = task.epoch_size_with(cfg.options), cfg.options.update_batch
    if hyp:
        hyp.choose_scaled_keys(cfg, epoch_size)
    if settings.epochs:
        cfg.choose({"max_batches": cfg.steps_of(settings.epochs, epoch_size)})
    if settings.fit:
        steps = cfg.options.max_batches if "max_batches" in cfg.chosen else recipe.default_steps(epoch_size, batch)
        cfg.set(recipe.schedule(steps, epoch_size, batch))
        settings.say(task.adapt_cfg_to_data(cfg, epoch_size, start))
    elif settings.epochs:
        cfg.set_length(cfg.options.max_batches)
    settle_mixed_precision(cfg, settings)
    task.adapt_cfg(cfg)
