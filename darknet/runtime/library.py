"""Loads the C kernels, and reads the layout of their calls from kernels/call.h."""

import ctypes
import os
import re
from ctypes import c_float, c_int32, c_int64, c_uint, c_uint64, c_void_p
from enum import IntEnum
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from darknet.common.errors import DarknetError, warn
from darknet.graph.values import Floats, Indices
from darknet.runtime.threads import thread_count, torch_thread_pool

VARIANTS = ("base", "avx2", "avx512")
_SUFFIX = ".dll" if os.name == "nt" else ".so"
_FAILURE_LOG = Path(__file__).with_name("_kernels_failure.log")  # setup.py writes it
LINE = 16  # floats in a cache line
SLACK = 32  # floats that a kernel may read past the end of a buffer

_HEADER = re.sub(r"(?s)/\*.*?\*/", "", (Path(__file__).parent / "kernels" / "call.h").read_text("utf-8"))


def _enum(name: str) -> Any:
    members, value = {}, -1
    for member, stated in re.findall(r"(\w+)(?: = (\d+))?", _HEADER.partition(f"enum {name} {{")[2].partition("}")[0]):
        members[member] = value = int(stated) if stated else value + 1
    return IntEnum(name, members)


def _fields(struct: str, **further_types: Any) -> list[tuple[str, Any]]:
    types, fields = {"i64": c_int64, "int32_t": c_int32, "float": c_float} | further_types, list[tuple[str, Any]]()
    for declaration in _HEADER.partition(f"}} {struct};")[0].rpartition("{")[2].split(";")[:-1]:
        pointers, words = re.findall(r"\*(\w+)", declaration), re.findall(r"\w+", declaration)
        fields += [(name, c_void_p if pointers else types[words[0]]) for name in pointers or words[1:]]
    return fields


class View(ctypes.Structure):
    _fields_ = _fields("View")


class KernelCall(ctypes.Structure):
    _fields_ = _fields("KernelCall", View=View)


Kind, Dtype, Arithmetic, Limit, Tile = map(_enum, ("Kind", "Dtype", "Arithmetic", "Limit", "Tile"))
ACTIVATION_CODES = {member.name.lower(): member.value for member in _enum("Activation")}
ACTIVATION_CODES["revleaky"] = ACTIVATION_CODES["leaky"]
NO_VIEW = View(base=-1)


def with_slack(floats: int) -> int:
    """The floats that such a buffer takes among others, in whole cache lines."""
    return (floats + SLACK + LINE - 1) // LINE * LINE


def address_of(array: NDArray[Any]) -> int:
    """Several times as quick as `array.ctypes.data`, for a dense array that may be written."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):
        return array.ctypes.data


def new_floats(count: int) -> NDArray[np.float32]:
    """Allocates floats that start on a cache line, with slack behind them. NumPy asks for huge pages where they pay."""
    memory = np.empty(count + SLACK + LINE, np.float32)
    skip = -address_of(memory) // 4 % LINE
    return memory[skip : skip + count + SLACK]


class Kernels:
    """One build of the library. Its calls release the GIL."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self.narrow = self  # the build for convolutions whose filters would leave these vectors half empty
        try:
            self._library = ctypes.CDLL(str(path))
        except OSError as error:  # as in a checkout that a container and its host share
            raise DarknetError(f"these kernels do not load here ({error}); install the package again", path) from None
        signatures = {
            "lanes": (c_int64, []),
            "rows": (c_int64, []),
            "level": (c_int64, []),
            "int16_level": (c_int64, []),
            "int8_level": (c_int64, []),
            "has_float16": (c_int64, []),
            "request_amx": (c_int64, []),
            "call_size": (c_int64, []),
            "fills_vectors": (c_int64, [c_void_p]),
            "prepare": (c_int64, [c_void_p]),
            "packed_floats": (c_int64, [c_void_p]),
            "run": (c_int64, [c_void_p, c_int64, c_void_p, c_void_p, c_int64, c_int64, c_void_p]),
            "parallel": (None, [c_void_p, c_void_p, c_uint, c_uint]),
            "nms": (c_int64, [c_void_p, c_void_p, c_void_p, c_int64, c_float, c_float, c_void_p]),
            "hash_memory": (c_uint64, [c_void_p, c_int64]),
        }
        complete = all(hasattr(self._library, f"dk_{function}") for function in signatures)
        if not complete or self._library.dk_call_size() != ctypes.sizeof(KernelCall):
            raise DarknetError("these kernels were built from another version; install the package again", path)
        for function, (result, arguments) in signatures.items():
            entry = getattr(self._library, f"dk_{function}")
            entry.restype, entry.argtypes = result, arguments
        self.lanes, self.rows = self._library.dk_lanes(), self._library.dk_rows()
        self.level = self._library.dk_level()
        self.has_vnni = self._library.dk_int16_level() == 2
        # What half precision multiplies with, unless float32 is as fast here.
        self.int16_arithmetic = (None, "int16", "int16 by VNNI")[self._library.dk_int16_level()]
        self.has_float16 = bool(self._library.dk_has_float16())
        self.has_dot_product = self._library.dk_int8_level() == 2
        by_dot_product = "int8 by VNNI" if self.has_vnni else "int8 by NEON's dot product"
        self.int8_arithmetic = (None, "int8", by_dot_product)[self._library.dk_int8_level()]
        self.thread_pool = ctypes.cast(self._library.dk_parallel, c_void_p).value  # the entry to its own threads

    @cached_property
    def has_amx(self) -> bool:
        """Whether AMX can be used. Asking enlarges the process's signal frames, so only half precision and INT8 ask."""
        return bool(self._library.dk_request_amx())

    @property
    def half_arithmetic(self) -> str:
        """What half precision multiplies with, in words."""
        return "bfloat16 by AMX" if self.has_amx else self.int16_arithmetic or "float32"

    def prepare(self, call: KernelCall) -> int:
        """Count the call's tasks. Returns the scratch floats that it needs per thread."""
        return with_slack(self._library.dk_prepare(ctypes.byref(call)))

    def fills_vectors(self, call: KernelCall) -> bool:
        """Whether this build has a kernel for the convolution that fills its vectors even with few filters."""
        return bool(self._library.dk_fills_vectors(ctypes.byref(call)))

    def packed_floats(self, call: KernelCall) -> int:
        return self._library.dk_packed_floats(ctypes.byref(call))

    def run(self, calls: int, count: int, bases: list[int], scratch: int, scratch_floats: int, threads: int) -> None:
        """Run `count` calls from the address `calls`."""
        pointers = (c_void_p * len(bases))(*bases)
        parallel = torch_thread_pool() or self.thread_pool
        if self._library.dk_run(calls, count, pointers, scratch, scratch_floats, threads, parallel):
            raise MemoryError

    def run_alone(self, call: KernelCall, x: int, y: int) -> None:
        """Run a call from buffer 0 at address x to buffer 1 at y."""
        floats, threads = self.prepare(call), thread_count()
        scratch = new_floats(threads * floats)
        self.run(ctypes.addressof(call), 1, [x, y], address_of(scratch), floats, threads)

    def nms(self, boxes: Floats, scores: Floats, classes: Indices, thresh: float, beta: float) -> Indices:
        """The indices of the boxes that stay, best first. A `beta` of -1 means plain IoU."""
        kept = np.empty(len(boxes), np.int64)
        given = (
            np.asarray(*pair).tobytes() for pair in ((boxes, np.float32), (scores, np.float32), (classes, np.int64))
        )
        if (count := self._library.dk_nms(*given, len(kept), thresh, beta, address_of(kept))) < 0:
            raise MemoryError
        return kept[:count]

    def hash_memory(self, spans: NDArray[np.int64]) -> int:
        """A hash of the bytes in (n, 2) rows of address and count."""
        return self._library.dk_hash_memory(spans.ctypes.data, len(spans))


@cache
def built_variants() -> dict[str, Kernels]:
    """The builds that are installed and that this processor runs, slowest first."""
    if _FAILURE_LOG.exists():
        fix = "mend the compiler's error in this file, and install the package again"
        warn(f"the fast CPU kernels failed to build, so a slower path runs; {fix}", _FAILURE_LOG)
    found: dict[str, Kernels] = {}
    for level, name in enumerate(VARIANTS):
        path = Path(__file__).with_name(f"_kernels_{name}{_SUFFIX}")
        if path.exists() and (level == 0 or ("base" in found and found["base"].level >= level)):
            found[name] = Kernels(name, path)
    if "avx512" in found and "avx2" in found:
        found["avx512"].narrow = found["avx2"]
    for kernels in found.values():  # one pool serves all builds
        kernels.thread_pool = found["base"].thread_pool
    return found


def active_kernels() -> Kernels | None:
    """The fastest build, or the one that DARKNET_KERNELS names. None means that the torch path runs."""
    variants, wanted = built_variants(), os.environ.get("DARKNET_KERNELS")
    if not wanted:
        return next(reversed(variants.values()), None)
    if wanted != "torch" and wanted not in variants:
        usable = ", ".join([*variants, "torch"])
        raise DarknetError(f"DARKNET_KERNELS={wanted} is not available here; use one of {usable}")
    return variants.get(wanted)
