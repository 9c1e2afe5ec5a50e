"""INT8 on the C kernels: maps of bytes, and their products with whole weights."""

import random
from dataclasses import replace

import numpy as np
import pytest
from kernel_support import chain, in_float64, normal, run_after_other_values
from support import seeds

from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.runtime.library import Kind, built_variants
from darknet.runtime.program import Program
from tools.random_graphs import random_graph, random_int8_conv_graph, with_random_rounding

pytestmark = pytest.mark.parametrize("variant", built_variants())


@pytest.fixture
def kernels(monkeypatch, variant):
    """Bytes are multiplied as such, whether or not that is faster on this processor."""
    for build in built_variants().values():
        monkeypatch.setattr(build, "int8_arithmetic", "int8")
        monkeypatch.setattr(build, "int16_arithmetic", "int16")
        monkeypatch.setattr(build, "has_amx", False)
    return built_variants()[variant]


@pytest.fixture(params=[Kind.GEMM, Kind.WINOGRAD], ids=["plain", "winograd"])
def method(request, monkeypatch):
    """For the convolutions that can take either."""
    monkeypatch.setattr("darknet.runtime.schedule._int8_winograd_pays", lambda *_: request.param == Kind.WINOGRAD)
    return request.param


def test_convolutions_of_any_shape(kernels, method):
    """Rounding may tip a result to the next byte, but no further, and rarely."""
    methods = set()
    for seed in seeds(250):
        rng = random.Random(seed)
        graph = random_int8_conv_graph(rng)
        x = (8 * normal(rng.choice([1, 3]), *graph.input.shape, seed=seed)).round() / 8
        program = Program(graph, len(x), rng.randint(1, 3), kernels, {})
        methods |= {call.kind for call in program.calls if call.int8}
        (actual,), (expected,) = run_after_other_values(program, x), in_float64(graph, x)
        errors = np.abs(actual - expected)
        assert errors.max() < 1e-4 + getattr(graph.outputs[0].op, "step", 0), seed
        assert (errors > 1e-4).sum() <= 1 + errors.size / 500, seed
    assert methods == {Kind.GEMM, method}


@pytest.mark.parametrize("multiplies_bytes", ["int8", None])
def test_random_graphs(kernels, monkeypatch, multiplies_bytes):
    monkeypatch.setattr(kernels, "int8_arithmetic", multiplies_bytes)
    for seed in seeds(250):
        rng = random.Random(seed)
        graph = with_random_rounding(random_graph(rng), rng)
        x = normal(2, *graph.input.shape.dims)
        outputs = run_after_other_values(Program(graph, 2, 2, kernels, {}), x)
        for actual, expected in zip(outputs, in_float64(graph, x), strict=True):
            assert np.linalg.norm(actual - expected) <= 1e-2 * np.linalg.norm(expected), seed


def whole_conv(kernel):
    return ops.Int8Conv(kernel.astype(np.int8), padding=kernel.shape[2] // 2, scale=np.ones(len(kernel), np.float32))


@pytest.mark.parametrize("zero_point", [0, 100, 255])
def test_the_sums_are_exact_at_the_extremes(kernels, method, zero_point):
    """The bytes are 0 or 255, and every two neighbouring weights add up to the most that they may."""
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (40, 24, 3, 3))
    signs[0], signs[1] = 1, -1
    kernel = signs.repeat(2, 1) * np.where(np.arange(48) % 4 < 2, 64, np.arange(48) % 2 * 126 + 1)[:, None, None]
    x = (rng.choice([0, 255], (2, 1, 30, 30)).repeat(48, 1) - zero_point).astype(np.float32)
    graph = chain(Shape(48, 30, 30), ops.Quantize(1, zero_point), whole_conv(kernel))
    program = Program(graph, 2, 2, kernels, {})
    assert [call.kind for call in program.calls if call.int8] == [method]
    assert np.array_equal(program(x)[0], in_float64(graph, x)[0])


@pytest.mark.parametrize(("channels", "is_int8"), [(228, True), (230, True), (15_000, False)])
def test_sums_that_would_overflow_take_a_wider_way(kernels, method, channels, is_int8):
    graph = chain(Shape(channels, 4, 4), ops.Quantize(1, 0), whole_conv(np.full((2, channels, 3, 3), 64)))
    program, x = Program(graph, 1, 1, kernels, {}), np.full((1, channels, 4, 4), 255, np.float32)
    assert [call.kind for call in program.calls if call.int8] == [method if channels == 228 else Kind.GEMM] * is_int8
    assert np.allclose(program(x)[0], in_float64(graph, x)[0], rtol=1e-7 if is_int8 else 1e-2)


def test_maps_stay_bytes_from_one_convolution_to_the_next(kernels):
    rounding, conv = ops.Quantize(0.05, 120), whole_conv(normal(16, 16, 1, 1) * 15)
    conv = replace(conv, scale=conv.scale / 97, activation="leaky")
    start = chain(Shape(16, 12, 12), rounding, conv, rounding, ops.MaxPool(2, (2, 2), 0), ops.Upsample(2))
    half = Node(ops.Slice(4, 8), start.outputs)
    joined = Node(ops.Concat(), (half, half))
    last = Node(conv, (joined, start.nodes[1]))
    graph, x = Graph((*start.nodes, half, joined, last), (last,)), normal(1, 16, 12, 12)
    program = Program(graph, 1, 2, kernels, {})
    kinds = " ".join(Kind(call.kind).name for call in program.calls[1:])
    assert kinds == "ADD GEMM MAX_POOL_BYTES UPSAMPLE ADD ADD GEMM"
    assert np.allclose(program(x)[0], in_float64(graph, x)[0], atol=1e-4)
