"""Builds a source archive into dist/, and from it a wheel with the kernels for each platform. Each wheel suits every
supported Python. Every library in it is then checked for its format, its processor and its symbols.

python -m tools.build_wheels [PLATFORM ...]
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import lief

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"


@dataclass(frozen=True)
class Platform:
    binary_format: str
    processor: str
    variants: tuple[str, ...]
    system_libraries: str  # a pattern for those that the kernels may link to


_X86_VARIANTS = ("avx2", "avx512", "base")
_GLIBC = r"(lib(c|m|pthread)|ld-linux.*)\.so\.\d"
PLATFORMS = {
    "manylinux2014_x86_64": Platform("ELF", "X86_64", _X86_VARIANTS, _GLIBC),
    "manylinux2014_aarch64": Platform("ELF", "ARM64", ("base",), _GLIBC),
    "win_amd64": Platform("PE", "X86_64", _X86_VARIANTS, r"KERNEL32\.dll|api-ms-win-crt-.*"),
    "macosx_11_0_arm64": Platform("MACHO", "ARM64", ("base",), r"/usr/lib/libSystem\.B\.dylib|.*_kernels_base\.so"),
}


def _build(kind: str, source: Path, target: str = "") -> None:
    command = [sys.executable, "-m", "build", f"--{kind}", "--outdir", str(DIST), str(source)]
    result = subprocess.run(command, env=os.environ | {"DARKNET_TARGET": target}, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"the {kind} {target} failed to build:\n{result.stdout[-2000:]}{result.stderr[-4000:]}")


def _newest(pattern: str) -> Path:
    return max(DIST.glob(pattern), key=lambda path: path.stat().st_mtime)


def wheel_of(target: str) -> Path:
    return _newest(f"*-{target}.whl")


def _faults_of(path: Path, platform: Platform) -> list[str]:
    source = (ROOT / "darknet/runtime/kernels/library.c").read_text(encoding="utf-8")
    entry_points = set(re.findall(r"^EXPORT \w+ (\w+)", source, re.MULTILINE))
    lief.logging.disable()  # it complains of optional tables that a stripped library lacks
    parsed = lief.parse(path)
    if parsed is None or isinstance(parsed, lief.COFF.Binary):
        return ["it is no library"]
    library = parsed.abstract
    exported = {str(function.name).removeprefix("_") for function in library.exported_functions}
    faults = [f"it lacks {name}" for name in sorted(entry_points - exported)]
    faults += [
        f"it needs {name!s}" for name in library.libraries if not re.fullmatch(platform.system_libraries, str(name))
    ]
    kind = parsed.format.name, library.header.architecture.name
    if kind != (platform.binary_format, platform.processor):
        faults.append(f"it is {kind}")
    return faults


def check_wheel(wheel: Path, platform: Platform) -> None:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(wheel) as archive:
        libraries = sorted(name for name in archive.namelist() if "/_kernels_" in name)
        if tuple(Path(name).stem.removeprefix("_kernels_") for name in libraries) != platform.variants:
            sys.exit(f"{wheel.name} should have the kernels {platform.variants}, but has {libraries}")
        for name in libraries:
            if faults := _faults_of(Path(archive.extract(name, folder)), platform):
                sys.exit(f"{wheel.name}: {name}: {'; '.join(faults)}")
    print(
        f"{wheel.name}: {platform.binary_format} for {platform.processor}, with {', '.join(platform.variants)}",
        flush=True,
    )


def build_wheels(targets: list[str]) -> None:
    _build("sdist", ROOT)
    for target in targets:
        with tempfile.TemporaryDirectory() as folder, tarfile.open(_newest("*.tar.gz")) as archive:
            archive.extractall(folder, filter="data")
            _build("wheel", next(Path(folder).iterdir()), target)
        check_wheel(wheel_of(target), PLATFORMS[target])


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PLATFORMS):
        sys.exit(f"unknown: {', '.join(unknown)}; use {', '.join(PLATFORMS)}")
    build_wheels(sys.argv[1:] or list(PLATFORMS))
