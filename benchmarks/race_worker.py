"""One engine in a process of its own: saves its heads, then times a burst for each line on stdin."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

Forward = Callable[[np.ndarray], Sequence[object]]


def darknet(stem: str, threads: int, precision: str) -> Forward:
    import torch

    import darknet

    torch.set_num_threads(threads)
    net = darknet.parse_network_cfg(stem + ".cfg")
    net.load_weights(stem + ".weights")
    pictures = torch.from_numpy(np.load(stem + ".npy")[:, 0])
    engine = darknet.Engine(
        net.eval(), frozen=True, half=precision == "half", int8=pictures if precision == "int8" else None
    )
    return lambda x: engine.heads(torch.from_numpy(x))


def onnxruntime(stem: str, threads: int, precision: str) -> Forward:
    import onnxruntime as ort

    ort.disable_telemetry_events()
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    path = stem + ("-int8.onnx" if precision == "int8" else ".onnx")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


def openvino(stem: str, threads: int, precision: str) -> Forward:
    sys.modules["openvino_telemetry"] = None  # keeps it from reporting usage
    import openvino as ov

    options = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    if not precision:  # by default it takes 16 bits, where the processor has them
        options["INFERENCE_PRECISION_HINT"] = "f32"
    path = stem + ("-int8.xml" if precision == "int8" else ".onnx")
    request = ov.Core().compile_model(path, "CPU", options).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True).to_tuple()


def ncnn(stem: str, threads: int, precision: str) -> Forward:
    import ncnn

    net = ncnn.Net()
    net.opt.num_threads = threads
    net.opt.use_vulkan_compute = net.opt.use_fp16_storage = net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = precision == "half"
    net.load_param(stem + ".param")
    net.load_model(stem + ".bin")
    heads = Path(stem + ".heads").read_text().split()

    def forward(x: np.ndarray) -> list[object]:
        extractor = net.create_extractor()
        extractor.input("in", ncnn.Mat(x[0]))
        return [extractor.extract(head)[1] for head in heads]

    return forward


def opencv(stem: str, threads: int, precision: str) -> Forward:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromDarknet(stem + ".cfg", stem + ".weights")
    heads = net.getUnconnectedOutLayersNames()

    def forward(x: np.ndarray) -> list[object]:
        net.setInput(x)
        net.forward(heads)
        return []  # it returns decoded boxes, which cannot be compared with the others' heads

    return forward


def main(engine: str, stem: str, threads: str) -> None:
    openers = {opener.__name__: opener for opener in (darknet, onnxruntime, openvino, ncnn, opencv)}
    name, _, precision = engine.partition("-")
    forward = openers[name](stem, int(threads), precision)
    pictures = np.load(stem + ".npy")
    forward(pictures[0])
    np.savez(f"{stem}-{engine}.npz", *[np.array(np.asarray(head)).ravel() for head in forward(pictures[1])])
    print("seconds 0", flush=True)
    for _ in sys.stdin:
        times: list[float] = []
        while sum(times) < 0.4:
            start = time.perf_counter()
            forward(pictures[len(times) % 2])
            times.append(time.perf_counter() - start)
        print("seconds", statistics.median(times), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
