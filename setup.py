"""Builds the CPU kernels: plain C libraries that ctypes opens, one per instruction set, all from the same source.

The machine's own gcc or clang builds them. Where there is none, pip fetches `ziglang`, which is clang as a wheel. If
the build fails, the install still succeeds; the package then keeps the compiler's words, and warns as it runs.
DARKNET_TARGET, one of the keys of TARGETS, cross-compiles.
"""

import os
import platform
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from setuptools import Extension, find_packages, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

# A wheel's platform tag, and Zig's name for that platform.
TARGETS = {
    "manylinux2014_x86_64": "x86_64-linux-gnu.2.17",
    "manylinux2014_aarch64": "aarch64-linux-gnu.2.17",
    "win_amd64": "x86_64-windows-gnu",
    "macosx_11_0_arm64": "aarch64-macos.11.0",
}
TARGET = os.environ.get("DARKNET_TARGET", "")
if TARGET and TARGET not in TARGETS:
    sys.exit(f"DARKNET_TARGET={TARGET} is unknown; use one of {', '.join(TARGETS)}")
MACHINE = TARGET or platform.machine().lower()
IS_X86 = MACHINE.endswith(("x86_64", "amd64"))
IS_WINDOWS = TARGET.startswith("win") if TARGET else os.name == "nt"
HAS_ZIG_WHEEL = sys.platform in ("linux", "win32", "darwin") and (IS_X86 or MACHINE.endswith(("aarch64", "arm64")))

SOURCES = Path("darknet/runtime/kernels")
FLAGS = ["-shared", "-fPIC", "-O3", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fvisibility=hidden"]
LIBRARIES = [] if IS_WINDOWS else ["-pthread", "-lm"]
VARIANTS = {"base": []}
if IS_X86:
    VARIANTS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512bw", "-mfma"]}
FAILURE_LOG = "_kernels_failure.log"


def compile_library(compiler: list[str], source: Path, library: Path, flags: list[str]) -> str:
    """Returns what went wrong, or nothing."""
    command = [*compiler, *FLAGS, *flags, str(source), "-o", str(library), *LIBRARIES]
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        return f"{shlex.join(command)}\n{error}\n"
    return f"{shlex.join(command)}\n{result.stderr}\n" if result.returncode else ""


@cache
def own_compiler() -> list[str] | None:
    """The machine's, if it suits. On Windows none does: Microsoft's lacks vector types, and gcc misaligns them."""
    if TARGET or IS_WINDOWS:
        return None
    compiler = shlex.split(os.environ.get("CC") or "cc")
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "trial.c")
        source.write_text(f'#include "{SOURCES.absolute() / "int8.h"}"\n', encoding="utf-8")
        failure = compile_library(compiler, source, source.with_suffix(".so"), list(VARIANTS.values())[-1])
    return None if failure else compiler


def zig_compiler() -> list[str]:
    """Zig would build for the very processor that it runs on, unless it is told otherwise."""
    target = ["-target", TARGETS[TARGET]] if TARGET else []
    return [sys.executable, "-m", "ziglang", "cc", *target, "-mcpu=baseline", "-s"]


class BuildKernels(build_ext):
    def get_ext_filename(self, fullname: str) -> str:
        return str(Path(*fullname.split("."))) + (".dll" if IS_WINDOWS else ".so")

    def run(self) -> None:
        self.inplace = self.inplace or self.editable_mode
        with ThreadPoolExecutor() as pool:
            failures = "".join(pool.map(self._build, self.extensions))
        log = self._path_of(self.extensions[0]).with_name(FAILURE_LOG)
        log.unlink(missing_ok=True)
        if failures and TARGET:
            sys.exit(failures)
        if failures:
            log.write_text(failures, encoding="utf-8")
            print(f"warning: the CPU kernels were not built, so the slower torch path will run\n{failures}")

    def _path_of(self, extension: Extension) -> Path:
        return Path(self.get_ext_fullpath(extension.name))

    def _build(self, extension: Extension) -> str:
        path = self._path_of(extension)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # for the linker's other files
            built, compiler = Path(folder, path.name), own_compiler() or zig_compiler()
            failure = compile_library(compiler, Path(extension.sources[0]), built, extension.extra_compile_args)
            if not failure:
                built.replace(path)
        return failure


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", TARGET or super().get_tag()[2]


setup(
    packages=[*find_packages(include=["darknet*"]), "darknet._cfg", "darknet._weights"],
    package_dir={"darknet._cfg": "cfg", "darknet._weights": "weights"},
    package_data={
        "darknet": ["py.typed"],
        "darknet.metrics": ["templates/*.html"],
        "darknet.runtime": ["kernels/call.h"],
        "darknet.serve": ["*.html"],
        "darknet._cfg": ["*.cfg", "*.names"],
        "darknet._weights": ["*.json"],
    },
    include_package_data=False,
    py_modules=["darknet_cli"],
    setup_requires=["ziglang>=0.15"] if HAS_ZIG_WHEEL and not own_compiler() else [],
    cmdclass={"build_ext": BuildKernels, "bdist_wheel": WheelForAnyPython},
    ext_modules=[
        Extension(
            f"darknet.runtime._kernels_{name}",
            sources=[str(SOURCES / "library.c")],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=flags,
            optional=True,
        )
        for name, flags in VARIANTS.items()
    ],
)
