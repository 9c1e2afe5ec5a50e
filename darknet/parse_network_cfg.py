"""Builds a network from a cfg. The module is callable, so that it and its function can share one name."""

import sys
from types import ModuleType
from typing import Any

from darknet.backends.training.accelerator import CpuKernels
from darknet.common.errors import PathLike
from darknet.formats.cfg import SectionList, read_cfg
from darknet.nn.builder import build_network
from darknet.nn.network import Network
from darknet.runtime.threads import make_forks_safe


def parse_network_cfg(path: PathLike | SectionList, dialect: str | None = None) -> Network:
    """The network of a cfg file, a stock name or edited sections, with fresh weights and in training mode.

    `dialect` is "alexeyab" or "pjreddie". Without it the cfg decides, and alexeyab is taken if both would do.
    """
    net = build_network(path if isinstance(path, SectionList) else read_cfg(path), dialect)
    net.accelerator = CpuKernels()
    make_forks_safe()
    return net


class _CallableModule(ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> Network:
        return parse_network_cfg(*args, **kwargs)


sys.modules[__name__].__class__ = _CallableModule
