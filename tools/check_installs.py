"""Installs the last commit in each way, into new virtual environments, and trains, tests and exports there.
With no compiler on the machine, the kernels must still be built.
The small install has no torch: it runs a stored engine file, and its size is printed.

python -m tools.check_installs [wheel] [sdist] [git] [no-compiler] [small]
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tools.draw_shapes import draw_data_set

ROOT = Path(__file__).resolve().parents[1]
WAYS = ("wheel", "sdist", "git", "no-compiler", "small")
SMALL_PACKAGES = ["numpy", "opencv-python-headless", "psutil", "rich", "safetensors"]  # as in docs/deployment.md
_MODEL = "shapes.data yolo-demo backup/yolo-demo_final.weights"


def _run(*command: str | Path, folder: Path, **variables: str) -> str:
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"} | variables
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}\n{result.stdout[-2000:]}{result.stderr[-2000:]}")
    return result.stdout


def _new_environment(folder: Path) -> Path:
    """The folder of its programs."""
    venv.create(folder, with_pip=True)
    return folder / ("Scripts" if os.name == "nt" else "bin")


def _sources(scratch: Path) -> dict[str, str]:
    """What pip is given for each way. The wheel is built from the sdist."""
    _run("git", "clone", ROOT, "clone", folder=scratch)
    python = _new_environment(scratch / "builder") / "python"
    _run(python, "-m", "pip", "install", "build", folder=scratch)
    _run(python, "-m", "build", "--outdir", "dist", "clone", folder=scratch)
    wheel, sdist = (next((scratch / "dist").glob(pattern)).as_uri() for pattern in ("*.whl", "*.tar.gz"))
    git = (scratch / "clone").as_uri().replace("file://", "git+file://localhost", 1)  # older pips want a host
    return {"wheel": wheel, "sdist": sdist, "git": git, "no-compiler": sdist, "small": wheel}


def _install(folder: Path, source: str, compiler: bool) -> Path:
    programs = _new_environment(folder / "venv")
    pip: list[str | Path] = [programs / "python", "-m", "pip"]
    variables = {} if compiler else {"CC": "no-such-compiler", "PIP_NO_CACHE_DIR": "1"}
    wanted = f"darknet-torch[onnx] @ {source}"
    _run(*pip, "install", "--constraint", ROOT / "constraints.txt", wanted, folder=folder, **variables)
    if subprocess.run([programs / "python", "-c", "import cv2"], capture_output=True).returncode:  # no libGL
        _run(*pip, "uninstall", "--yes", "opencv-python", folder=folder)
        _run(*pip, "install", "opencv-python-headless", folder=folder)
    return programs / "darknet_cli"


def _check(way: str, source: str, folder: Path) -> None:
    folder.mkdir()
    command = _install(folder, source, compiler=way != "no-compiler")
    draw_data_set(folder, {"train": 32, "valid": 4})

    def darknet(line: str) -> str:
        return _run(command, *line.split(), folder=folder)

    active = darknet("info yolov4-tiny -nogpu").splitlines()[-1]
    if "Active path: C kernels" not in active:
        sys.exit(f"{way}: {active}")
    darknet("weights list")
    darknet("detector train shapes.data yolo-demo -epochs 3 -map -seed 1")
    darknet(f"export {_MODEL} -out m.onnx")
    darknet(f"detector test {_MODEL} valid -thresh 0.001 -out engine.json")
    darknet("detect m.onnx valid -thresh 0.001 -out onnx.json")
    best = [json.loads((folder / f"{name}.json").read_text())[0]["objects"][0] for name in ("engine", "onnx")]
    if abs(best[0]["confidence"] - best[1]["confidence"]) > 1e-3:
        sys.exit(f"{way}: the export's best box differs: {best}")
    print(f"{way}: trains, tests and exports. {active}", flush=True)
    shutil.rmtree(folder)


def _megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink()) / 1e6


def _check_small(source: str, folder: Path) -> None:
    programs = _new_environment(folder / "venv")
    empty = _megabytes(folder / "venv")
    _run(programs / "python", "-m", "pip", "install", *SMALL_PACKAGES, folder=folder)
    _run(programs / "python", "-m", "pip", "install", "--no-deps", source, folder=folder)
    added = _megabytes(folder / "venv") - empty
    draw_data_set(folder, {"train": 1, "valid": 4})
    command, samples = programs / "darknet_cli", ROOT / "tests/formats"
    # The sample's own names are not ASCII, and would need matplotlib.
    _run(command, "detect", samples / "engine-1-detector.dkengine", "valid", "-names", "shapes.names", folder=folder)
    _run(command, "classify", samples / "engine-1-classifier.dkengine", "valid", folder=folder)
    print(f"small: detects and classifies from engine files. It takes {added:.0f} MB", flush=True)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(WAYS):
        sys.exit(f"unknown: {', '.join(unknown)}; use {', '.join(WAYS)}")
    with tempfile.TemporaryDirectory() as name:
        sources = _sources(Path(name))
        for chosen in sys.argv[1:] or WAYS:
            if chosen == "small":
                _check_small(sources[chosen], Path(name, chosen))
            else:
                _check(chosen, sources[chosen], Path(name, chosen))
