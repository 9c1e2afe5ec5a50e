"""One engine of frames.py in a process of its own: saves what it finds, then times a burst for each line on stdin."""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

THRESH, OVERLAP, TIMED_FRAMES = 0.25, 0.45, 6
Detect = Callable[[np.ndarray], np.ndarray]  # from a frame to its boxes' classes


def darknet(stem: str, job: dict[str, Any], frames: np.ndarray, precision: str) -> Detect:
    import darknet

    detector = darknet.Detector(*job["files"], half=precision == "half", int8=frames if precision == "int8" else None)
    return lambda frame: detector.detect(frame, THRESH, nms=OVERLAP).class_id


def quantised(model: Any, inputs: list[np.ndarray]) -> Any:
    """What follows the last convolutions is the decoding, which must stay in floats."""
    os.environ["NNCF_CI"] = "1"  # keeps it from reporting usage
    import nncf

    operations, before = model.get_ordered_ops(), set()
    for op in reversed(operations):
        if "Convolution" in op.get_type_name() or op.get_name() in before:
            before |= {op.get_name(), *(value.get_node().get_name() for value in op.input_values())}
    decoding = [op for op in operations if op.get_name() not in before and op.get_type_name() != "Constant"]
    ignored = nncf.IgnoredScope(names=[op.get_friendly_name() for op in decoding], validate=False)
    data, preset = nncf.Dataset(inputs), nncf.QuantizationPreset.MIXED
    return nncf.quantize(model, data, preset=preset, subset_size=len(inputs), ignored_scope=ignored)


def openvino(stem: str, job: dict[str, Any], frames: np.ndarray, precision: str) -> Detect:
    sys.modules["openvino_telemetry"] = None  # keeps it from reporting usage
    import openvino as ov

    model = ov.Core().read_model(f"{stem}.onnx")
    height, width = list(model.input().shape)[2:]
    canvas, top = np.full((1, height, width, 3), job["fill"], np.uint8), (height - job["resized"][1]) // 2

    def as_input(frame: np.ndarray) -> np.ndarray:
        cv2.cvtColor(cv2.resize(frame, job["resized"]), cv2.COLOR_BGR2RGB, canvas[0, top : top + job["resized"][1]])
        return canvas

    if precision == "int8":
        model = quantised(model, [as_input(frame).transpose(0, 3, 1, 2) / np.float32(255) for frame in frames])
    wrapper = ov.preprocess.PrePostProcessor(model)
    wrapper.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    wrapper.input().model().set_layout(ov.Layout("NCHW"))
    wrapper.input().preprocess().convert_element_type(ov.Type.f32).scale(255.0)
    options = {"INFERENCE_NUM_THREADS": 2, "PERFORMANCE_HINT": "LATENCY"}
    options |= {} if precision else {"INFERENCE_PRECISION_HINT": "f32"}
    request = ov.Core().compile_model(wrapper.build(), "CPU", options).create_infer_request()

    def detect(frame: np.ndarray) -> np.ndarray:
        (rows,) = request.infer([as_input(frame)], share_inputs=True, share_outputs=True)[0]
        is_likely = rows[:, 4] > THRESH
        rows = rows if is_likely.all() else rows[is_likely]  # a head without anchors has an objectness of 1
        rows = rows[np.unique(np.flatnonzero(rows[:, 5:] > THRESH) // rows[:, 5:].shape[1])]
        classes, scores = rows[:, 5:].argmax(1), rows[:, 5:].max(1) * rows[:, 4]
        corners_and_sides = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]]) * np.tile([width, height], 2)
        kept = cv2.dnn.NMSBoxesBatched(corners_and_sides, scores, classes, THRESH, OVERLAP) if len(rows) else []
        return classes[list(kept)]

    return detect


def main(engine: str, stem: str) -> None:
    name, _, precision = engine.partition("-")
    job, frames = json.loads(Path(f"{stem}.json").read_text()), np.load(f"{stem}-frames.npy")
    detect, timed = (
        {"darknet": darknet, "openvino": openvino}[name](stem, job, frames, precision),
        frames[:TIMED_FRAMES],
    )
    np.save(f"{stem}-{engine}.npy", [f"{index}:{one}" for index, frame in enumerate(frames) for one in detect(frame)])
    print("seconds 0", flush=True)
    for _ in sys.stdin:
        times: list[float] = []
        while sum(times) < 0.4:
            start = time.perf_counter()
            for frame in timed:
                detect(frame)
            times.append(time.perf_counter() - start)
        print("seconds", statistics.median(times) / len(timed), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
