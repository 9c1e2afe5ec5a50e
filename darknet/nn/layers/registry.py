"""Section names and the layers that they build."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from darknet.common.dialect import AB, PJ
from darknet.common.errors import DarknetError, suggestion
from darknet.formats.cfg import Section
from darknet.formats.options import section_error
from darknet.nn.layers.base import Layer

L = TypeVar("L", bound=type[Layer])

UNSUPPORTED = {
    "iseg": f"instance segmentation, from the {PJ} dialect",
    "history": f"the frame buffer of video networks, from the {AB} dialect",
}


@dataclass(frozen=True)
class RegisteredLayer:
    names: tuple[str, ...]  # the name, then its aliases
    layer: type[Layer]
    only: str | None  # the one dialect that has this section


REGISTRY: dict[str, RegisteredLayer] = {}


def register_layer(name: str, *aliases: str, only: str | None = None, replace: bool = False) -> Callable[[L], L]:
    """A class decorator that makes `[name]` build this layer. Taking over a name needs `replace=True`.

        @darknet.register_layer("double")
        class Double(darknet.Layer):
            def forward(self, x):
                return 2 * x

    `aliases` are further names for it, and `only` names the one dialect that has it.
    """
    names = tuple(one.lower() for one in (name, *aliases))

    def register(layer: L) -> L:
        for one in names:
            old = REGISTRY[one].layer if one in REGISTRY else layer
            # The same class defined again, as in a notebook, is no clash.
            if not replace and (old.__module__, old.__qualname__) != (layer.__module__, layer.__qualname__):
                raise DarknetError(f"[{one}] is already built by {old.__name__}; pass replace=True to take it over")
        REGISTRY.update(dict.fromkeys(names, RegisteredLayer(names, layer, only)))
        return layer

    return register


def entry_for(section: Section) -> RegisteredLayer:
    if section.type in REGISTRY:
        return REGISTRY[section.type]
    if section.type in UNSUPPORTED:
        raise section_error(section, None, f"is not supported ({UNSUPPORTED[section.type]})")
    if section.type in ("net", "network"):
        raise section_error(section, None, "appears twice; a cfg describes one network")
    hint = suggestion(section.type, REGISTRY) or "."
    own = "A layer of your own needs darknet.register_layer, and on the command line -plugin FILE"
    raise section_error(section, None, f"is an unknown section{hint} {own}")
