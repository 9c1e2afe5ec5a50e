"""Runs an ncnn model once, in float32. It is a program of its own, since ncnn may crash on a model that it cannot hold.

python ncnn_runner.py MODEL.param MODEL.bin INPUT.npy OUTPUTS.npz
"""

import sys

import numpy as np


def main(param: str, weights: str, given: str, results: str) -> None:
    import ncnn

    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(param) or net.load_model(weights):
        sys.exit(1)
    x, extractor = np.load(given), net.create_extractor()
    extractor.input("in0", ncnn.Mat(x).clone())
    outputs = [extractor.extract(f"out{index}") for index in range(len(net.output_names()))]
    if any(status for status, _ in outputs):
        sys.exit(1)
    np.savez(results, *(np.array(own) for _, own in outputs))


if __name__ == "__main__":
    main(*sys.argv[1:])
