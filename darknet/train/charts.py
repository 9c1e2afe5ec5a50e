"""A run's charts. Figures are made without pyplot, so no window system is touched and nothing global changes."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import warn
from darknet.formats.output_file import writing
from darknet.media.text import legible

_LABELS = {"lr": "learning rate"}
_PANELS_ACROSS = 4
_MAX_NAMED_CLASSES = 20  # classes in a legend
_MAX_ROWS = 100  # of a confusion matrix


@contextmanager
def _figure(target: Path | BinaryIO, width: float, height: float, names: Sequence[str] = ()) -> Iterator[Any]:
    """Yields a figure, and saves it to `target` afterwards. `names` are texts that its font must be able to show."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    style: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "font.family": legible("".join(names))[1]}
    with rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "constrained_layout")
        figure = Figure((width, height), dpi=100, layout="constrained")
        yield figure
        with writing(target) if isinstance(target, Path) else nullcontext(target) as file:
            figure.savefig(file, format=target.suffix[1:].lower() if isinstance(target, Path) else "png")


def can_draw() -> bool:
    """Whether matplotlib is installed. Warns if it is not."""
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        warn("charts are left out; they need: pip install matplotlib")
        return False
    return True


def draw_results(target: Path | BinaryIO, rows: Sequence[Mapping[str, float]], last_step: int) -> None:
    """Plots the loss with its parts, the validation metrics if there are any, and the learning rate."""
    if not can_draw():
        return
    columns = dict.fromkeys(["train/loss", *(name for row in rows for name in row), "lr"])
    groups = ([name for name in columns if name.startswith(start)] for start in ("train/", "metrics/", "lr"))
    panels = [names for names in groups if names]
    with _figure(target, 4.5 * len(panels), 4) as figure:
        for axes, names in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            for name in names:
                points = np.array([(row["step"], row[name]) for row in rows if name in row]).reshape(-1, 2)
                label = _LABELS.get(name, name.partition("/")[2].replace("_", " "))
                axes.plot(*points.T, marker="." if len(points) < 50 else "", label=label)
            axes.set(xlabel="step", xlim=(0, last_step))
            axes.grid(alpha=0.3)
            axes.legend()
        losses = [value for row in rows for name, value in row.items() if name.startswith("train/") and value > 0]
        if losses and 20 * min(losses) < max(losses):
            figure.axes[0].set_yscale("log")
            figure.axes[0].yaxis.set_major_formatter("{x:g}")
            figure.axes[0].yaxis.set_minor_formatter("")


def draw_precision_recall(
    path: Path, curves: NDArray[Any], ap: NDArray[Any], truths: NDArray[Any], names: Sequence[str]
) -> None:
    present = np.flatnonzero(truths)
    if not can_draw() or not len(present):
        return
    recall, named = np.linspace(0, 1, curves.shape[1]), len(present) <= _MAX_NAMED_CLASSES
    labels = [f"{legible(names[index])[0]} {ap[index]:.3f}" for index in present.tolist() if named]
    with _figure(path, 7.5, 5, labels) as figure:
        axes = figure.subplots()
        lines = [axes.plot(recall, curves[index], lw=1, color=None if named else "0.8")[0] for index in present]
        mean = axes.plot(recall, curves[present].mean(0), lw=3, color="black")
        axes.legend(lines[: len(labels)] + mean, [*labels, f"mean {ap[present].mean():.3f}"], loc=(1.02, 0))
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.01))


def draw_confusion(path: Path, pairs: Mapping[tuple[int, int], int], names: Sequence[str]) -> None:
    """Draws a confusion matrix. Of very many classes, only the most frequent are shown.

    `pairs` maps (true class, predicted class) to a count.
    """
    if not can_draw():
        return
    frequency = np.zeros(len(names), int)
    for pair, count in pairs.items():
        frequency[list(pair)] += count
    shown = np.sort(np.argsort(-frequency, kind="stable")[:_MAX_ROWS]).tolist()
    counts = np.array([[pairs.get((truth, predicted), 0) for predicted in shown] for truth in shown])
    side = 4 + len(shown) / 8
    labels = [legible(names[index][:30])[0] for index in shown]
    shares = counts / counts.sum(1, keepdims=True).clip(1)
    with _figure(path, side + 1, side, labels) as figure:
        axes = figure.subplots()
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the row")
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=8)
        axes.set_yticks(range(len(labels)), labels, fontsize=8)
        axes.set(xlabel="predicted", ylabel="true")
        if len(labels) <= _MAX_NAMED_CLASSES:
            for row, column in zip(*counts.nonzero(), strict=True):
                colour = "white" if shares[row, column] > 0.5 else "black"
                axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)


def draw_schedules(path: Path, curves: Mapping[str, tuple[Sequence[int], Sequence[float]]], log: bool) -> None:
    """Draws learning-rate schedules, one panel each, on a shared y axis. `curves` maps a title to (steps, rates)."""
    would_leave_one_alone = len(curves) % _PANELS_ACROSS == 1  # in the last row
    across = min(len(curves), _PANELS_ACROSS + 1 if would_leave_one_alone else _PANELS_ACROSS)
    down = -(-len(curves) // across)
    with _figure(path, max(3.2 * across, 6.4), 2.8 * down + 0.8, list(curves)) as figure:
        panels = figure.subplots(down, across, squeeze=False, sharey=True).ravel()
        for axes, (title, (steps, rates)) in zip(panels, curves.items(), strict=False):
            axes.plot(steps, rates)
            axes.set_title("\n".join(legible(line)[0] for line in title.splitlines()), fontsize="medium")
            axes.set(xlabel="step", xlim=(0, steps[-1]), yscale="log" if log else "linear")
            axes.locator_params("x", nbins=4)
            axes.grid(alpha=0.3)
        for axes in panels[len(curves) :]:
            axes.remove()
        for axes in panels[::across]:
            axes.set_ylabel("learning rate")
        if not log:
            panels[0].set_ylim(bottom=0)
