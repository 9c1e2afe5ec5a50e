"""Opens a run's folder: a new one, or the one to resume."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from darknet.common.errors import DarknetError, warn
from darknet.formats.output_file import require_writable
from darknet.formats.runs import weights_base
from darknet.train.checkpoint import load_checkpoint
from darknet.train.devices import own_device
from darknet.train.preparation import prepare_run
from darknet.train.resume import checkpoint_for_weights, find_run, merged, prepare_resumed_run, runs_sharing
from darknet.train.run import Run
from darknet.train.run_folder import (
    CHECKPOINT,
    DEFAULT_PROJECT,
    RunRecord,
    lock_run_folder,
    new_run_folder,
)
from darknet.train.settings import Settings
from darknet.train.tasks.detection import DetectionTask


def _backup_folders(run: Run) -> list[Path | None]:
    """The folders that the weights are written to. None stands for the run's own folder."""
    data, settings = run.task.data, run.settings
    if data and "backup" in data and settings.uses_backup:
        return [data.folder("backup", "")]
    return [None, Path(settings.backup)] if settings.backup else [None]


def _guard_own_weights(run: Run, backups: list[Path | None]) -> None:
    """Refuses to restart at step 0 from the cfg's own backup weights without -clear: that would overwrite them."""
    settings = run.settings
    if not settings.weights or settings.clear or not (run.restarts or settings.fit):
        return
    weights = Path(settings.weights)
    done = f"have reached max_batches={run.net.options.max_batches}"
    again = "or pass -clear to start at step 0 and replace the run's files"
    own = weights.name.startswith(f"{weights_base(run.net.path)}_")
    if own and any(folder and weights.parent.samefile(folder) for folder in backups):
        if settings.fit:
            raise DarknetError(f"-fit would start again from these weights; pass -resume to go on, {again}", weights)
        raise DarknetError(f"this run is finished: its weights {done}; raise max_batches to go on, {again}", weights)
    if run.restarts:
        settings.say(f"These weights {done}, so training is starting at step 0.")


def _last_weights(run: Run, backup: Path) -> Path:
    return backup / f"{weights_base(run.net.path)}_last.weights"


def _leave_to_other_run(backup: Path) -> None:
    warn("the weights here are another run's, so they stay; this run's go to its own folder", backup)


def _free_backups(run: Run, backups: list[Path | None], project: Path) -> list[Path | None]:
    """When -resume has found no checkpoint: the backup folders that are no other run's, or else the run's own folder.

    It refuses to start beside `_last` weights that belong to no known run, which may be all that is left of the run
    that the user meant.
    """
    free = list(backups)
    for backup in filter(None, backups):
        last, weights = _last_weights(run, backup), run.settings.weights
        if not last.exists() or (weights and run.net.iteration and last.samefile(weights)):
            continue
        if not any((own / CHECKPOINT).exists() for own in runs_sharing(backup, run.net.path, project)):
            fix = "pass them as WEIGHTS to go on from them, or leave -resume out to start anew"
            raise DarknetError(f"-resume found no {CHECKPOINT} for these weights in {project}; {fix}", last)
        _leave_to_other_run(backup)
        free.remove(backup)
    return free or [None]


def _kept_backups(record: RunRecord, folder: Path) -> list[str]:
    """A resumed run's folders for weights, without those that a later run has taken over."""
    kept = []
    for own in record.weights_folders:
        latest = runs_sharing(folder / own, record.cfg_name, folder.parent)[:1] if own != "." else []
        if all(map(folder.samefile, latest)):
            kept.append(own)
        else:
            _leave_to_other_run(folder / own)
    return kept or ["."]


def _project(settings: Settings, backups: list[Path | None]) -> Path:
    """The project folder. If the default one cannot be written, it moves into the backup folder."""
    project = Path(settings.project or DEFAULT_PROJECT)
    try:
        require_writable(project, "project folder")
    except DarknetError:
        if settings.project or backups[0] is None:
            raise
        return backups[0] / DEFAULT_PROJECT
    return project


def _start(settings: Settings, folder: Path | None, processes: int, stack: ExitStack) -> Run:
    run = prepare_run(settings, processes)
    own_device(run.settings.device)  # the cfg may name it
    backups = _backup_folders(run)
    for backup in filter(None, backups):
        require_writable(backup, "backup folder")
    _guard_own_weights(run, backups)
    project = _project(settings, backups) if folder is None else folder.parent
    if settings.resume:
        backups = _free_backups(run, backups, project)
    earlier = checkpoint_for_weights(Path(str(settings.weights)), run.net, project) if run.net.iteration else None
    if folder is None:
        folder = new_run_folder(project, settings.name or "exp", reuse_empty=bool(settings.resume))
        stack.enter_context(lock_run_folder(folder))
    run.folder, run.weights_folders = folder, [backup or folder for backup in backups]
    if earlier:
        settings.say(f"The optimiser's state and the history come from {earlier.path}")
        run.restore(earlier)
        run.progress.finished = run.progress.stopped_early = False
        run.progress.best, run.progress.best_metrics = None, {}  # the data or the folder may be another
    run.write_folder()
    if settings.show_imgs and isinstance(run.task, DetectionTask):
        run.task.show_pictures(run.net.iteration, Path("augmented"))
    run.settings = replace(run.settings, resume=False)
    return run


def _resume(settings: Settings, folder: Path, record: RunRecord) -> Run:
    run = prepare_resumed_run(folder, record, settings, load_checkpoint(folder / CHECKPOINT))
    stored_folders = record.weights_folders if run.progress.finished else _kept_backups(record, folder)
    run.weights_folders = [folder / own for own in stored_folders]
    if not run.progress.finished:
        for own in run.weights_folders:
            require_writable(own, "backup folder")
        run.write_folder()
        settings.say(f"Resuming {folder} from step {run.first_step} of {run.last_step}")
    return run


def open_run(settings: Settings, processes: int, stack: ExitStack) -> Run:
    """Starts a new run, or resumes one. Its folder stays locked until `stack` is closed."""
    if not settings.resume:
        return _start(settings, None, processes, stack)
    found = find_run(settings)
    if found is None:
        run = _start(settings, None, processes, stack)
        settings.say("There is no run of this data and cfg to resume, so a new one starts.")
        return run
    folder, record = found
    stack.enter_context(lock_run_folder(folder))
    if (folder / CHECKPOINT).exists():
        return _resume(settings, folder, record)
    if any(folder.glob("*.weights")):
        raise DarknetError(f"this run has no {CHECKPOINT}; train on from its _last.weights instead", folder)
    run = _start(merged(record, settings, folder), folder, processes, stack)
    settings.say(f"{folder} has no checkpoint, so it starts again.")
    return run
