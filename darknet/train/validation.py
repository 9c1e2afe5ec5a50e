"""Scores the network now and then, keeps the best weights, and stops a run that no longer improves."""

import math

from darknet.common.errors import DarknetError, warn
from darknet.train.memory import ran_out
from darknet.train.run import Run
from darknet.train.saving import Saver
from darknet.train.snapshots import other_weights
from darknet.train.tasks.base import Score

_MIN_STEPS_BETWEEN = 100


class Validation:
    def __init__(self, run: Run, saver: Saver) -> None:
        self._run, self._saver = run, saver
        self._best_score: Score | None = None
        epochs, val_every = run.settings.map_epochs, run.net.options.val_every
        if val_every:
            self._every = math.ceil(epochs * run.steps_per_epoch) if epochs else val_every
        else:
            self._every = max(int((epochs or run.task.epochs_between_scores) * run.steps_per_epoch), _MIN_STEPS_BETWEEN)

    def is_due(self, step: int) -> bool:
        return step >= self._run.net.options.burn_in and step % self._every == 0

    def start(self) -> None:
        run = self._run
        self._score(trial=True)  # a fault in validation should show now, not after hours
        if run.first_step and run.progress.best is None and not run.settings.resume:
            self._recall_best()

    def announce_next(self) -> None:
        run = self._run
        due = math.ceil(max(run.net.iteration + 1, run.net.options.burn_in) / self._every) * self._every
        run.print_results(f" (next {run.task.score_name} calculation at {min(due, run.last_step)} iterations) ")

    def validate(self) -> dict[str, float]:
        run = self._run
        with other_weights(run.net, run.delivered_average):
            score = self._score()
        self._keep_if_best(score, run.net.iteration)
        self._check_early_stopping(run.net.iteration)
        return score.metrics

    def draw_best(self) -> None:
        run = self._run
        if run.progress.best_metrics and self._saver.files.delivered("best").exists():
            try:
                score = self._best_score or self._score_best_file()
                if score.draw:
                    score.draw(run.folder)
            except DarknetError as error:
                warn(f"{error}; the validation charts are left out")

    def _keep_if_best(self, score: Score, step: int) -> None:
        run, progress = self._run, self._run.progress
        improved = progress.best is None or score.value > progress.best
        if improved:
            progress.best_step = step
        # On a tie the later weights are kept, but patience runs on.
        is_best = improved or (score.value == progress.best and score.value != 0)
        if is_best:
            progress.best, progress.best_metrics = score.value, score.metrics
            self._best_score = score
        run.print_results(*score.lines, *run.task.best_lines(score, progress.best_metrics, is_best))
        if is_best:
            self._saver.save_weights("best", run.delivered_average)

    def _check_early_stopping(self, step: int) -> None:
        run, progress, patience = self._run, self._run.progress, self._run.net.options.patience
        if patience and step < run.last_step and step - progress.best_step >= patience * run.steps_per_epoch:
            cause = f"no better score since step {progress.best_step}, with patience={patience:g} epochs"
            run.settings.say(f"Stopping early: {cause}.")
            progress.stopped_early = True

    def _score(self, trial: bool = False) -> Score:
        net = self._run.net
        try:
            return self._run.task.score(net.eval(), trial)
        except (RuntimeError, MemoryError) as error:
            if not ran_out(error):
                raise
            raise DarknetError("memory ran out in validation; free some, and go on with -resume", net.path) from None
        finally:
            net.train()

    def _score_best_file(self) -> Score:
        with other_weights(self._run.net):
            self._run.net.load_weights(self._saver.files.delivered("best"))
            return self._score()

    def _recall_best(self) -> None:
        """A run that resumes from weights alone must beat the best file that it finds before it replaces it."""
        run, paths = self._run, self._saver.files.paths("best")
        found = next((path for path in paths if path.exists()), None)
        if found is None:
            return
        try:
            if not all(path.exists() for path in paths):
                with other_weights(run.net):
                    run.net.load_weights(found)
                    self._saver.files.save("best")
            self._best_score = score = self._score_best_file()
        except DarknetError as error:
            warn(f"{error}; so this run finds its best weights anew")  # the file is set aside, if it is the only copy
            return
        run.progress.best, run.progress.best_metrics = score.value, score.metrics
        run.progress.best_step = run.first_step
