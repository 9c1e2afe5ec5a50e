import copy
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import DETECTOR, DEVICES, assert_near, randomise

import darknet
from darknet.graph.model_graph import split_off_decoders
from darknet.nn.lowering import lower_network
from darknet.nn.ops.activations import ACTIVATIONS, ELEMENTWISE, activate
from darknet.runtime import library
from tools.random_networks import random_cfg

VARIANTS = list(library.built_variants())
X = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(1))


def reference(net, x):
    with torch.no_grad():
        return copy.deepcopy(net).eval()(x)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_the_kernels_are_built_and_in_use(build):
    assert darknet.Engine(build(DETECTOR)).backend.startswith("C kernels")


@pytest.mark.parametrize("seed", range(150))
@pytest.mark.sweep(every=3)
def test_random_networks_on_every_path(build, monkeypatch, threads, seed):
    rng = random.Random(seed)
    net = randomise(build(random_cfg(rng)), seed)
    x = torch.randn(rng.choice([1, 1, 2, 5]), *net.input_shape.dims)
    expected = reference(net, x)
    threads(rng.choice([1, 2, 2, 3, 7]) if seed % 5 == 0 else 2)
    for variant in [*VARIANTS, "torch"]:
        monkeypatch.setenv("DARKNET_KERNELS", variant)
        engine = darknet.Engine(net)
        engine(torch.full_like(x, torch.nan))  # whatever a kernel reads by mistake now shows
        assert_near(engine(x), expected, what=variant, typical=expected.std(correction=0))


@pytest.mark.skipif(len(VARIANTS) < 2, reason="this processor runs only one build")
def test_one_run_mixes_two_builds(build, monkeypatch):
    *_, narrow, wide = library.built_variants().values()
    monkeypatch.setattr(wide, "narrow", narrow)
    monkeypatch.setenv("DARKNET_KERNELS", wide.name)
    net = randomise(build("[net] width=32 height=32 channels=3 [conv] filters=3 size=3 [conv] filters=40"))
    engine = darknet.Engine(net)
    assert_near(engine(X), reference(net, X))
    _, few, many = engine.current.program_for(X.shape)[0].calls
    assert few.run_task != many.run_task


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ELEMENTWISE)
def test_activations_hold_from_tiny_to_huge(build, monkeypatch, name, variant):
    monkeypatch.setenv("DARKNET_KERNELS", variant)
    x = torch.cat([torch.linspace(-9, 9, 1001), torch.tensor([0, 1e-20, -30, 30, -200, 200, -1e6, 1e6, torch.nan])])[
        None
    ]
    engine = darknet.Engine(build(f"[net] inputs={x.numel()} [activation] activation={name}"))
    torch.testing.assert_close(engine(x), activate(name, x.double()).float(), rtol=1e-5, atol=2e-6, equal_nan=True)


def test_every_elementwise_activation_has_a_kernel():
    assert {*library.ACTIVATION_CODES} == {*ELEMENTWISE} < set(ACTIVATIONS)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name", ["yolov4-tiny", "yolov7-tiny", "yolov4-csp", "yolov5n", "yolo-fastest-1.1", "darknet19"]
)
def test_stock_networks_at_another_size(name, device):
    net = randomise(darknet.parse_network_cfg(name)).to(device).eval()
    x = torch.rand(2, 3, 96, 160, device=device)
    with torch.no_grad():
        outputs, expected = net.layer_outputs(x), net(x)
    engine = darknet.Engine(net)
    assert_near(engine(x), expected)
    for head, y in zip(net.head_layers, engine.heads(x), strict=True):
        assert y.shape == outputs[head.index - 1].shape
        assert_near(y, outputs[head.index - 1])


def replace_parameter(net):
    net.layers[1].weights = torch.nn.Parameter(net.layers[1].weights * 2)


def write_one_value(net):
    with torch.no_grad():
        net.layers[0].weights[1, 1, 1, 1] = 5


def load_other(net):
    randomise(copy.deepcopy(net), 5).save_weights("other.weights")
    net.load_weights("other.weights")


CHANGES = {
    "load_weights": load_other,
    "load_state_dict": lambda net: net.load_state_dict(randomise(copy.deepcopy(net), 5).state_dict()),
    "train_step": lambda net: net.train_step(X, torch.full((2, 1, 5), 0.5)),
    "statistics": lambda net: net.train()(X),
    "one value": write_one_value,
    "data in place": lambda net: net.layers[0].weights.data.mul_(2),
    "data swapped": lambda net: setattr(net.layers[0].weights, "data", net.layers[0].weights.data * 2),
    "numpy": lambda net: net.layers[1].affine.biases.detach().numpy().fill(1),
    "parameter": replace_parameter,
    "layer": lambda net: net.layers.__setitem__(0, randomise(copy.deepcopy(net.layers[0]), 5)),
}


@pytest.mark.parametrize("kernels", ["", "torch"])
@pytest.mark.parametrize("change", CHANGES)
def test_weights_are_never_stale(build, monkeypatch, change, kernels):
    monkeypatch.setenv("DARKNET_KERNELS", kernels)
    if kernels:  # as on a machine without a compiler
        monkeypatch.setattr("darknet.backends.weight_watcher.built_variants", dict)
    net = randomise(build(DETECTOR))
    engine = darknet.Engine(net)
    before = engine(X)
    CHANGES[change](net)
    assert not torch.allclose(engine(X), before)
    assert_near(engine(X), reference(net, X))


def test_results_and_inputs_are_left_alone(build):
    engine, x = darknet.Engine(randomise(build(DETECTOR))), X.clone()
    first = engine.heads(x)[0]
    kept = first.clone()
    engine.heads(1 - x)
    assert torch.equal(first, kept)
    assert torch.equal(x, X)


def test_any_memory_layout_and_grad_mode(build):
    net = randomise(build(DETECTOR.replace("[yolo]", "[l2norm] [yolo]")))
    engine, expected = darknet.Engine(net), reference(net, X)
    with torch.inference_mode():
        assert_near(engine(X.clone()), expected)
    wide = torch.cat([X, X], 3)[..., :32]
    last = torch.cat([X, X]).contiguous(memory_format=torch.channels_last)
    for x in (wide, last[:2], last[2:], X.double(), X.clone().requires_grad_(), X.flatten(1)):
        assert_near(engine(x), expected)
    assert_near(copy.deepcopy(engine)(X), expected)


@pytest.mark.parametrize(("room", "kept"), [(2**26, 20), (1000, 8)])
def test_programs_are_bounded_by_the_size_of_their_inputs(build, monkeypatch, room, kept):
    monkeypatch.setattr("darknet.backends.protocol._MOST_VALUES", room)
    engine = darknet.Engine(build(DETECTOR))
    assert [engine(torch.rand(1, 3, 8, 8 * n)).shape[1] for n in range(1, 21)] == list(range(1, 21))
    assert len(engine.current.programs) == kept


@pytest.mark.parametrize("openmp", [True, False])
def test_many_threads_share_one_engine(monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(library, "torch_thread_pool", lambda: None)
    net = randomise(darknet.parse_network_cfg("yolo-demo")).eval()
    inputs = [torch.rand(1, 3, 32 * (1 + n % 3), 64) for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(darknet.Engine(net), inputs))
    for x, y in zip(inputs, outputs, strict=True):
        assert_near(y, net(x))


def test_threads_get_inference_from_a_network_in_training_mode(build, monkeypatch):
    net = randomise(build("[net] width=32 height=32 channels=3 [deconv] filters=8 size=3 batch_normalize=1"))
    monkeypatch.setattr(type(net.layers[0]), "lower", darknet.Layer.lower)  # as with a user's own layer
    expected = reference(net, X)
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(darknet.Engine(net), [X] * 100):
            assert_near(y, expected)
    assert all(module.training for module in net.modules())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("openmp", [True, False])
def test_a_fork_after_use_does_not_hang(monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr(library, "torch_thread_pool", lambda: None)
    engine, x = darknet.Engine(darknet.parse_network_cfg("yolo-demo")), torch.rand(8, 3, 128, 128)
    expected = engine(x).numpy()
    if not (child := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(30)
        os._exit(int(not np.array_equal(engine(x).numpy(), expected)))
    assert os.waitpid(child, 0)[1] == 0
    assert np.array_equal(engine(x).numpy(), expected)


def test_wrong_settings_are_refused(build, monkeypatch):
    with pytest.raises(darknet.DarknetError, match="fp16 or bf16, not fp8"):
        darknet.Engine(build(DETECTOR), half="fp8")
    monkeypatch.setenv("DARKNET_KERNELS", "mmx")
    with pytest.raises(darknet.DarknetError, match="DARKNET_KERNELS=mmx"):
        darknet.Engine(build(DETECTOR))


def test_kernels_of_another_system_are_named(tmp_path):
    (path := tmp_path / "_kernels_base.abi3.so").write_bytes(b"not this system's library")
    with pytest.raises(darknet.DarknetError, match="install the package again"):
        library.Kernels("base", path)


def test_the_half_precision_program_on_the_cpu(build):
    from darknet.backends.torch.program import TorchProgram

    net = randomise(build(DETECTOR))
    (y,) = TorchProgram(split_off_decoders(lower_network(net, net.input_shape))[0], X.device, torch.bfloat16, {})(X)
    assert y.dtype == torch.float32
    assert_near(y, darknet.Engine(net).heads(X)[0], 0.03)
    net = randomise(darknet.parse_network_cfg("cifar-small"))
    (y,) = TorchProgram(split_off_decoders(lower_network(net, net.input_shape))[0], X.device, torch.bfloat16, {})(X)
    assert_near(y.sum(1), [1, 1], 1e-6)  # a composite's result is not rounded
