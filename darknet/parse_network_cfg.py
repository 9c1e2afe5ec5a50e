"""parse_network_cfg(path, dialect=None) builds the `Network` of a cfg file, a stock name or edited sections.

    net = darknet.parse_network_cfg("my.cfg")
    net.load_weights("my.weights")

This module is callable, so that it and its function can share one name.
"""

import inspect
import sys
from pathlib import Path
from types import ModuleType

from darknet.backends.training.accelerator import CpuKernels
from darknet.common.dialect import DIALECTS
from darknet.common.errors import DarknetError, PathLike
from darknet.formats.cfg import SectionList, read_cfg
from darknet.nn.builder import build_network
from darknet.nn.network import Network
from darknet.runtime.threads import make_forks_safe

__all__ = ["parse_network_cfg"]


def parse_network_cfg(path: PathLike | SectionList, dialect: str | None = None) -> Network:
    """The network of a cfg file, a stock name or edited sections, with fresh weights and in training mode.

        net = darknet.parse_network_cfg("my.cfg")

    `dialect` is "alexeyab" or "pjreddie". Without it the cfg decides, and alexeyab is taken if both would do.
    """
    if dialect is not None and str(dialect).lower() not in DIALECTS and Path(str(dialect)).suffix:
        fix = f"write `net = darknet.parse_network_cfg(cfg)`, and then `net.load_weights({str(dialect)!r})`"
        raise DarknetError(f"the second argument is a dialect, not weights; {fix}. `Detector(cfg, weights)` takes both")
    net = build_network(path if isinstance(path, SectionList) else read_cfg(path), dialect)
    net.accelerator = CpuKernels()
    make_forks_safe()
    return net


class _CallableModule(ModuleType):
    __call__ = staticmethod(parse_network_cfg)
    __signature__ = inspect.signature(parse_network_cfg)

    def __repr__(self) -> str:
        return "<function darknet.parse_network_cfg(path, dialect=None)>"


sys.modules[__name__].__class__ = _CallableModule
