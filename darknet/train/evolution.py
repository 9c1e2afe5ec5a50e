"""A hyperparameter search on Optuna: many short trainings, each from the same start."""

import csv
import io
import shutil
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from darknet.errors import DarknetError, PathLike, import_extra
from darknet.formats.files import require_writable, write_text
from darknet.network import Network
from darknet.train.hyp import Hyperparameters
from darknet.train.planning import plan_run
from darknet.train.run_folder import CHECKPOINT, holding, pinned
from darknet.train.settings import Settings
from darknet.train.steward import DivergedError
from darknet.train.trainer import Trainer

VERSION = 1  # of what a search keeps in its study
Range = tuple[float, float, float, bool]  # the first value, the least, the most, and whether the scale is logarithmic
_AFFINE_LIMITS = {
    "hsv_h": 0.1,
    "hsv_s": 0.9,
    "hsv_v": 0.9,
    "translate": 0.4,
    "zoom": 0.9,
    "degrees": 20,
    "mosaic_share": 1,
}
_DARKNET_LIMITS = {"hue": (0, 0.2), "saturation": (1, 2), "exposure": (1, 2)}
_FREE = ("device", "workers", "quiet", "project", "name", "resume", "backup")  # may differ when a search goes on


def _space(net: Network) -> dict[str, Range]:
    """Around the values that the run would have anyway."""
    options, head = net.options, net._heads[-1].opt
    factors = {"learning_rate": 8.0, "decay": 10.0} | (
        {"lrf": 10.0} if options.policy in ("linear", "onecycle") else {}
    )
    around = {key: (getattr(options, key), factor) for key, factor in factors.items()}
    if getattr(head, "loss", None) == "yolov5":
        around |= {key: (getattr(head, key), 3.0) for key in ("box_gain", "obj_gain", "cls_gain")}
    limits: dict[str, tuple[float, float]] = {
        "b1" if "adam" in (options.optimizer or "adam" * options.adam) else "momentum": (0.6, 0.98)
    }
    limits |= (
        {key: (0, most) for key, most in _AFFINE_LIMITS.items()} if options.augment == "yolov5" else _DARKNET_LIMITS
    )
    space = {key: (value, value / factor, value * factor, True) for key, (value, factor) in around.items() if value}
    for key, (least, most) in limits.items():
        space[key] = (value := getattr(options, key)), min(least, value), max(most, value), False
    return space


def _hyp_text(values: Mapping[str, object], comment: str) -> str:
    return "".join([f"# {comment}\n", *(f"{key}: {value}\n" for key, value in values.items())])


class _Search:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._optuna = optuna = import_extra("optuna", "evolve")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._folder, plan = folder, plan_run(settings)
        self._settings, self._space = settings, {k: v for k, v in _space(plan.net).items() if k not in settings.keys}
        self._fixed = Hyperparameters(settings.hyp).as_given() if settings.hyp else {}
        self._storage = optuna.storages.RDBStorage(f"sqlite:///{folder.resolve() / 'study.db'}")
        self.study = optuna.create_study(
            storage=self._storage, study_name="evolve", direction="maximize", load_if_exists=True
        )
        mark = {"version": VERSION, **{k: v for k, v in pinned(settings).given().items() if k not in _FREE}}
        if (known := self.study.user_attrs.get("search", mark)) != mark:
            other = next(key for key in {**known, **mark} if known.get(key) != mark.get(key))
            raise DarknetError(
                f"this search was started with {other}={known.get(other)}; give a new one its own -name", folder
            )
        self.study.set_user_attr("search", mark)
        for trial in self.study.get_trials(states=[optuna.trial.TrialState.RUNNING]):  # cut off, so it is run again
            self.study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
            self.study.enqueue_trial(trial.params)
        if not self.study.trials:
            self.study.enqueue_trial({key: own[0] for key, own in self._space.items()})

    @property
    def done(self) -> list[Any]:
        return self.study.get_trials(states=[self._optuna.trial.TrialState.COMPLETE])

    def _values(self, trial: Any) -> dict[str, object]:
        return self._fixed | {key: f"{value:.5g}" for key, value in trial.params.items()}

    def try_one(self) -> str:
        self.study.sampler = self._optuna.samplers.TPESampler(seed=len(self.study.trials), n_startup_trials=6)
        trial, scratch = self.study.ask(), self._folder / "trial"
        for key, (_, least, most, log) in self._space.items():
            trial.suggest_float(key, least, most, log=log)
        shutil.rmtree(scratch, ignore_errors=True)
        write_text(hyp := self._folder / "trial.yaml", _hyp_text(self._values(trial), f"Trial {trial.number}"))
        own = replace(self._settings, hyp=str(hyp), project=str(self._folder), name=scratch.name, quiet=True)
        try:
            metrics = Trainer(**vars(own)).run().metrics
        except DivergedError:
            metrics = {}
        fitness = 0.1 * metrics["AP50"] + 0.9 * metrics["AP50:95"] if "AP50" in metrics else metrics.get("mAP", 0.0)
        if metrics and all(fitness > other.value for other in self.done):
            (scratch / CHECKPOINT).unlink()
            shutil.rmtree(self._folder / "best", ignore_errors=True)
            scratch.rename(self._folder / "best")
        shutil.rmtree(scratch, ignore_errors=True)
        hyp.unlink()
        trial.set_user_attr("metrics", metrics)
        self.study.tell(trial, fitness)
        return f"fitness {fitness:.4f}{'' if metrics else ' (diverged)'}; the best is {self.study.best_value:.4f}"

    def write(self) -> Path:
        best, table = self.study.best_trial, io.StringIO()
        rows = [{"trial": t.number, "fitness": t.value, **t.user_attrs["metrics"], **t.params} for t in self.done]
        writer = csv.DictWriter(table, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self._folder / "evolve.csv", table.getvalue())
        comment = (
            f"The best of {len(rows)} trials, with a fitness of {best.value:.4f}. Pass it as -hyp, with the same flags."
        )
        write_text(path := self._folder / "hyp.yaml", _hyp_text(self._values(best), comment))
        return path

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()


def evolve(
    data: PathLike, cfg: PathLike, weights: PathLike | None = None, *, trials: int = 30, **settings: Any
) -> Path:
    """Search for a detector's best hyperparameters, and return the hyp file that holds them.

    The settings are a Trainer's. `trials` counts those of earlier calls with the same project and name too.
    """
    if trials < 1:
        raise DarknetError(f"trials must be at least 1, not {trials}")
    asked = Settings.of(data=data, cfg=cfg, weights=weights, **settings)
    folder = Path(asked.project or "runs/evolve", asked.name or "exp")
    own = replace(
        asked,
        task="detector",
        validate=True,
        clear=True,
        seed=asked.seed or 0,
        resume=False,
        backup=None,
        uses_backup=False,
    )
    require_writable(folder, "search's folder")
    with holding(folder), closing(_Search(own, folder)) as search:
        while (count := len(search.done)) < trials:
            line = search.try_one()
            search.write()
            if not asked.quiet:
                print(f"Trial {count + 1} of {trials}: {line}", file=sys.stderr, flush=True)
        return search.write()
