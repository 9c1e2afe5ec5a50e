"""Chooses between cuDNN and our Triton kernels, which run only where DARKNET_KERNELS=triton asks for them."""

import os
from functools import cache

import torch

from darknet.backends.torch.program import TorchProgram
from darknet.common.errors import DarknetError
from darknet.common.shape import Shape
from darknet.nn.graph_builder import GraphBuilder

_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@cache
def tried_triton(device: torch.device) -> type[TorchProgram]:
    """Returns TritonProgram, once a test kernel has compiled and run. Raises DarknetError if that fails."""
    g = GraphBuilder(Shape(8, 1, 1))
    graph = g.finish([g.conv(g.input, torch.ones(8, 8, 1, 1))])
    try:
        from darknet.backends.cuda.program import TritonProgram

        TritonProgram(graph, device, torch.float32, {})(torch.ones(1, 8, 1, 1, device=device))
    except Exception as error:  # it needs a C compiler, Python's headers and a cache folder, and raises what they do
        cause = str(error).strip().partition("\n")[0]
        raise DarknetError(f"Triton cannot run here ({cause}); unset DARKNET_KERNELS to use cuDNN") from None
    return TritonProgram


def program_type(device: torch.device, dtype: torch.dtype) -> type[TorchProgram]:
    wanted = device.type == "cuda" and dtype in _TYPES and os.environ.get("DARKNET_KERNELS") == "triton"
    return tried_triton(device) if wanted else TorchProgram
