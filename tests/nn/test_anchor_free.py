"""[attention] and [anchor_free], in small networks of their own, with everything that a detector goes through."""

from pathlib import Path

import numpy as np
import pytest
import torch
from kernel_support import in_float64, normal, run_after_other_values
from support import assert_near, randomise
from torch.nn import functional as F
from training_support import steps

import darknet
from darknet.common.shape import Shape
from darknet.graph import operations as ops
from darknet.graph.attention import Attention
from darknet.graph.ir import Graph, Node
from darknet.nn.layers.loss_layer import Target
from darknet.nn.losses import task_aligned
from darknet.runtime.library import Kind, built_variants
from darknet.runtime.program import Program

BODY = """[net] width=32 height=32 channels=3 batch=4 max_batches=6
[conv] batch_normalize=1 filters=32 size=3 stride=4 pad=1 activation=swish
[conv] batch_normalize=1 filters=32 size=3 stride=2 pad=1 activation=swish
[conv] filters=16 activation=linear [route] layers=1 [conv] filters=32 activation=linear [attention] keys=2 heads=2"""


def levels(bins, more=""):
    """Seven layers: boxes and classes in one convolution on layer 0, and in two on layer 5."""
    parts = f"[conv] filters={4 * bins} activation=linear [route] layers=-2 [conv] filters=2 activation=linear"
    first = f"[route] layers=0 {more} [conv] filters={4 * bins + 2} activation=linear"
    return f"{first} [route] layers=5 {more} {parts} [route] layers=-3,-1"


MANY = f"{BODY} {levels(4)} [anchor_free] layers=7,12 classes=2 bins=4 best_class=1"
ONE = f"{BODY} {levels(1)} {levels(1, 'onlyforward=1')} [anchor_free] layers=14,19 one_to_many=7,12"
ONE += " classes=2 bins=1 top_k=20"
both_kinds = pytest.mark.parametrize("compact", [MANY, ONE], ids=["one to many", "one to one"])
PICTURE = np.random.default_rng(0).integers(256, size=(40, 56, 3), dtype=np.uint8)


def test_attention_is_the_usual_one(build):
    net = randomise(build(BODY)).eval()
    outputs = net.layer_outputs(torch.rand(2, 3, 32, 24))
    queries, keys, values = (x.flatten(2).unflatten(1, (2, -1)).mT for x in (*outputs[2].chunk(2, 1), outputs[4]))
    assert_near(outputs[5], F.scaled_dot_product_attention(queries, keys, values).mT.reshape(2, 32, 4, 3))


@pytest.mark.parametrize("variant", built_variants())
@pytest.mark.parametrize(
    ("heads", "key_size", "value_size", "sides"), [(1, 1, 1, (1, 1)), (3, 5, 11, (7, 9)), (2, 32, 64, (8, 8))]
)
def test_the_attention_kernel(variant, heads, key_size, value_size, sides):
    first = 2 * heads * key_size
    x = Node(ops.Input(Shape(first + heads * value_size, *sides)))
    parts = Node(ops.Slice(first, heads * value_size), (x,)), Node(ops.Slice(0, first), (x,))
    y = Node(Attention(heads), parts)
    graph, values = Graph((x, *parts, y), (y,)), 3 * normal(2, *x.shape)
    program = Program(graph, 2, 2, built_variants()[variant], {})
    assert Kind.ATTENTION in [call.kind for call in program.calls]
    assert_near(run_after_other_values(program, values)[0], in_float64(graph, values)[0])


@both_kinds
@pytest.mark.parametrize(
    ("name", "options"),
    [("m.dkengine", {}), ("m.onnx", {"dynamic": True}), ("m.onnx", {"raw": True}), ("m.onnx", {"nms": True})],
)
def test_every_export_finds_the_same(build, compact, name, options):
    net = randomise(build(compact)).eval()
    (darknet.export_onnx if name == "m.onnx" else darknet.export_engine)(net, name, **options)
    expected, found = (darknet.Detector(source).detect(PICTURE) for source in (net, name))
    assert (len(found) == 20) == (compact == ONE)
    assert_near(found.confidence, expected.confidence)
    assert_near(found.xywh, expected.xywh, 1e-3)


@both_kinds
def test_every_way_to_run_it_gives_the_same_rows(build, compact):
    net, x = randomise(build(compact)).eval(), torch.rand(2, 3, 32, 48)
    rows = net(x).detach()
    assert_near(darknet.Engine(net)(x), rows)
    for engine in (darknet.Engine(net, half=True), darknet.Engine(net, int8=x)):
        assert (engine(x) - rows).abs().max() < 0.05
    for made in (torch.jit.trace(net, x[:1]), torch.export.export(net, (x,)).module()):
        assert_near(made(x), rows)
    net.save_weights("net.weights")
    stand_in = darknet.dnn.readNetFromDarknet("net.cfg", "net.weights")
    stand_in.setInput(x.numpy())
    assert_near(stand_in.forward()[..., :5], rows[..., :5])
    slim = darknet.prune(net, 0.25, by="channel")
    assert (slim(x).shape, slim.weights_size() < net.weights_size()) == (rows.shape, True)
    with pytest.raises(darknet.DarknetError, match=r"\[attention\] is a section that C Darknet does not have"):
        darknet.for_c_darknet(net)


@pytest.mark.parametrize("options", [{"augment": True}, {"tile": 32}])
def test_several_views_of_a_one_to_one_network_do_get_nms(build, options):
    detector = darknet.Detector(build(ONE), **options)  # whose boxes start out large
    assert len(detector.detect(PICTURE, 0, nms=0.05)) < len(detector.detect(PICTURE, 0, nms=0.95))


@both_kinds
def test_selecting_on_a_device_is_as_on_the_host(build, compact):
    from darknet.backends.protocol import Thresholds
    from darknet.backends.torch import nms

    net = randomise(build(compact)).eval()
    detector, head = darknet.Detector(net), net.head_layers[0]
    maps = detector.model.engine.heads(torch.as_tensor(detector.pipeline.inputs([PICTURE])))
    (table,) = nms.select([head.decoder] * 2, (32, 32), head.nms, Thresholds(0.25, 0.45), torch.ones(2), *maps)
    assert_near(table[table[:, nms.KEPT] > 0, nms.SCORE], detector.detect(PICTURE).confidence)


TRUTH = torch.tensor([[[0.3, 0.4, 0.5, 0.5, 0], [0.5, 0.5, 0.6, 0.4, 1]], [[0] * 5] * 2] * 2)


@both_kinds
def test_the_loss_is_the_same_in_pieces_and_as_a_device_computes_it(build, monkeypatch, compact):
    net, x = randomise(build(compact)), torch.rand(4, 3, 32, 32)

    def loss_and_gradient():
        net.seen = 0
        loss = net.loss(x, TRUTH)
        return loss, *torch.autograd.grad(loss, net.layers[0].weights)

    expected = loss_and_gradient()
    monkeypatch.setattr(task_aligned, "_MOST_PAIRS", 1)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    for actual, own in zip(loss_and_gradient(), expected, strict=True):
        assert_near(actual, own, 1e-3)
    monkeypatch.undo()
    assert net.loss(x, TRUTH * 0).isfinite()
    head, target = net.head_layers[0], Target(TRUTH.to("meta"), (32, 32), 4)
    assert head.loss(torch.empty(4, head.outputs, device="meta"), target)[1].is_meta  # nothing waits for a value


@pytest.mark.usefixtures("project")
@both_kinds
def test_fit_changes_the_classes_and_keeps_those_it_knows(cli, build, compact):
    old = randomise(build(compact))
    old.save_weights("net.weights")
    Path("net.names").write_text("blue\ngreen\n")
    Path("obj.names").write_text("green\nred\nother\n")
    Path("obj.data").write_text(Path("obj.data").read_text().replace("classes = 2", "classes = 3"))
    cli("detector new obj.data net.cfg net.weights -out new")
    new = darknet.Detector("new.cfg", "new.weights").model.network()
    x = torch.rand(1, 3, 32, 32)
    assert_near(new(x)[..., :6], old.eval()(x)[..., [0, 1, 2, 3, 4, 6]])
    Path("hyp.yaml").write_text("box: 5\ndfl: 1\n")
    assert steps(
        cli("detector train obj.data net.cfg net.weights -fit -map -max_batches 2 -workers 0 -hyp hyp.yaml")
    ) == [1, 2]
    assert "box_gain=5\n" in Path("runs/train/exp/net.cfg").read_text()


@both_kinds
@pytest.mark.sweep(every=2)
def test_it_learns_its_boxes_from_scratch(build, compact):
    net, x = build(compact.replace("max_batches=6", "max_batches=150")), torch.rand(2, 3, 32, 32)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(150):
        optimizer.zero_grad()
        net.loss(x, TRUTH[:2]).backward()
        optimizer.step()
    first, second = darknet.Detector(net).detect_many(x, 0.4)
    assert (sorted(first.class_id), len(second)) == ([0, 1], 0)
    assert first.xywh[np.argsort(first.class_id)] == pytest.approx(TRUTH[0, :, :4].numpy(), abs=0.05)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("classes=2", "classes=3", "gets 18 channels, but needs 4 x bins"),
        ("heads=2", "heads=3", "cannot share 32 values among 3 heads"),
        ("keys=2", "keys=0", "but queries and keys of"),
        ("layers=7,12", "layers=7,12 one_to_many=7,12", "needs top_k="),
        ("layers=7,12", "layers=7,12 one_to_many=12,7 top_k=9", "the same sizes"),
    ],
)
def test_a_mistake_points_at_its_section(build, old, new, message):
    with pytest.raises(darknet.DarknetError, match=rf"net.cfg:\d+: .*{message}"):
        build(MANY.replace(old, new))
