"""Calibrates a network graph for INT8, on the C kernels or else in torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from darknet.backends import host
from darknet.common.errors import PathLike
from darknet.graph.calibration import Run
from darknet.graph.ir import Graph
from darknet.graph.mixed_precision import quantize_network
from darknet.graph.stages import Resize
from darknet.graph.values import Floats, Pixels
from darknet.runtime.convolution import PackedWeights
from darknet.runtime.library import active_kernels
from darknet.runtime.program import Program, RunLayer
from darknet.runtime.threads import thread_count

INT8_IS_SIMULATED = "INT8 is fast on the CPU's C kernels alone; here it is only simulated, and slower than float32"


@dataclass(frozen=True)
class CalibrationPictures(Sequence[Floats]):
    """Files or BGR arrays as a network's (c, h, w) inputs. Each is read when it is needed, to spare the memory."""

    pictures: Sequence[PathLike | Pixels]
    resize: Resize
    spare: Sequence[PathLike | Pixels] = ()  # a few others of the same source, to check the result on

    def __len__(self) -> int:
        return len(self.pictures)

    def __getitem__(self, index: Any) -> Any:
        from darknet.media.sources import as_pixels  # here, so that the Engine works where OpenCV does not load

        return host.resize([as_pixels(self.pictures[index], self.resize)], self.resize, active_kernels())[0]


def _compile_with_torch(graph: Graph, run_layer: RunLayer | None) -> Run:
    def run_on_tensors(index: int, inputs: Sequence[Any]) -> Any:
        assert run_layer
        return inputs[0].new_tensor(run_layer(index, [x.numpy() for x in inputs]))

    cpu = host.torch_module("devices").choose_device("cpu")
    backend = host.torch_module("backend").TorchBackend(lambda _: graph, cpu, run_layer=run_on_tensors)
    return lambda x: backend.forward(x).arrays()


def calibrated(
    network: Graph, pictures: Sequence[Floats], run_layer: RunLayer | None = None, for_onnx: bool = False
) -> Graph:
    """The graph quantised to INT8, calibrated on (c, h, w) pictures that have the shape of its input."""
    kernels = active_kernels()
    packed: PackedWeights = {}

    def compile_graph(graph: Graph) -> Run:
        if kernels is None:
            return _compile_with_torch(graph, run_layer)
        return Program(graph, 1, thread_count(), kernels, packed, run_layer)

    return quantize_network(network, pictures, compile_graph, for_onnx)
