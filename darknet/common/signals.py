"""Ctrl-C and SIGTERM, for work that must end in good order."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def stop_requests(at_once: bool = False, twice: bool = False) -> Iterator[threading.Event]:
    """A signal sets the event. The first also raises KeyboardInterrupt if `at_once`, and later ones do if `twice`."""
    asked = threading.Event()

    def ask(*_: object) -> None:
        raises = twice if asked.is_set() else at_once
        asked.set()
        if raises:
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
