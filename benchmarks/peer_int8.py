"""python peer_int8.py STEM: each peer's own quantiser makes its INT8 model from STEM.onnx and the pictures STEM.npy."""

import os
import sys

import numpy as np


def for_openvino(stem: str, pictures: list[np.ndarray]) -> None:
    os.environ["NNCF_CI"] = "1"  # with the next line, no usage is reported
    sys.modules["openvino_telemetry"] = None
    import nncf
    import openvino

    options = {"preset": nncf.QuantizationPreset.MIXED, "subset_size": len(pictures)}
    # Bias correction takes long, and makes no difference to the model's speed.
    options["advanced_parameters"] = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
    model = nncf.quantize(openvino.Core().read_model(f"{stem}.onnx"), nncf.Dataset(pictures), **options)
    openvino.save_model(model, f"{stem}-int8.xml", compress_to_fp16=False)


def for_onnxruntime(stem: str, pictures: list[np.ndarray]) -> None:
    import onnx
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

    waiting, name = list(pictures), onnx.load(f"{stem}.onnx").graph.input[0].name

    class Reader(CalibrationDataReader):
        def get_next(self) -> dict[str, np.ndarray] | None:
            return {name: waiting.pop()} if waiting else None

    quantize_static(f"{stem}.onnx", f"{stem}-int8.onnx", Reader(), per_channel=True, activation_type=QuantType.QUInt8)


if __name__ == "__main__":
    for quantize in (for_openvino, for_onnxruntime):
        quantize(sys.argv[1], list(np.load(f"{sys.argv[1]}.npy")))
