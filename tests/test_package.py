import ast
import re
import shutil
import subprocess
import sys
from graphlib import TopologicalSorter

import pytest
from support import ROOT, SHARED, assert_near, needs_shared

import darknet

# A module imports only from its own row and earlier ones. The first rows never import torch.
TORCH_FREE_ROWS = ["common", "formats", "graph", "runtime", "media"]
ROWS = [
    *TORCH_FREE_ROWS,
    "nn",
    "backends",
    "parse_network_cfg",
    "importers",
    "infer",
    "data metrics toolbox export outputs",
    "train",
    "detector",
    "compat dnn darknet serve video",
    "cli __main__",
]
MODULES = {
    path: path.relative_to(ROOT / "darknet").parts[0].removesuffix(".py") for path in (ROOT / "darknet").rglob("*.py")
}


def imports_of(path):
    """The dotted name of everything that a file imports, wherever in it."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def python(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    return result.stdout


def test_imports_point_one_way_and_the_first_rows_are_free_of_torch():
    rank = {name: index for index, row in enumerate(ROWS) for name in row.split()}
    for path, own in MODULES.items():
        for name in imports_of(path) if own != "__init__" else ():
            package, *inner = name.split(".")
            assert package != "torch" or own not in TORCH_FREE_ROWS, f"{path} imports {name}"
            assert package != "darknet" or not inner or rank[inner[0]] <= rank[own], f"{path} imports {name}"


def test_no_module_imports_a_private_name_and_no_layer_knows_a_backend():
    for path, own in MODULES.items():
        for name in imports_of(path):
            assert not re.match(r"darknet\..*\._[a-zA-Z]", name), f"{path} imports {name}"
            assert own != "nn" or not name.startswith("darknet.runtime"), f"{path} imports {name}"


def test_no_modules_import_each_other_in_a_circle():
    files = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in MODULES if path.stem != "__init__"
    }
    uses = {
        module: {one for name in imports_of(path) for one in (name, name.rpartition(".")[0]) if one in files}
        for module, path in files.items()
    }
    assert len(list(TopologicalSorter(uses).static_order())) == len(files)


def test_the_engine_needs_no_opencv():
    code = "import sys; sys.modules['cv2'] = None; import darknet, torch; net = darknet.parse_network_cfg('yolo-demo')"
    assert python(f"{code}; print(darknet.Engine(net)(torch.rand(1, 3, 32, 32)).dim())") == "3\n"


def test_gpu_check_collects_its_tests_in_a_bare_clone():
    """With no install, no built kernels, no ../shared, and only the packages that the Makefile names."""
    left_out = shutil.ignore_patterns("_kernels_*", "__pycache__")
    for name in ("darknet", "tests", "tools", "benchmarks", "cfg", "weights", "docs"):
        shutil.copytree(ROOT / name, f"clone/{name}", ignore=left_out)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "clone")
    absent = "anyascii av dill faster_coco_eval huggingface_hub matplotlib onnxruntime optuna platformdirs playwright"
    absent += " jinja2 onnx pandas psutil pycocotools rich starlette supervision tensorboardX trackers uvicorn"
    code = f"""
import os, sys, pytest
os.chdir("clone")
sys.path.insert(0, os.getcwd())
sys.modules.update(dict.fromkeys({absent!r}.split()))
import benchmarks.gpu, darknet.runtime.library
assert not darknet.runtime.library.built_variants()
sys.exit(pytest.main(["-q", "--collect-only", "-m", "cuda", "--disable-plugin-autoload"]))
"""
    assert python(code).count("test_cuda.py") > 100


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
@pytest.mark.sweep(every=2)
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


def test_editors_see_the_same_names_as_programs():
    typed = {
        name.rpartition(".")[2] for name in imports_of(ROOT / "darknet/__init__.py") if name.startswith("darknet.")
    }
    assert typed - {"CLASSIC"} == set(dir(darknet)) & set(darknet.__all__)


def test_only_the_command_line_knows_its_arguments():
    assert not [
        path for path, own in MODULES.items() if own != "cli" and any("argparse" in name for name in imports_of(path))
    ]
