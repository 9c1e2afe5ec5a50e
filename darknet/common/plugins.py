"""Runs the Python files that -plugin names. Nothing else makes us run a user's code: no cfg, and no run folder."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path

from darknet.common.errors import DarknetError

active_plugins: list[Path] = []  # as the user named them


def _module_name(path: Path) -> str:
    """The file's stem, so that another plugin can import it; or a made-up name, if the stem would hide a module."""
    if path.stem.isidentifier() and path.stem != "__main__":
        spec = find_spec(path.stem)
        if spec is None or (spec.origin and Path(spec.origin).resolve() == path):
            return path.stem
    return f"darknet_plugin_{len(active_plugins)}"


def _line_in(path: Path, error: BaseException) -> int | None:
    """The line of this file at which the error arose, if any."""
    if isinstance(error, SyntaxError) and error.filename == str(path):
        return error.lineno
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    return lines[-1] if lines else None


def _run(given: Path) -> None:
    path = given.resolve()
    if not path.is_file() or path.suffix.lower() != ".py":
        raise DarknetError("-plugin takes a .py file that registers layers; check the path", given)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # for the modules beside it
    loader = SourceFileLoader(_module_name(path), str(path))
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        del sys.modules[loader.name]
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise DarknetError(
            f"this plugin fails with {type(error).__name__}: {cause}", given, _line_in(path, error)
        ) from None


@contextmanager
def plugins_loaded(paths: Sequence[Path]) -> Iterator[None]:
    """Runs each plugin once, and lists it in `active_plugins` until the block ends."""
    try:
        for path in dict.fromkeys(paths):
            _run(path)
            active_plugins.append(path)
        yield
    finally:
        active_plugins.clear()
