"""A training's chart on -mjpeg_port."""

import io
import time

from darknet.media.sources import as_pixels
from darknet.serve.streams import MjpegStream
from darknet.train import charts
from darknet.train.history import read_rows
from darknet.train.tasks.base import Step
from darknet.train.trainer import Callback, Trainer

_SECONDS_BETWEEN = 5


class LiveChart(Callback):
    """results.png up to the latest step. It is drawn only while someone watches."""

    def __init__(self, stream: MjpegStream) -> None:
        self._stream, self._next_at = stream, 0.0

    def on_step(self, trainer: Trainer, step: Step) -> None:
        if not self._stream.is_watched():
            self._next_at = 0
        elif time.monotonic() >= self._next_at and charts.can_draw():
            rows = read_rows(trainer.folder, step.iteration - 1)
            rows.append({"step": step.iteration, "train/loss": step.average_loss, "lr": step.rate})
            png = io.BytesIO()
            charts.draw_results(png, rows, trainer.net.options.max_batches)
            self._stream.publish(as_pixels(png.getvalue()))
            self._next_at = time.monotonic() + _SECONDS_BETWEEN
