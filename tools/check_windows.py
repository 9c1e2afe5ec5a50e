"""Runs the core of the test suite on Windows' own Python under Wine, from the wheel in dist/, and then races the C
kernels against the torch path there. It needs Debian's `wine` and `wine64`, and `micromamba`.

python -m tools.check_windows [PYTEST ARGUMENTS ...]
"""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import requires
from pathlib import Path

from tools.build_wheels import ROOT, wheel_of

HOME = Path(sys.prefix, "windows")
PYTHON_FOLDER, WORK = HOME / "python", HOME / "work"
SITE_PACKAGES = PYTHON_FOLDER / "Lib/site-packages"
PYTHON_VERSION = "3.11"
LEAST_SPEED_UP = 1.5
CORE_TESTS = [
    "tests/runtime",
    "tests/backends/test_engine.py",
    "tests/backends/test_training_kernels.py",
    "tests/export/test_engine_file.py",
    "tests/formats/test_inputs.py",
    "tests/infer/test_precisions.py",
    "tests/infer/test_video.py",
    "tests/train/test_resume.py",
    "tests/test_portability.py",
]
# Pip picks dependencies for the system that it runs on, so torch's and those for Windows alone are named here.
_OTHER_PACKAGES = ["colorama", "fsspec", "networkx", "setuptools", "sympy", "typing-extensions"]
_TEST_PACKAGES = ["hypothesis", "onnx", "onnxruntime", "pytest"]
_RANDOM_LIBRARY = """
unsigned char SystemFunction036(void *bytes, unsigned long count);
__declspec(dllexport) int ProcessPrng(void *bytes, unsigned long long count) { return SystemFunction036(bytes, count); }
"""
_WINE_VARIABLES = {
    "WINEPREFIX": str(HOME / "wine"),
    "WINEDEBUG": "-all",
    "WINEDLLOVERRIDES": "mscoree=;mshtml=;ucrtbase=n,b",  # Wine's own C runtime lacks functions that NumPy needs
    "WINEPATH": "Z:" + str(PYTHON_FOLDER / "Library/bin").replace("/", "\\"),
    "KMP_AFFINITY": "disabled",  # torch's OpenMP cannot read Wine's account of the cores
    "LC_ALL": "C.UTF-8",  # or Wine cannot store names that are not ASCII
}


def _pip_install(*arguments: str) -> None:
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--upgrade", "--only-binary=:all:"]
    command += ["--target", str(SITE_PACKAGES), "--platform", "win_amd64", "--python-version", PYTHON_VERSION]
    subprocess.run([*command, "--constraint", str(ROOT / "constraints.txt"), *arguments], check=True)


def _wine(*command: str | Path, echo: bool = False, **variables: str) -> str:
    """Its output goes through a pipe, since Python under Wine cannot write to every kind of file."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
    environment |= _WINE_VARIABLES | variables
    lines = []
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(["wine", *command], cwd=WORK, env=environment, **streams) as process:  # type: ignore[call-overload]
        for line in process.stdout:
            lines.append(line.decode(errors="replace"))
            print(lines[-1] if echo else "", end="", flush=True)
    if process.returncode:
        sys.exit(f"failed under Wine: {' '.join(map(str, command))}\n{'' if echo else ''.join(lines[-40:])}")
    return "".join(lines)


def _python(*arguments: str, echo: bool = False, **variables: str) -> str:
    return _wine(PYTHON_FOLDER / "python.exe", *arguments, echo=echo, **variables)


def _add_random_library() -> None:
    """Programs in Rust, such as safetensors, need a library of Windows 10 that Wine 8 lacks. This builds a stand-in."""
    source, zig = HOME / "random.c", HOME / "zig"
    source.write_text(_RANDOM_LIBRARY, encoding="utf-8")
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", "--target", zig, "ziglang"], check=True)
    library = PYTHON_FOLDER / "bcryptprimitives.dll"
    options = ["-target", "x86_64-windows-gnu", "-shared", "-s", "-O3", "-ladvapi32"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *options, source, "-o", library], cwd=zig, check=True)
    shutil.rmtree(zig)


def _set_up_once() -> None:
    if (finished := HOME / "finished").exists():
        return
    create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(PYTHON_FOLDER), "--platform", "win-64"]
    subprocess.run([*create, "--channel", "conda-forge", f"python={PYTHON_VERSION}"], check=True)
    ours = [line for line in requires("darknet-torch") or () if "extra ==" not in line and not line.startswith("torch")]
    _pip_install(*ours, *_OTHER_PACKAGES, *_TEST_PACKAGES)
    _pip_install("--no-deps", "torch")
    _add_random_library()
    _wine("wineboot", "--init")
    _wine("winecfg", "-v", "win10")
    finished.touch()


def _copy_tests() -> None:
    """Without the package, so that only the wheel's can be imported."""
    shutil.rmtree(WORK, ignore_errors=True)
    for name in ("cfg", "tests", "tools"):
        shutil.copytree(ROOT / name, WORK / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", WORK)


def _install_wheel() -> None:
    shutil.rmtree(SITE_PACKAGES / "darknet", ignore_errors=True)
    with zipfile.ZipFile(wheel_of("win_amd64")) as wheel:
        wheel.extractall(SITE_PACKAGES)


def _milliseconds(**variables: str) -> float:
    output = _python("-m", "darknet", "speed", "yolov4-tiny", "50", echo=False, **variables)
    return 1000 * float(re.findall(r"Speed: ([\d.]+) sec/eval", output)[0])


def _race() -> None:
    active = _python("-m", "darknet", "info", "yolov4-tiny").splitlines()[-1]
    if "Active path: C kernels" not in active:
        sys.exit(f"the kernels are not in use: {active}")
    kernels, torch_path = _milliseconds(), _milliseconds(DARKNET_KERNELS="torch")
    print(f"{active}\nyolov4-tiny takes {kernels:.1f} ms on them, and {torch_path:.1f} ms on the torch path")
    if torch_path < LEAST_SPEED_UP * kernels:
        sys.exit(f"the kernels should be at least {LEAST_SPEED_UP} times as fast")


if __name__ == "__main__":
    if missing := [program for program in ("wine", "micromamba") if not shutil.which(program)]:
        sys.exit(f"install {' and '.join(missing)} first")
    _copy_tests()
    _set_up_once()
    _install_wheel()
    _python("-m", "pytest", "-q", "-p", "no:cacheprovider", *(sys.argv[1:] or CORE_TESTS), echo=True)
    if not sys.argv[1:]:
        _race()
