"""`detector demo`: starts the sources, shows their windows, and ends them in good order."""

import os
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

import cv2

from darknet.common.errors import DarknetError
from darknet.common.signals import stop_requests
from darknet.common.terminal import shown_name
from darknet.infer.prefetch import SharedNetwork
from darknet.media.pictures import Pixels
from darknet.video.outputs import DemoTargets
from darknet.video.source import Demo, DemoSource

Threads = dict[DemoSource, threading.Thread]
_ESCAPE = 27


def has_display() -> bool:
    """Whether a window can be opened. That is tried in another process, since OpenCV aborts if it cannot."""
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return False
    trial = [sys.executable, "-c", "import cv2; cv2.namedWindow('x')"]
    try:
        return subprocess.run(trial, capture_output=True, timeout=30).returncode == 0
    except subprocess.TimeoutExpired:  # as with a forwarded display that is gone
        return False


def _show(title: str, pixels: Pixels) -> bool:
    """Shows the frame. Returns False once the user has pressed Esc or q, or closed the window."""
    cv2.imshow(title, pixels)
    try:
        if cv2.waitKey(1) & 0xFF in (_ESCAPE, ord("q")):
            return False
        return cv2.getWindowProperty(title, cv2.WND_PROP_VISIBLE) != 0
    except cv2.error:  # as some window systems answer for one that is gone
        return False


def _show_and_continue(demo: Demo, sources: Sequence[DemoSource]) -> bool:
    """Shows the latest frames. False once the user has closed a window, or the time is up."""
    for source in sources:
        title = f"Demo {source.number}" if len(sources) > 1 else "Demo"
        if source.to_show and not _show(title, source.to_show.pop()):
            return False
    starts = [source.first_frame_at for source in sources if source.first_frame_at]
    if starts and 0 < demo.time_limit < time.perf_counter() - min(starts):
        demo.time_is_up.set()
    return not demo.time_is_up.is_set()


def _watch(demo: Demo, threads: Threads, stop: threading.Event) -> None:
    """Waits until all sources have ended. If one of several fails, that is reported at once and the others go on."""
    running = dict(threads)
    while running and not stop.is_set() and _show_and_continue(demo, list(threads)):
        next(iter(running.values())).join(0.005 if demo.shows_window else 0.05)
        for source in [source for source, thread in running.items() if not thread.is_alive()]:
            del running[source]
            if isinstance(source.error, DarknetError) and len(threads) > 1:
                print(f"error: source {source.number}: {source.error}", file=sys.stderr)
            elif source.error:
                return


def _stop_sources(threads: Threads) -> None:
    """Stops the sources, and prints their summaries.

    One that is still connecting has written nothing, so it is not waited for.
    """
    for source in threads:
        source.stop()
    for source, thread in threads.items():
        if source.video:
            thread.join()
        source.print_summary()


def _run_sources(demo: Demo, sources: list[DemoSource]) -> None:
    threads = {source: threading.Thread(target=source.run, daemon=True) for source in sources}
    with stop_requests() as stop, ExitStack() as stack:
        stack.callback(_stop_sources, threads)
        for thread in threads.values():
            thread.start()
        _watch(demo, threads, stop)
    if stop.is_set():
        raise KeyboardInterrupt
    errors = [source.error for source in sources if source.error]
    for error in errors:
        if len(sources) == 1 or not isinstance(error, DarknetError):
            raise error
    if errors:
        failed = ", ".join(str(source.number) for source in sources if source.error)
        raise DarknetError(f"these of the {len(sources)} sources failed: {failed}; the last with: {errors[-1]}")


def run_demo(demo: Demo, sources: Sequence[str | int], targets: Sequence[DemoTargets]) -> None:
    """Runs every source to its end, each into its own targets."""
    with ExitStack() as stack:
        network = stack.enter_context(closing(SharedNetwork(demo.detector.pipeline))) if len(sources) > 1 else None
        runs = []
        for number, (source, own) in enumerate(zip(sources, targets, strict=True), 1):
            runs.append(DemoSource(demo, number, source, own, network))
            if network:
                places = f", into {', '.join(map(str, own.files))}" if own.files else ""
                print(f"Source {number} is {shown_name(str(source))}{places}", file=sys.stderr)
        _run_sources(demo, runs)
