"""INT8 in QDQ form, by ONNX Runtime's quantiser: symmetric and per channel, as TensorRT needs it."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnxruntime import quantization


class _Feeds(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, inputs: Iterable[NDArray[Any]]) -> None:
        self._feeds = ({"input": x} for x in inputs)

    def get_next(self) -> dict[str, NDArray[Any]] | None:
        return next(self._feeds, None)


def quantize(model: onnx.ModelProto, inputs: Iterable[NDArray[Any]], left_out: list[str]) -> onnx.ModelProto:
    """Convolutions only. A value's range is the mean of its range in each picture, which one outlier cannot stretch."""
    options = {"ActivationSymmetric": True, "WeightSymmetric": True, "CalibMovingAverage": True, "QuantizeBias": False}
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # its advice to preprocess the model, which has nothing left to fold
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(model, source)
            quantization.quantize_static(
                source,
                result,
                _Feeds(inputs),
                op_types_to_quantize=["Conv"],
                per_channel=True,
                nodes_to_exclude=left_out,
                extra_options=options,
            )
            return onnx.load(result)
    finally:
        logging.disable(before)
