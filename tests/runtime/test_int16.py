"""Half precision on the CPU: products of 16-bit integers."""

import random

import numpy as np
import pytest
import torch
from kernel_support import normal
from support import DETECTOR, SHARED, model, needs_shared, randomise, seeds, without_torch

import darknet
from darknet.backends.torch.program import TorchProgram
from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.ir import Graph, Node
from darknet.runtime.library import Kind, built_variants
from darknet.runtime.program import Program
from tools.random_graphs import random_graph

pytestmark = pytest.mark.parametrize("variant", built_variants())


@pytest.fixture
def kernels(monkeypatch, variant):
    """Every product takes int16, however small, and whether or not that is faster on this processor."""
    monkeypatch.setattr("darknet.runtime.schedule._int16_pays", lambda *_: True)
    for build in built_variants().values():
        monkeypatch.setattr(build, "int16_arithmetic", "int16")
        monkeypatch.setattr(build, "has_amx", False)
    return built_variants()[variant]


def one_conv(conv, shape, residual=False):
    x = Node(ops.Input(shape))
    y = Node(conv, (x, x) if residual else (x,))
    return Graph((x, y), (y,))


def relative_error(graph, x, kernels, threads=2):
    program = Program(graph, len(x), threads, kernels, {}, half=True)
    assert any(call.int16 for call in program.calls)
    program(np.full_like(x, np.nan))  # whatever a kernel reads by mistake now shows
    (expected,) = TorchProgram(graph, torch.device("cpu"), torch.float64, {})(torch.from_numpy(x).double())
    return np.linalg.norm(program(x)[0] - expected.numpy()) / (expected.norm().item() or 1)


def test_convolutions_of_any_shape(kernels):
    for seed in seeds(150):
        rng = random.Random(seed)
        groups, size, stride = rng.choice([1, 1, 1, 3]), rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 2])
        inputs, filters = rng.choices([2, 3, 15, 16, 17, 31, 32, 33, 65, 130], k=2)
        residual = stride == 1 and rng.random() < 0.3
        filters = groups * (inputs if residual else filters)
        kernel, bias = normal(filters, inputs, size, size, seed=seed), normal(filters)
        activation = rng.choice(["linear", "leaky", "mish"])
        conv = ops.Conv(kernel, (stride, stride), size // 2, 1, groups, None, bias, activation)
        shape = Shape(groups * inputs, rng.randint(1, 27), rng.randint(1, 27))
        x = normal(rng.choice([1, 3]), *shape)
        assert relative_error(one_conv(conv, shape, residual), x, kernels, rng.randint(1, 3)) < 2e-3, seed


def test_strips_of_any_shape_and_inside_a_route(kernels, monkeypatch):
    monkeypatch.setattr(kernels, "has_vnni", True)
    for seed in seeds(100):
        rng = random.Random(seed)
        size, inputs, filters = rng.choice([2, 3, 5, 6]), rng.choice([1, 3, 8, 17, 32]), rng.choice([16, 27, 80])
        x = Node(ops.Input(Shape(inputs + 2 * (seed % 2), rng.randint(size, 9), rng.randint(80, 99))))
        part = Node(ops.Slice(seed % 2, inputs), (x,))
        kernel, padding = normal(filters, inputs, size, size, seed=seed), rng.randint(0, size)
        y = Node(ops.Conv(kernel, (rng.randint(1, 2), 2), padding, bias=normal(filters), activation="swish"), (part,))
        graph, values = Graph((x, part, y), (y,)), normal(2, *x.shape.dims) * 10.0 ** rng.randint(-1, 9)
        assert any(
            call.kind == Kind.STRIPS and call.int16 for call in Program(graph, 1, 1, kernels, {}, half=True).calls
        )
        assert relative_error(graph, values, kernels, rng.randint(1, 3)) < 2e-3, seed


def test_strips_do_not_overflow_where_all_values_and_weights_are_at_their_peak(kernels, monkeypatch):
    monkeypatch.setattr(kernels, "has_vnni", True)
    graph = one_conv(ops.Conv(np.ones((32, 128, 3, 3), np.float32), (2, 2), 1), Shape(128, 5, 80))
    assert relative_error(graph, np.ones((1, 128, 5, 80), np.float32), kernels) < 3e-3


def test_random_graphs(kernels):
    for seed in seeds(150):
        graph = random_graph(random.Random(seed))
        x = normal(2, *graph.input.shape.dims)
        exact, half = (Program(graph, 2, 2, kernels, {}, half=half) for half in (False, True))
        half(np.full_like(x, np.nan))
        for actual, expected in zip(half(x), exact(x), strict=True):
            assert np.linalg.norm(actual - expected) <= 5e-3 * np.linalg.norm(expected), seed


@pytest.mark.parametrize("depth", [1, 2, 5, 4096, 65536])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_row_that_is_parallel_to_a_filter_does_not_overflow(kernels, depth, sign):
    """That is the largest sum that the norms allow, and equal values all round the same way."""
    graph = one_conv(ops.Conv(np.ones((2, depth, 1, 1), np.float32)), Shape(depth, 1, 1))
    assert relative_error(graph, np.full((1, depth, 1, 1), sign, np.float32), kernels) < 6e-3


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("magnitude", [0, 1e-12, 1, 1e12])
def test_it_needs_no_calibration(kernels, size, magnitude):
    graph = one_conv(ops.Conv(normal(40, 64, size, size), padding=size // 2), Shape(64, 12, 12))
    assert relative_error(graph, normal(1, 64, 12, 12) * np.float32(magnitude), kernels) < 1e-3


@pytest.mark.parametrize(("inputs", "filters"), [(16, 96), (96, 16), (137, 24)])
def test_a_pixels_result_does_not_depend_on_its_place_in_a_tile(kernels, inputs, filters):
    """Otherwise it would depend on which thread made its band."""
    graph = one_conv(ops.Conv(normal(filters, inputs, 1, 1), bias=normal(filters)), Shape(inputs, 1, 205))
    program = Program(graph, 1, 1, kernels, {}, half=True)
    for seed in range(10):
        (y,) = program(normal(1, inputs, 1, 1, seed=seed).repeat(205, 3))
        assert (y == y[..., :1]).all()


def test_a_nan_stays_in_its_own_pixel(kernels):
    x = normal(1, 33, 1, 20)
    x[0, 32, 0, 7] = np.nan
    (y,) = Program(one_conv(ops.Conv(normal(40, 33, 1, 1)), Shape(33, 1, 20)), 1, 1, kernels, {}, half=True)(x)
    assert np.isnan(y).sum((0, 1, 2)).tolist() == [0] * 7 + [40] + [0] * 12


@pytest.mark.usefixtures("kernels")
def test_the_engine_says_which_arithmetic_runs(build, monkeypatch, variant):
    monkeypatch.setenv("DARKNET_KERNELS", variant)
    net, x = randomise(build(DETECTOR)), torch.rand(1, 3, 32, 32)
    exact, half = darknet.Engine(net), darknet.Engine(net, half=True)
    assert (exact.backend.split(", ")[-1], half.backend.split(", ")[-1]) == ("float32", "int16")
    assert 0 < (half(x) - exact(x)).norm() < 1e-3 * exact(x).norm()
    monkeypatch.setenv("DARKNET_KERNELS", "torch")
    with pytest.warns(darknet.DarknetWarning, match="so it is not used"):
        darknet.Engine(net, half=True)


@needs_shared
@pytest.mark.sweep(every=3)
def test_a_real_model_finds_the_same_from_its_engine_file(cli, monkeypatch, variant):
    monkeypatch.setenv("DARKNET_KERNELS", variant)
    files, picture = model("yolo-fastest-1.1"), SHARED / "images/dog.jpg"
    exact, half = (darknet.Detector(*files, device="cpu", half=half).detect(picture) for half in (False, True))
    assert len(half) == len(exact)
    assert np.abs(half.xyxy[:, None] - exact.xyxy).max(2).min(0).max() < 2  # close scores may change places
    cli("export -out m.dkengine", *files)
    script = "import darknet; print(darknet.Detector('m.dkengine', half=True).detect(sys.argv[1]).xyxy.tolist())"
    assert without_torch(script, picture) == f"{half.xyxy.tolist()}\n"
