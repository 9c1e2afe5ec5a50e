"""`detector demo`: starts the sources, shows their windows, and ends them in good order."""

import sys
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

from darknet.cli import window
from darknet.cli.arguments import Args
from darknet.cli.demo_source import Demo, DemoSource
from darknet.cli.demo_targets import checked_targets
from darknet.cli.detection_output import wanted_classes
from darknet.cli.files import Files
from darknet.cli.load_model import open_detector
from darknet.cli.ports import open_json_stream, open_mjpeg_stream
from darknet.cli.targets import input_files
from darknet.common.errors import DarknetError
from darknet.common.signals import stop_requests
from darknet.common.terminal import shown_name
from darknet.formats.data_sets import open_data
from darknet.formats.output_file import require_writable
from darknet.infer.shared_network import SharedNetwork

Threads = dict[DemoSource, threading.Thread]


def _shows_window(args: Args) -> bool:
    if args.dont_show or args.benchmark:
        return False
    if not (has_display := window.has_display()):
        print("There is no display, so no window is shown.", file=sys.stderr)
    return has_display


def _show_and_continue(demo: Demo, sources: Sequence[DemoSource]) -> bool:
    """Shows the latest frames. False once the user has closed a window, or the time is up."""
    for source in sources:
        title = f"Demo {source.number}" if len(sources) > 1 else "Demo"
        if source.to_show and not window.show(title, source.to_show.pop()):
            return False
    starts = [source.first_frame_at for source in sources if source.first_frame_at]
    if starts and 0 < demo.args.time_limit_sec < time.perf_counter() - min(starts):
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


def run_demo(args: Args, files: Files, sources: Sequence[str | int]) -> None:
    """Checks the output paths, loads the detector, and runs every source to its end."""
    data = open_data(files["data"]) if files.get("data") else None
    targets = checked_targets(args, input_files(args, files, data), sources)
    if args.save_crops:
        require_writable(args.save_dir, "folder")
    with ExitStack() as stack:
        json_stream, mjpeg_stream = open_json_stream(args, stack), open_mjpeg_stream(args, stack)
        detector = open_detector(args, files, data)
        network = stack.enter_context(closing(SharedNetwork(detector.pipeline))) if len(sources) > 1 else None
        classes = wanted_classes(args.classes, detector.names)
        demo = Demo(args, detector, classes, network, json_stream, mjpeg_stream, _shows_window(args))
        runs = []
        for number, (source, own) in enumerate(zip(sources, targets, strict=True), 1):
            runs.append(DemoSource(demo, number, source, own))
            if network:
                places = f", into {', '.join(map(str, own.files))}" if own.files else ""
                print(f"Source {number} is {shown_name(str(source))}{places}", file=sys.stderr)
        _run_sources(demo, runs)
