"""Builds the CPU kernels. They are optional: without a compiler the install succeeds and the torch path runs."""

import platform
from pathlib import Path

from setuptools import Extension, find_packages, setup

SOURCES = Path("darknet/runtime/kernels")
VARIANTS = {"base": []}
if platform.machine().lower() in ("x86_64", "amd64"):
    VARIANTS |= {"avx2": ["-mavx2", "-mfma"], "avx512": ["-mavx512f", "-mavx512bw", "-mfma"]}

setup(
    packages=[*find_packages(include=["darknet*"]), "darknet._cfg", "darknet._weights"],
    package_dir={"darknet._cfg": "cfg", "darknet._weights": "weights"},
    package_data={
        "darknet": ["py.typed"],
        "darknet.metrics": ["templates/*.html"],
        "darknet.serve": ["*.html"],
        "darknet._cfg": ["*.cfg", "*.names"],
        "darknet._weights": ["*.json"],
    },
    include_package_data=False,
    py_modules=["darknet_cli"],
    # Plain C libraries, opened with ctypes: one per instruction set, all from the same source.
    ext_modules=[
        Extension(
            f"darknet.runtime._kernels_{name}",
            sources=[str(SOURCES / "library.c")],
            depends=sorted(map(str, SOURCES.glob("*.h"))),
            extra_compile_args=["-O3", "-g0", "-std=gnu11", "-ffp-contract=fast", "-fno-wrapv", "-pthread", *flags],
            extra_link_args=["-pthread"],
            libraries=["m"],
            optional=True,
            py_limited_api=True,
        )
        for name, flags in VARIANTS.items()
    ],
)
