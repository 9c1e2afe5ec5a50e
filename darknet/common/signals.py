"""Ctrl-C, SIGTERM and a closed terminal, for work that must end in good order."""

import os
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_HANGUP = getattr(signal, "SIGHUP", None)  # Windows has none
_BREAK = getattr(signal, "SIGBREAK", None)  # Ctrl-Break, which only Windows has
STOP_SIGNALS = tuple(filter(None, (signal.SIGINT, signal.SIGTERM, _HANGUP, _BREAK)))


def _silence_output() -> None:
    """Sends stdout and stderr to the null device, unless they are files.

    The terminal is gone, and with it whatever read our pipes. Printing there would fail before the work is saved.
    """
    for descriptor in (1, 2):
        with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                os.dup2(nowhere.fileno(), descriptor)


@contextmanager
def stop_requests(at_once: bool = False, twice: bool = False) -> Iterator[threading.Event]:
    """Yields an event that a stop signal sets.

    The first signal also raises KeyboardInterrupt if `at_once`, and later ones do if `twice`.
    """
    asked = threading.Event()

    def ask(number: int, _: object) -> None:
        # A closing terminal sends its signal twice: once itself, and once through the shell.
        raises = (twice and number != _HANGUP) if asked.is_set() else at_once
        asked.set()
        if number == _HANGUP:
            _silence_output()
        if raises:
            raise KeyboardInterrupt

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    under_nohup = _HANGUP is not None and signal.getsignal(_HANGUP) == signal.SIG_IGN
    before = {number: signal.signal(number, ask) for number in numbers if not (under_nohup and number == _HANGUP)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
