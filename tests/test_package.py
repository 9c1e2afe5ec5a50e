import ast
import subprocess
import sys

import pytest
from support import ROOT, SHARED, assert_near, needs_shared

import darknet

# A module imports only from its own row and earlier ones.
ROWS = [
    "errors limits progress signals",
    "dialect shape",
    "formats",
    "ops",
    "graph update",
    "backends",
    "layers",
    "wiring storage backprop stepping",
    "network",
    "parse_network_cfg",
    "watch engine",
    "data",
    "infer",
    "metrics tools convert",
    "train compat",
    "dnn",
    "cli __main__",
]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_imports_point_one_way():
    rank = {name: index for index, row in enumerate(ROWS) for name in row.split()}
    for path in (ROOT / "darknet").rglob("*.py"):
        own = path.relative_to(ROOT / "darknet").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("darknet") and own != "__init__":
                for used in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    assert rank[used] <= rank[own], f"{path} imports {used}"


def test_importing_help_and_reading_a_cfg_load_neither_torch_nor_cv2():
    code = """
import contextlib, io, sys, darknet
from darknet.cli import COMMANDS, main
darknet.read_cfg("yolov4")
for command in ["", *COMMANDS]:
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main([*command.split(), "--help"])
print({"torch", "cv2", "numpy"} & set(sys.modules))
"""
    assert python(code) == "set()\n"


@pytest.mark.parametrize(
    "start",
    [
        "import darknet.parse_network_cfg; make = darknet.parse_network_cfg",
        "from darknet import parse_network_cfg as make; import darknet.parse_network_cfg",
    ],
)
def test_parse_network_cfg_is_callable_in_any_order_and_needs_no_opencv(start):
    code = f"import sys; {start}; print(len(make('yolo-demo').layers), 'cv2' in sys.modules)"
    assert python(code) == "12 False\n"


def test_every_public_name_exists():
    assert all(callable(getattr(darknet, name)) for name in darknet.__all__)
    assert not hasattr(darknet, "nothing")


@needs_shared
def test_the_released_interface_is_whole():
    result = subprocess.run([sys.executable, SHARED / "released/check.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout.endswith(": 0 broken\n")) == (0, True), result.stdout + result.stderr


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        ([[1.0, 2.0]], [[1.0], [2.0]]),
        ([0.02, 0.01, 1000], [0.01, 0.01, 1000]),
        ([float("nan"), 1], [1.0, 1]),
        ([], []),
    ],
    ids=["shape", "a small score beside a large box", "NaN", "empty"],
)
def test_assert_near_can_fail(actual, expected):
    with pytest.raises(AssertionError):
        assert_near(actual, expected)
