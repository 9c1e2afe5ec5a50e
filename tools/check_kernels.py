"""Tests the kernels in builds that the test suite does not make.

python -m tools.check_kernels asan   the kernels' tests under AddressSanitizer, AVX-512's tile shapes included
python -m tools.check_kernels neon   networks and INT8 on the aarch64 wheel in dist/, under qemu

The latter needs Debian's gcc-aarch64-linux-gnu and qemu-user.
"""

import ctypes
import os
import random
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

import darknet
from darknet.graph.values import Floats
from darknet.runtime.library import KernelCall, built_variants
from darknet.runtime.program import Program
from tools.build_wheels import wheel_of
from tools.random_graphs import random_int8_conv_graph
from tools.random_networks import random_cfg

ROOT = Path(__file__).resolve().parents[1]
FLAGS = ["-std=gnu11", "-ffp-contract=fast", "-pthread", "-Wno-psabi"]
HEADER_WORDS = 16
PROCESSORS = ("cortex-a53", "cortex-a76")  # without the dot product, and with it


def asan(folder: Path) -> int:
    for name in ("darknet", "cfg", "weights", "tests", "tools"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("*.so", "conformance", "__pycache__"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    cpu = folder / "darknet/runtime"
    variants = {"base": ["-DAVX512_SHAPES"], "avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512bw", "-mfma"]}
    build = ["gcc", "-O1", "-g1", "-fsanitize=address", "-shared", "-fPIC", *FLAGS, str(cpu / "kernels/library.c")]
    compilers = [subprocess.Popen([*build, *own, "-o", cpu / f"_kernels_{name}.so"]) for name, own in variants.items()]
    if failure := max(abs(compiler.wait()) for compiler in compilers):
        return failure
    libraries = [subprocess.check_output(["gcc", f"-print-file-name=lib{n}.so"], text=True) for n in ("asan", "stdc++")]
    environment = os.environ | {"LD_PRELOAD": " ".join(map(str.strip, libraries)), "ASAN_OPTIONS": "detect_leaks=0"}
    environment["DARKNET_TESTS"] = "all"
    environment["PYTHONPATH"] = str(folder)  # for the processes that the tests start
    tests = ["tests/backends", "tests/runtime", "tests/graph", "tests/infer/test_detector.py"]
    return subprocess.run([sys.executable, "-m", "pytest", "-qs", *tests], cwd=folder, env=environment).returncode


def _replayed(command: list[str]) -> Any:
    """A stand-in for Program.run_calls. The x86 base build has NEON's four lanes, so its packed weights fit."""

    def run_calls(program: Program, start: int, stop: int, buffers: list[Floats], workspace: Any) -> None:
        calls = (KernelCall * (stop - start))(*map(KernelCall.from_buffer_copy, program.calls[start:stop]))
        arrays = [*(b.ravel() for b in buffers), workspace.scratch, *program.constants]
        offsets = np.cumsum([8 * HEADER_WORDS, *(-(-array.nbytes // 64) * 64 for array in arrays)]).tolist()
        moved = {array.ctypes.data: offset for array, offset in zip(arrays, offsets, strict=False)}
        for call in calls:
            call.weights, call.scale, call.bias = (moved.get(p) for p in (call.weights, call.scale, call.bias))
        block = np.zeros(offsets[-1] + (ctypes.sizeof(calls) // 64 + 1) * 64, np.uint8)
        sizes = [len(block), offsets[-1], len(calls), offsets[len(buffers)], program.scratch_floats, program.threads]
        header = np.array(sizes + offsets[: len(buffers)], np.int64)
        for offset, data in zip([0, *offsets], [header, *arrays, np.frombuffer(bytes(calls), np.uint8)], strict=True):
            block[offset : offset + data.nbytes] = data.view(np.uint8)
        result = subprocess.run(command, input=block.tobytes(), capture_output=True, check=True).stdout
        for array, offset in zip(arrays[: len(buffers)], offsets, strict=False):
            array[:] = np.frombuffer(result, np.float32, len(array), offset)

    return run_calls


def neon(folder: Path, count: int = 150) -> int:
    with zipfile.ZipFile(wheel_of("manylinux2014_aarch64")) as wheel:
        library = wheel.extract("darknet/runtime/_kernels_base.so", folder)
    program = str(folder / "replay")
    subprocess.run(["aarch64-linux-gnu-gcc", *FLAGS, ROOT / "tools/replay.c", library, "-o", program], check=True)
    os.environ |= {
        "QEMU_LD_PREFIX": "/usr/aarch64-linux-gnu",
        "QEMU_SET_ENV": f"LD_LIBRARY_PATH={Path(library).parent}",
    }
    os.environ["DARKNET_KERNELS"] = "base"
    native, failed = Program.run_calls, 0
    for seed in range(count):
        graph = random_int8_conv_graph(random.Random(seed))
        values = np.random.default_rng(seed).normal(size=(2, *graph.input.shape)).astype(np.float32)
        results = []
        for run_calls in (native, *(_replayed(["qemu-aarch64", "-cpu", cpu, program]) for cpu in PROCESSORS)):
            Program.run_calls = run_calls  # type: ignore[method-assign]
            results += Program(graph, 2, 2, built_variants()["base"], {})(values)
        failed += any(np.linalg.norm(y - results[0]) > 1e-3 * np.linalg.norm(y) for y in results)
    for seed in range(count):
        torch.manual_seed(seed)
        (folder / "net.cfg").write_text("\n".join(random_cfg(random.Random(seed)).split()))
        net = darknet.parse_network_cfg(folder / "net.cfg").eval().requires_grad_(False)
        x = torch.randn(2, *net.input_shape.dims)
        failed += not (darknet.Engine(net)(x) - net(x)).abs().max() <= 1e-4 * net(x).abs().max()
    print(f"{2 * count - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit({"asan": asan, "neon": neon}[sys.argv[1]](Path(scratch)))
