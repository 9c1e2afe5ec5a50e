"""Convolutions on Intel's matrix unit, or on its stand-in in the builds that lack it."""

import random
from dataclasses import replace

import numpy as np
import pytest
from kernel_support import chain, in_float64, normal, run_after_other_values
from support import seeds

from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.graph.passes import optimise
from darknet.runtime import bands
from darknet.runtime.library import Dtype, Kind, built_variants
from darknet.runtime.program import Program
from tools.random_graphs import random_graph, random_int8_conv_graph, with_random_rounding


@pytest.fixture(params=[name for name in built_variants() if name != "avx2"])
def kernels(request, monkeypatch):
    """Every dense convolution takes AMX, however small."""
    kernels = built_variants()[request.param]
    if request.param == "avx512" and not kernels.has_amx:
        pytest.skip("this processor has no AMX")
    monkeypatch.setattr(kernels, "has_amx", True)
    monkeypatch.setattr(kernels, "int8_arithmetic", "int8")
    monkeypatch.setattr("darknet.runtime.schedule._fills_amx_tiles", lambda _: True)
    return kernels


def small_whole_numbers(*dims, seed=0):
    """They are exact in bfloat16, and so are their sums in float32."""
    return np.random.default_rng(seed).integers(-9, 10, dims).astype(np.float32)


def test_convolutions_of_any_shape_are_exact_on_small_whole_numbers(kernels, monkeypatch):
    for seed in seeds(250):
        rng = random.Random(seed)
        monkeypatch.setattr("darknet.runtime.schedule._AMX_BLOCK_BYTES", rng.choice([2000, 400_000]))
        groups, size, dilation = rng.choice([1, 1, 1, 3]), rng.choice([1, 1, 2, 3, 3, 5]), rng.choice([1, 1, 1, 2])
        inputs, filters = rng.choices([2, 3, 8, 15, 16, 17, 32, 33, 64, 130], k=2)
        kernel = small_whole_numbers(groups * filters, inputs, size, size, seed=seed)
        stride, bias = tuple(rng.choices([1, 1, 2, 3], k=2)), small_whole_numbers(len(kernel))
        conv = ops.Conv(kernel, stride, rng.choice([0, size // 2, 4]), dilation, groups, None, bias, "relu")
        graph = chain(Shape(groups * inputs, *(size * dilation + rng.randrange(20) for _ in "hw")), conv)
        x = small_whole_numbers(rng.choice([1, 3]), *graph.input.shape)
        program = Program(graph, len(x), rng.randint(1, 3), kernels, {}, half=True)
        assert program.calls[-1].kind == Kind.AMX
        program(np.full_like(x, np.nan))  # whatever a kernel reads by mistake now shows
        assert np.array_equal(program(x)[0], in_float64(graph, x)[0]), seed


def test_int8_convolutions_of_any_shape(kernels):
    """Rounding may tip a result to the next byte, but no further, and rarely."""
    on_amx = 0
    for seed in seeds(250):
        rng = random.Random(seed)
        graph = random_int8_conv_graph(rng)
        x = (8 * normal(rng.choice([1, 3]), *graph.input.shape, seed=seed)).round() / 8
        program = Program(graph, len(x), rng.randint(1, 3), kernels, {})
        on_amx += any(call.kind == Kind.AMX and call.int8 for call in program.calls)
        (actual,), (expected,) = run_after_other_values(program, x), in_float64(graph, x)
        errors = np.abs(actual - expected)
        assert errors.max() < 1e-3 + getattr(graph.outputs[0].op, "step", 0), seed
        assert (errors > 1e-3).sum() <= 1 + errors.size / 200, seed
    assert on_amx > 0.8 * len(seeds(250))


@pytest.mark.parametrize("activation", ops.ACTIVATIONS)
def test_activations_over_their_whole_range(kernels, activation):
    graph = chain(Shape(1, 1, 1024), ops.Conv(np.ones((20, 1, 1, 1), np.float32), activation=activation))
    x = np.concatenate([np.arange(-256, 256) / 32, np.arange(-256, 256)]).astype(np.float32).reshape(1, 1, 1, -1)
    (actual,) = Program(graph, 1, 1, kernels, {}, half=True)(x)
    assert np.allclose(actual, in_float64(graph, x)[0], rtol=3e-4, atol=1e-6)


@pytest.mark.parametrize("is_rounded", [False, True])
def test_random_graphs(kernels, is_rounded):
    tipped_bytes = 0.05 * is_rounded
    for seed in seeds(250):
        rng = random.Random(seed)
        graph = with_random_rounding(random_graph(rng), rng) if is_rounded else random_graph(rng)
        x = normal(2, *graph.input.shape.dims)
        outputs = run_after_other_values(Program(graph, 2, 2, kernels, {}, half=True), x)
        for actual, expected in zip(outputs, in_float64(graph, x), strict=True):
            assert np.linalg.norm(actual - expected) <= 3e-2 * np.linalg.norm(expected) + tipped_bytes, seed


def test_maps_stay_bfloat16_from_one_convolution_to_the_next(kernels):
    conv = ops.Conv(normal(16, 16, 3, 3) / 12, padding=1, activation="leaky")
    start = chain(Shape(16, 12, 12), conv, ops.MaxPool(2, (2, 2), 0), ops.Upsample(2))
    half = Node(ops.Slice(4, 8), start.outputs)
    joined = Node(ops.Concat(), (half, half))
    last = Node(replace(conv, final="mish"), (joined, start.nodes[1]))
    graph, x = Graph((*start.nodes, half, joined, last), (last,)), normal(1, 16, 12, 12)
    program = Program(graph, 1, 2, kernels, {}, half=True)
    kinds = " ".join(Kind(call.kind).name for call in program.calls[1:])
    assert kinds == "AMX MAX_POOL_BFLOAT16 UPSAMPLE ADD ADD AMX"
    assert [view.dtype == Dtype.BFLOAT16 for call in program.calls[-1:] for view in (call.x, call.other, call.y)] == [
        1,
        1,
        0,
    ]
    assert np.allclose(program(x)[0], in_float64(graph, x)[0], atol=0.03)


def test_bands_change_no_bit(kernels, monkeypatch):
    monkeypatch.setattr(bands, "_LEAST_ROWS", 0)
    monkeypatch.setattr(bands, "_waits_for_memory", lambda _: True)
    monkeypatch.setattr(bands, "_BAND_FLOATS", 1)
    for seed in seeds(200):
        whole, results = random_graph(random.Random(seed)), []
        graph = optimise(Graph(whole.nodes, whole.nodes[-1:]))
        for least in (10**9, 0):
            monkeypatch.setattr(bands, "_LEAST_GROUPED_MAP_FLOATS", least)
            program = Program(graph, 3, 2, kernels, {}, half=True)
            results.append(run_after_other_values(program, normal(3, *graph.input.shape.dims))[0])
        assert np.array_equal(*results), seed


def test_float32_never_takes_it(kernels):
    graph = chain(Shape(64, 8, 8), ops.Conv(normal(64, 64, 1, 1)))
    assert Program(graph, 1, 1, kernels, {}).calls[-1].kind == Kind.GEMM
