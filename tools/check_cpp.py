"""Builds the C++ examples against conda-forge's libraries, and compares what they find.

The OpenCV program is built twice: for OpenCV 4, whose Darknet reader gives the reference, and for OpenCV 5 with our
export. It tries a model of its own, and the published ones in FILES if that folder is there.

python -m tools.check_cpp FOLDER_FOR_THE_LIBRARIES [FILES]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

import darknet
from darknet.media.pictures import write_picture

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
PACKAGES = {4: ["libopencv=4.13.*=headless*"], 5: ["libopencv=5.*", "onnxruntime-cpp=*=*cpu"]}
SMALL_CFG = """[net] width=64 height=64 channels=3 [convolutional] filters=14 size=16 stride=16 activation=linear
[yolo] mask=0,1 num=2 classes=2 anchors=12,16,30,20"""
Rows = NDArray[np.float64]


def build(example: str, version: int, libraries: Path) -> Path:
    prefix, program = libraries / f"opencv{version}", libraries / f"{example}_example{version}"
    if not (prefix / "include").is_dir():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix", str(prefix)]
        subprocess.run([*create, *PACKAGES[version]], check=True)
    includes = [f"-I{prefix}/include/{own}" for own in (f"opencv{version}", "onnxruntime", "onnxruntime/core/session")]
    linked = ["-lopencv_core", "-lopencv_imgcodecs", "-lonnxruntime" if example == "onnxruntime" else "-lopencv_dnn"]
    paths = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-Wl,--allow-shlib-undefined"]
    source = str(EXAMPLES / f"{example}.cpp")
    subprocess.run(["c++", "-std=c++17", "-Wall", source, *includes, *paths, *linked, "-o", str(program)], check=True)
    return program


def found_by(*command: object) -> Rows:
    printed = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout
    return np.array(printed.split(), float).reshape(-1, 6)


def are_same(one: Rows, other: Rows) -> bool:
    """The same classes, scores within 0.002 and boxes within half a pixel, in any order."""
    is_near = np.asarray((abs(one[:, None] - other) <= (0, 0.002, 0.5, 0.5, 0.5, 0.5)).all(2))
    return len(one) == len(other) and bool(is_near.any(0).all() and is_near.any(1).all())


def small_model(folder: Path) -> tuple[Path, list[Path]]:
    torch.manual_seed(0)
    (cfg := folder / "small.cfg").write_text("\n".join(SMALL_CFG.split()), "utf-8")
    darknet.parse_network_cfg(cfg).save_weights(cfg.with_suffix(".weights"))
    write_picture(
        picture := folder / "noise.png", np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
    )
    return cfg, [picture]


def check(cfg: Path, pictures: list[Path], programs: list[Path], folder: Path) -> bool:
    detector, (old, new, runtime) = darknet.Detector(cfg, cfg.with_suffix(".weights")), programs
    detector.export(folder / "for_opencv.onnx", format="opencv")
    detector.export(folder / "whole.onnx", preprocess=True, nms=True)
    side, count, faults = detector.model.resize.size[0], 0, []
    for picture in pictures:
        expected, found = found_by(old, cfg.with_suffix(""), side, picture), detector.detect(picture)
        ours = np.column_stack([found.class_id, found.confidence, found.xyxy[:, :2], found.sides * found.size])
        faults += [f"OpenCV on {picture.name}"] * (
            not are_same(found_by(new, folder / "for_opencv", side, picture), expected)
        )
        faults += [f"ONNX Runtime on {picture.name}"] * (
            not are_same(found_by(runtime, folder / "whole.onnx", picture), ours)
        )
        count += len(expected)
    print(
        f"{cfg.stem}: {count} boxes in {len(pictures)} pictures;",
        f"other boxes in {', '.join(faults)}" if faults else "the same",
    )
    return count > 0 and not faults


def main(libraries: str, files: str = "") -> None:
    prefix = Path(libraries).absolute()
    programs = [build(*own, prefix) for own in (("opencv", 4), ("opencv", 5), ("onnxruntime", 5))]
    with tempfile.TemporaryDirectory() as name:
        cases, pictures = [small_model(Path(name))], sorted(Path(files, "images").glob("*.jpg"))
        published = (Path(files, "models", own, f"{own}.cfg") for own in ("yolov4-tiny", "yolo-fastest-1.1"))
        cases += [(cfg, pictures) for cfg in published if cfg.exists()]
        results = [check(*case, programs, Path(name)) for case in cases]
    sys.exit(not all(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
