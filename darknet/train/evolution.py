"""A hyperparameter search on Optuna: many short trainings, each from the same start."""

import csv
import io
import shutil
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from darknet.common.choices import TASKS
from darknet.common.errors import DarknetError, PathLike, import_extra
from darknet.formats.output_file import require_writable, write_text
from darknet.nn.network import Network
from darknet.nn.optim.lr_schedule import uses_adam
from darknet.train.hyp import Hyperparameters
from darknet.train.preparation import prepare_run
from darknet.train.run_folder import CHECKPOINT, lock_run_folder
from darknet.train.saving import DivergedError
from darknet.train.settings import RULES, Settings
from darknet.train.tasks.detection import fitness
from darknet.train.trainer import Trainer

VERSION = 1  # of what a search keeps in its study
_AFFINE_LIMITS = {
    "hsv_h": (0, 0.1),
    "hsv_s": (0, 0.9),
    "hsv_v": (0, 0.9),
    "translate": (0, 0.4),
    "zoom": (0, 0.9),
    "degrees": (0, 20),
    "mosaic_share": (0, 1),
}
_DARKNET_LIMITS = {"hue": (0, 0.2), "saturation": (1, 2), "exposure": (1, 2)}


class _Range(NamedTuple):
    first: float
    least: float
    most: float
    log: bool


def _space(net: Network) -> dict[str, _Range]:
    """The range to search for each hyperparameter. Each contains the value that the run would have anyway."""
    options, head = net.options, net.head_layers[-1]
    around = {"learning_rate": (options.learning_rate, 8.0), "decay": (options.decay, 10.0)}  # a value, and a factor
    if options.policy in ("linear", "onecycle"):
        around["lrf"] = options.lrf, 10.0
    around |= {key: (value, 3.0) for key, value in head.gains.items()}
    space = {}
    for key, (value, factor) in around.items():
        if value:
            space[key] = _Range(value, value / factor, value * factor, log=True)

    momentum = "b1" if uses_adam(options) else "momentum"
    augmentation = _AFFINE_LIMITS if options.augment == "yolov5" else _DARKNET_LIMITS
    for key, (least, most) in {momentum: (0.6, 0.98), **augmentation}.items():
        value = getattr(options, key)
        space[key] = _Range(value, min(least, value), max(most, value), log=False)
    return space


def _hyp_text(values: Mapping[str, object], comment: str) -> str:
    return "".join([f"# {comment}\n", *(f"{key}: {value}\n" for key, value in values.items())])


class _Search:
    def __init__(self, settings: Settings, folder: Path) -> None:
        self._optuna = optuna = import_extra("optuna", "evolve")
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._settings, self._folder = settings, folder
        space = _space(prepare_run(settings).net)
        self._space = {key: limits for key, limits in space.items() if key not in settings.keys}
        self._fixed = Hyperparameters(settings.hyp).as_given() if settings.hyp else {}
        self._storage = optuna.storages.RDBStorage(f"sqlite:///{folder.resolve() / 'study.db'}")
        self.study = optuna.create_study(
            storage=self._storage, study_name="evolve", direction="maximize", load_if_exists=True
        )
        self._require_same_settings()
        for trial in self.study.get_trials(states=[optuna.trial.TrialState.RUNNING]):  # cut off, so it is run again
            self.study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
            self.study.enqueue_trial(trial.params)
        if not self.study.trials:
            self.study.enqueue_trial({key: limits.first for key, limits in self._space.items()})

    def _require_same_settings(self) -> None:
        """Trials can only be compared if they had the same settings."""
        given = self._settings.with_absolute_paths().given()
        given = {name: value for name, value in given.items() if RULES[name].role != "incidental"}
        mark = {"version": VERSION, **given}
        known = self.study.user_attrs.get("search", mark)
        if known != mark:
            other = next(key for key in known | mark if known.get(key) != mark.get(key))
            fault = f"this search was started with {other}={known.get(other)}; give a new one its own -name"
            raise DarknetError(fault, self._folder)
        self.study.set_user_attr("search", mark)

    @property
    def done(self) -> list[Any]:
        return self.study.get_trials(states=[self._optuna.trial.TrialState.COMPLETE])

    def _values(self, trial: Any) -> dict[str, object]:
        return self._fixed | {key: f"{value:.5g}" for key, value in trial.params.items()}

    def try_one(self) -> str:
        """Trains one trial, keeps its folder if it is the best so far, and returns a line about its fitness."""
        self.study.sampler = self._optuna.samplers.TPESampler(seed=len(self.study.trials), n_startup_trials=6)
        trial = self.study.ask()
        for key, limits in self._space.items():
            trial.suggest_float(key, limits.least, limits.most, log=limits.log)
        scratch, hyp = self._folder / "trial", self._folder / "trial.yaml"
        shutil.rmtree(scratch, ignore_errors=True)
        write_text(hyp, _hyp_text(self._values(trial), f"Trial {trial.number}"))
        own = replace(self._settings, hyp=str(hyp), project=str(self._folder), name=scratch.name, quiet=True)
        try:
            metrics = Trainer(**vars(own)).run().metrics
        except DivergedError:
            metrics = {}
        value = fitness(metrics) if metrics else 0.0
        if metrics and all(value > other.value for other in self.done):
            (scratch / CHECKPOINT).unlink()
            shutil.rmtree(self._folder / "best", ignore_errors=True)
            scratch.rename(self._folder / "best")
        shutil.rmtree(scratch, ignore_errors=True)
        hyp.unlink()
        trial.set_user_attr("metrics", metrics)
        self.study.tell(trial, value)
        return f"fitness {value:.4f}{'' if metrics else ' (diverged)'}; the best is {self.study.best_value:.4f}"

    def write(self) -> Path:
        """Writes all trials to evolve.csv and the best one to hyp.yaml. Returns the path of hyp.yaml."""
        table = io.StringIO()
        rows = [{"trial": t.number, "fitness": t.value, **t.user_attrs["metrics"], **t.params} for t in self.done]
        writer = csv.DictWriter(table, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        write_text(self._folder / "evolve.csv", table.getvalue())
        best = self.study.best_trial
        summary = f"The best of {len(rows)} trials, with a fitness of {best.value:.4f}."
        path = self._folder / "hyp.yaml"
        write_text(path, _hyp_text(self._values(best), f"{summary} Pass it as -hyp, with the same flags."))
        return path

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()


def evolve(
    data: PathLike, cfg: PathLike, weights: PathLike | None = None, *, trials: int = 30, **settings: Any
) -> Path:
    """Search for a detector's best hyperparameters, and return the hyp file that holds them.

        hyp = darknet.evolve("obj.data", "my.cfg", "my.weights", fit=True, epochs=10, trials=30)

    The files and the settings are a Trainer's.
    `trials` counts those of earlier calls with the same project and name too.
    """
    if trials < 1:
        raise DarknetError(f"trials must be at least 1, not {trials}")
    asked = Settings.of(data=data, cfg=cfg, weights=weights, **settings)
    folder = Path(asked.project or "runs/evolve", asked.name or "exp")
    own = replace(
        asked,
        task=asked.task if asked.task in TASKS else "detector",
        validate=True,
        clear=True,
        seed=asked.seed or 0,
        resume=False,
        backup=None,
        uses_backup=False,
    )
    require_writable(folder, "search's folder")
    with lock_run_folder(folder), closing(_Search(own, folder)) as search:
        while (count := len(search.done)) < trials:
            line = search.try_one()
            search.write()
            asked.say(f"Trial {count + 1} of {trials}: {line}")
        return search.write()
