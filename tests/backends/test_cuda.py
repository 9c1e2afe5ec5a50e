"""The CUDA path. What needs no GPU runs without one."""

import copy
import gc
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from support import DETECTOR, assert_near, cases, cfg_text, load_case, needs_cuda, randomise

import darknet
from darknet.backends.torch import cuda_graph
from darknet.backends.torch.cuda_graph import Replay
from darknet.backends.torch.program import TorchProgram
from darknet.formats.cfg import cfg_from_text
from darknet.nn.lowering import lower_network
from darknet.nn.ops.activations import activate
from tools.random_networks import random_cfg

X = torch.rand(2, 3, 32, 32)
PRECISIONS = [(False, 1e-4), ("fp16", 0.01), ("bf16", 0.06)]
# Deep enough to be split, and with convolutions that write into concatenations, one of them twice.
JOINED = """[net] width=5 height=4 channels=96 [conv] filters=96 size=3 pad=1 activation=mish
[conv] filters=96 size=3 pad=1 activation=swish [shortcut] from=0 activation=leaky
[conv] filters=96 groups=96 size=5 pad=1 activation=relu6 [maxpool] size=3 stride=1 [route] layers=-1,-2,0,-2
[conv] filters=7 activation=logistic [route] layers=-1,2 [conv] filters=9 size=3 pad=1 stride=2 activation=relie"""


@pytest.fixture(params=[pytest.param("cuda", marks=needs_cuda)])
def on_gpu():
    pass


def seeded_case(seed, largest_side):
    rng = random.Random(seed)
    text = cfg_text(random_cfg(rng, largest_side) if seed else JOINED)
    net = randomise(darknet.parse_network_cfg(cfg_from_text(text, "net.cfg")), seed).eval().requires_grad_(False)
    return net, torch.randn(rng.choice([1, 1, 2, 5]), *net.input_shape.dims)


def test_cuda_graphs_are_captured_one_at_a_time(monkeypatch):
    capturing, crowds = [], []

    @contextmanager
    def capture(recording, **_):
        capturing.append(recording)
        time.sleep(0.1)
        crowds.append(len(capturing))
        yield
        capturing.pop()

    monkeypatch.setattr(torch, "cuda", MagicMock(graph=capture, is_current_stream_capturing=lambda: False))
    plans = [Replay(MagicMock(return_value=[X])) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda plan: [plan(X) for _ in range(4)], plans))
    assert crowds == [1, 1]


def test_a_warm_up_never_overlaps_another_threads_capture(monkeypatch):
    monkeypatch.setattr(torch, "cuda", MagicMock(is_current_stream_capturing=lambda: False))
    plan = Replay(lambda _: [cuda_graph._CAPTURE_LOCK.locked()])  # noqa: SLF001
    assert [plan(X), plan(X)] == [[True], [True]]


def test_a_capture_collects_garbage_before_it_and_survives_its_own_failure(monkeypatch):
    class OldGraph:
        pass

    streams, seen = [], []

    @contextmanager
    def stream(own):
        streams.append(own)
        try:
            yield
        finally:
            streams.clear()

    def capture(*_, **__):
        seen.append((gc.isenabled(), old()))
        streams.append("left behind by torch")
        raise RuntimeError("operation failed during capture")

    monkeypatch.setattr(torch, "cuda", MagicMock(graph=capture, stream=stream, is_current_stream_capturing=bool))
    plan = Replay(lambda x: [x + 1])
    cycle = OldGraph()
    cycle.own, old = cycle, weakref.ref(cycle)
    del cycle
    with pytest.warns(darknet.DarknetWarning, match="no CUDA graph"):
        assert all(torch.equal(plan(X)[0], X + 1) for _ in range(5))
    assert (seen, streams, gc.isenabled()) == ([(False, None)], [], True)


@pytest.mark.parametrize("searches", [False, True])
def test_inference_asks_cudnn_for_true_float32_and_no_search(build, monkeypatch, searches):
    layers = "[conv] filters=4 size=3 stride=2 antialiasing=1 [deconvolutional] filters=2 size=2 stride=2"
    net, calls, convolution = randomise(build(f"[net] width=32 height=32 channels=3 {layers}")), [], torch._convolution
    expected, program = net.eval()(X), TorchProgram(lower_network(net, net.input_shape), X.device, X.dtype, {})
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", searches)
    monkeypatch.setattr(torch.Tensor, "is_cuda", True, raising=False)
    monkeypatch.setattr(torch, "_convolution", lambda *given: calls.append(given) or convolution(*given))
    for y in (net(X), *program(X)):
        assert_near(y, expected)
    transposed, search, tf32 = ([call[place] for call in calls] for place in (6, 9, 12))
    assert (transposed, set(search), set(tf32)) == ([False, False, True] * 2, {searches}, {False})


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    net, x = seeded_case(seed, 60)
    expected = net(x)
    half, tolerance = PRECISIONS[seed % 6 == 5]
    engine = darknet.Engine(net.cuda(), half=half)
    for _ in range(3):
        engine(torch.full_like(x, torch.nan))  # whatever a kernel reads by mistake now shows
    assert_near(engine(x), expected, tolerance, typical=expected.std(correction=0))


@pytest.mark.usefixtures("on_gpu", "quiet")
@pytest.mark.parametrize("folder", cases("forward"))
def test_every_kind_of_layer_against_the_cpu(folder):
    net, _, data = load_case(folder)
    x = torch.from_numpy(data["input"])
    expected, engine = net.eval()(x), darknet.Engine(net.cuda())
    for _ in range(4):
        net.reset_state()
        assert_near(engine(x), expected)


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize("name", ["relu", "relu6", "leaky", "relie", "logistic", "swish", "mish"])
def test_activations_hold_from_tiny_to_huge(build, name):
    x = torch.cat([torch.linspace(-9, 9, 1001), torch.tensor([0, 1e-20, -30, 30, -200, 200, -1e6, 1e6, torch.nan])])
    net = build(f"[net] width={len(x)} height=1 channels=1 [conv] filters=1 activation={name}").requires_grad_(False)
    net.layers[0].weights.fill_(1)
    y = darknet.Engine(net.cuda())(x[None]).flatten().cpu()
    torch.testing.assert_close(y, activate(name, x.double()).float(), rtol=1e-5, atol=2e-6, equal_nan=True)


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize(("name", "batch"), [("yolov4", 1), ("yolov4-tiny", 24)])
def test_float32_is_not_rounded_to_tf32(monkeypatch, name, batch):
    net, x = randomise(darknet.parse_network_cfg(name)).cuda().eval(), torch.rand(batch, 3, 416, 416, device="cuda")
    exact = darknet.Engine(copy.deepcopy(net).double()).heads(x.double())
    for y, expected in zip(darknet.Engine(net).heads(x), exact, strict=True):
        assert_near(y, expected, 1e-5)


@pytest.mark.usefixtures("on_gpu")
@pytest.mark.parametrize(("half", "tolerance"), PRECISIONS)
def test_graphs_follow_inputs_and_weights(half, tolerance):
    net = randomise(darknet.parse_network_cfg("yolo-demo")).eval()
    engine = darknet.Engine(copy.deepcopy(net).cuda(), half=half)
    for seed in range(2):
        engine.net.load_state_dict(randomise(net, seed).state_dict())
        inputs = torch.rand(6, 1, 3, 64, 64)
        for x, y in zip(inputs, [engine.heads(x.cuda())[0] for x in inputs], strict=True):
            assert_near(y, net.layer_outputs(x)[-2], tolerance)


@pytest.mark.usefixtures("on_gpu")
def test_a_detector_follows_pictures_and_thresholds_from_several_threads(build):
    net = randomise(build(DETECTOR + " nms_kind=diounms"))
    cpu, gpu = (darknet.Detector(copy.deepcopy(net), device=device, letter_box=True) for device in ("cpu", 0))
    pictures = [np.random.default_rng(n).integers(0, 256, (20 + 3 * n, 50, 3), np.uint8) for n in range(16)]
    for thresh in (0.1, 0.25):
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(gpu.detect, pictures, [thresh] * len(pictures)))
        for picture, found in zip(pictures, results, strict=True):
            expected = cpu.detect(picture, thresh)
            assert found.class_id.tolist() == expected.class_id.tolist() != []
            assert_near(found.xyxy, expected.xyxy)
