"""The C kernels' forward and backward passes, against autograd in float64."""

import copy
import random
from functools import partial

import pytest
import torch
from support import DETECTOR, assert_near, randomise, seeds
from torch.nn import functional as F

from darknet.backends.training import resampling
from darknet.backends.training.accelerator import forward_on_kernels
from darknet.backends.training.block import run_block
from darknet.backends.training.block_calls import Block, backward_launch, forward_launch
from darknet.backends.training.joining import Joins
from darknet.backends.training.launch import readable
from darknet.nn import backprop
from darknet.nn.ops.windows import max_pool
from darknet.runtime.library import built_variants
from tools.random_networks import random_cfg

each_build = pytest.mark.parametrize("kernels", built_variants().values(), ids=built_variants())


def results(function, *inputs):
    """The output, and the inputs' gradients for a fixed random gradient of the output."""
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    gradient = torch.randn(y.shape, generator=torch.Generator().manual_seed(1))
    return y, *torch.autograd.grad(y, inputs, gradient.to(y))


def convolve(x, kernel, block, kernels):
    return run_block(x, kernel, None, torch.zeros(len(kernel)), block, (None, None), kernels)[0]


def assert_same_as_torch(own, plain, *inputs, tolerance=1e-4):
    for actual, expected in zip(results(own, *inputs), results(plain, *(x.double() for x in inputs)), strict=True):
        assert_near(actual, expected, tolerance)


def through(net, kernels):
    """The network as a function, on these kernels or with None on torch alone."""

    def run(x):
        fast_forward = kernels and partial(forward_on_kernels, kernels, Joins(net.layers), False)
        return backprop.walk(net.layers, x, partial(backprop.call_layer, fast_forward=fast_forward))[
            len(net.layers) - 1
        ]

    return run


@pytest.fixture(params=[1, 3])
def threads(request, monkeypatch):
    """And one picture at a time for each thread, as with large maps."""
    monkeypatch.setattr("darknet.runtime.schedule._GROUP_FLOATS", 1)
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


def random_convolution(seed):
    rng = random.Random(seed)
    c, size = rng.choice([1, 3, 8, 12, 16, 33, 128]), rng.choice([1, 1, 2, 3, 3, 3, 5, 6, 7])
    groups, filters = (c, c) if rng.random() < 0.3 else (1, rng.choice([1, 4, 8, 24, 40, 255]))
    stride = rng.choice([(1, 1), (1, 1), (2, 2), (3, 1)])
    window = Block(filters, size, stride, rng.choice([size // 2, size // 2, 0, size]), rng.choice([1, 1, 1, 2]), groups)
    h, w = (window.span + rng.choice([0, 1, 5, 12, 50 if c < 16 else 9]) for _ in range(2))
    x = torch.randn(rng.choice([1, 4]), h, w, c + 8).permute(0, 3, 1, 2)[:, 8:]  # some of a wider map's channels
    x = rng.choice([x, x.contiguous(), x.contiguous(memory_format=torch.channels_last)])
    return window, x, torch.randn(filters, c // groups, size, size)


@each_build
@pytest.mark.usefixtures("threads")
def test_convolutions_of_any_shape(kernels):
    for window, *inputs in map(random_convolution, seeds(120)):
        assert_same_as_torch(
            lambda x, k, window=window: convolve(x, k, window, kernels),
            lambda x, k, window=window: F.conv2d(x, k, None, *window[2:6]),
            *inputs,
        )


@pytest.fixture(params=["int16", "AMX"])
def tolerance_in_half(request, kernels, monkeypatch):
    """Every product takes that arithmetic, however small. The builds without AMX have a stand-in for it."""
    if request.param == "AMX" and kernels.name == "avx512" and not kernels.has_amx:
        pytest.skip("this processor has no AMX")
    monkeypatch.setattr(kernels, "has_amx", request.param == "AMX")
    monkeypatch.setattr(kernels, "int16_arithmetic", "int16")
    for name in ("_int16_pays", "_fills_amx_tiles", "_int16_gradient_pays"):
        monkeypatch.setattr(f"darknet.runtime.schedule.{name}", lambda *_: True)
    yield 8e-3 if request.param == "AMX" else 2e-3
    forward_launch.cache_clear()
    backward_launch.cache_clear()


def relative_error(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm().clamp_min(1e-30))


@each_build
@pytest.mark.usefixtures("threads")
def test_convolutions_of_any_shape_in_16_bits(kernels, tolerance_in_half):
    errors = []
    for seed in seeds(80):
        window, x, kernel = random_convolution(seed)
        x, window = x * 10.0 ** (seed % 13 - 6), window._replace(half=True)
        results(lambda x, k, window=window: convolve(x, k, window, kernels), x * torch.nan, kernel)  # fills the scratch
        own = results(lambda x, k, window=window: convolve(x, k, window, kernels), x, kernel)
        plain = results(lambda x, k, window=window: F.conv2d(x, k, None, *window[2:6]), x.double(), kernel.double())
        errors.append([relative_error(*pair) for pair in zip(own, plain, strict=True)])
        assert all(error < tolerance_in_half for error in errors[-1]), (seed, errors[-1])
    assert all(max(own) > 1e-5 for own in zip(*errors, strict=True)), "each of the three passes is narrow somewhere"


@each_build
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("filters", [1, 8, 19, 64])
@pytest.mark.parametrize("scale", [1e-2, 1, 1e4])
def test_batch_norm_on_a_product_that_is_kept_in_16_bits(build, kernels, filters, scale):
    cfg = f"[net] width=9 height=7 channels=5 [conv] filters={filters} activation=swish batch_normalize=1"
    layer = randomise(build(cfg)).layers[0]
    plain, x = copy.deepcopy(layer).double(), scale * (3 * torch.randn(5, 5, 7, 9) + 5)
    own = results(lambda x: forward_on_kernels(kernels, Joins(), True, layer, [x]), x)
    for actual, expected in zip(own, results(plain.forward, x.double()), strict=True):
        assert relative_error(actual, expected) < 2e-3
    assert_near(layer.affine.rolling_variance, plain.affine.rolling_variance, 1e-3)


@each_build
@pytest.mark.usefixtures("threads")
@pytest.mark.sweep(every=5)
def test_a_kernel_too_large_for_a_copy_per_thread(kernels):
    x, kernel = torch.randn(4, 400, 26, 26), torch.randn(350, 400, 3, 3)
    assert_same_as_torch(
        lambda x, k: convolve(x, k, Block(350, 3, padding=1), kernels),
        lambda x, k: F.conv2d(x, k, padding=1),
        x,
        kernel,
        tolerance=2e-4,  # among a million sums this long, Winograd's worst rounding error is about 1e-4
    )


@each_build
@pytest.mark.parametrize(("size", "stride", "padding"), [(2, 2, 1), (2, 1, 1), (5, 1, 4), (3, 2, 2), (2, 3, 0)])
def test_the_first_of_equal_maxima_takes_the_gradient(kernels, size, stride, padding):
    window, x = (size, (stride, stride), padding), torch.randint(3, (2, 11, 9, 10)).float()
    assert_same_as_torch(lambda x: resampling.max_pool(x, *window, kernels)[0], lambda x: max_pool(x, *window), x)


@each_build
@pytest.mark.parametrize(
    "activation", ["linear", "relu", "leaky", "relie", "mish", "swish", "logistic", "relu6", "elu"]
)
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("keys", ["batch_normalize=0", "batch_normalize=1", "batch_normalize=1 frozen"])
def test_batch_norm_with_its_activation(build, kernels, activation, keys):
    cfg = f"[net] width=9 height=7 channels=5 [conv] filters=19 activation={activation} {keys.split()[0]}"
    layer = randomise(build(cfg)).layers[0]
    layer.affine.frozen = "frozen" in keys
    plain, x = copy.deepcopy(layer).double(), 3 * torch.randn(5, 5, 7, 9) + 5
    own, expected = forward_on_kernels(kernels, Joins(), False, layer, [x]), plain.forward(x.double())
    for y in (own, expected):
        (y * torch.linspace(-1, 2, y.numel()).view(y.shape).sin()).sum().backward()
    assert_near(own, expected)
    for (name, a), b in zip(
        layer.state_dict(keep_vars=True).items(), plain.state_dict(keep_vars=True).values(), strict=True
    ):
        assert_near(*((a.grad, b.grad) if a.requires_grad else (a, b)), 5e-4, name)


@each_build
@pytest.mark.parametrize("seed", range(25))
def test_random_networks_give_the_same_input_gradient(build, kernels, seed):
    net = randomise(build(random_cfg(random.Random(seed), 20).replace("batch_normalize=1", "batch_normalize=0"))).eval()
    plain = copy.deepcopy(net).double()
    assert_same_as_torch(through(net, kernels), through(plain, None), torch.randn(2, *net.input_shape.dims))


WIDE = "[conv] filters=16 size=3 pad=1 batch_normalize=1 activation=swish"
HALF = "[route] layers=0 groups=2"
JOINED = {
    "convolutions": f"{WIDE} {WIDE} [conv] filters=32 [route] layers=-1,-3,-2",
    "a shortcut": f"{WIDE} {WIDE} [shortcut] from=-2 [route] layers=-3,-1",
    "one map twice": f"{WIDE} [route] layers=-1,-1",
    "one map in two routes": f"{WIDE} {WIDE} [route] layers=-1,-2 {WIDE} [route] layers=-4,-1,-2",
    "an upsampled map": f"{WIDE} {WIDE} stride=2 [upsample] stride=2 [route] layers=-1,-3",
    "a scaled upsampled map": f"{WIDE} {WIDE} stride=2 [upsample] stride=2 scale=3 [route] layers=-1,-3",
    "a map upsampled by 3": f"{WIDE} {WIDE} stride=3 [upsample] stride=3 [route] layers=-3,-1",
    "an activation of torch's": f"{WIDE} [conv] filters=16 activation=elu [route] layers=-1,-2",
    "a blurred map": f"{WIDE} {WIDE} antialiasing=1 [route] layers=-1,-2",
    "pools": f"{WIDE} [maxpool] size=3 stride=1 [route] layers=-2 [maxpool] size=5 stride=1 [route] layers=-1,-3,-4",
    "a strided reader": f"{WIDE} {WIDE} stride=2 [upsample] stride=2 [shortcut] from=-3",
    "a depthwise reader": f"{WIDE} {WIDE} groups=16 [shortcut] from=-2",
    "a reader that leads nowhere": f"{WIDE} {WIDE} [route] layers=-2 [maxpool] size=2 [route] layers=-4",
    "both halves and the whole": f"{WIDE} {HALF} {HALF} group_id=1 {WIDE} [route] layers=0,1,3",
    "few channels": f"{WIDE} [conv] filters=4 batch_normalize=1 [conv] filters=24 [route] layers=-1,-2",
    "halves": f"{WIDE} {WIDE} [route] layers=-1,-2 groups=2 group_id=1",
}


@each_build
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("layers", JOINED.values(), ids=JOINED)
def test_a_route_joins_maps_that_were_written_in_place(build, kernels, layers):
    net = randomise(build(f"[net] width=12 height=6 channels=3 {layers} {WIDE}")).train()
    plain, x = copy.deepcopy(net).double(), torch.randn(5, 3, 6, 12)
    assert_same_as_torch(through(net, kernels), through(plain, None), x, tolerance=5e-4)
    with torch.no_grad():
        for is_training in (True, False):  # in the second, the blocks are frozen
            own, expected = through(net.train(is_training), kernels), through(plain.train(is_training), None)
            assert_near(own(x), expected(x.double()), 5e-4)


def first_and_joined(net):
    x, layers = torch.randn(2, 3, 6, 12), list(net.layers)
    with net.accelerator.mini_batch(layers, x, None) as fast_forward:
        outputs = backprop.walk(layers, x, partial(backprop.call_layer, fast_forward=fast_forward), keep=[0])
    return outputs[0], outputs[len(layers) - 1]


@pytest.mark.skipif(not built_variants(), reason="needs the C kernels")
def test_maps_share_memory_unless_a_hook_might_change_one(build):
    net = build(f"[net] width=12 height=6 channels=3 {WIDE} {WIDE} [route] layers=0,1").train()
    first, joined = first_and_joined(net)
    assert first.data_ptr() == joined.data_ptr()
    net.layers[2].register_forward_hook(lambda _layer, _inputs, y: y.zero_())
    first, joined = first_and_joined(net)
    assert first.any()
    assert not joined.any()


def test_pytorchs_hooks_still_see_a_layer_in_training(build):
    net, calls = build(DETECTOR), []
    net.layers[0].affine.register_forward_hook(lambda *_: calls.append("norm"))
    net.layers[1].register_forward_pre_hook(lambda *_: calls.append("conv"))
    net.train_step(torch.rand(4, 3, 32, 32), torch.zeros(4, 1, 5))
    assert calls == ["norm", "conv"]


def test_a_tensor_is_read_in_place_only_if_both_halves_of_its_last_pixel_fit_whole_vectors():
    for kernels in built_variants().values():
        for vectors, is_in_place in ((3, False), (4, True)):
            x = torch.zeros(1, 2, 2, vectors * kernels.lanes).permute(0, 3, 1, 2)
            assert (readable(x, kernels)[0] is x) == is_in_place
