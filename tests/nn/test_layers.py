"""What the recorded cases do not cover."""

from pathlib import Path

import pytest
import torch
from support import DETECTOR, assert_near, cases, load_case, randomise

import darknet
from darknet.nn.layers.loss_layer import Target
from darknet.nn.layers.registry import REGISTRY

FLAT = "[net] inputs=3 batch=3 time_steps=3 "
MAPS = "[net] width=3 height=2 channels=2 batch=2 time_steps=3 "
RECURRENT = [
    FLAT + "[gru] output=2",
    FLAT + "[gru] output=2 tanh=1 batch_normalize=1",
    FLAT + "[lstm] output=2",
    FLAT + "[lstm] output=2 batch_normalize=1",
    FLAT + "[rnn] output=2 hidden=3 shortcut=1 batch_normalize=1 activation=tanh",
    MAPS + "[crnn] output=1 hidden=2 pad=1 shortcut=1 activation=tanh",
    MAPS + "[conv_lstm] output=1 pad=1 peephole=1",
    MAPS + "[conv_lstm] output=2 size=1 bottleneck=1 batch_normalize=1 lstm_activation=swish",
]


def rows_for(net):
    return torch.randn(net.options.batch * net.time_steps, *net.input_shape.dims, dtype=torch.float64)


@pytest.mark.parametrize("compact", RECURRENT)
def test_the_update_is_the_finite_difference_gradient_through_time(build, compact):
    net = randomise(build(compact.replace("[net]", "[net] learning_rate=1 decay=0") + " [cost]")).double()
    x = rows_for(net)
    truth = torch.randn(len(x), net.layers[0].outputs, dtype=torch.float64)
    start = torch.nn.utils.parameters_to_vector(net.parameters()).detach()

    def cost(theta):
        torch.nn.utils.vector_to_parameters(theta.clone(), net.parameters())
        return (net(x).flatten(1) - truth).square().sum().item() / 2 / len(x)

    slopes = [(cost(start + step) - cost(start - step)) / 2e-6 for step in torch.eye(len(start)).double() * 1e-6]
    cost(start)
    net.train_step(x, truth)
    assert_near(start - torch.nn.utils.parameters_to_vector(net.parameters()), torch.tensor(slopes), 1e-5)


@pytest.mark.parametrize("compact", RECURRENT)
def test_state_carries_over_until_a_reset(build, compact):
    net = randomise(build(compact)).double().eval()
    x = rows_for(net)
    whole = net(x)
    assert not torch.allclose(net(x), whole)
    net.reset_state()
    net.time_steps = 1
    assert_near(torch.cat([net(step) for step in x.chunk(3)]), whole, 1e-9)


def test_rows_must_be_whole_steps(build):
    with pytest.raises(darknet.DarknetError, match="not a multiple of time_steps=3"):
        build(RECURRENT[0])(torch.zeros(4, 3))


@pytest.mark.parametrize("key", ["binary", "xnor"])
def test_binary_kernels_learn_straight_through(build, key):
    layer = build(f"[net] width=1 height=1 channels=2 [conv] {key}=1 activation=linear").layers[0]
    layer.weights.data.copy_(torch.tensor([1.0, -3.0]).view(1, 2, 1, 1))
    y = layer(torch.tensor([0.5, -4.0]).view(1, 2, 1, 1))
    delta = layer.backward(torch.ones_like(y))
    expected = {"binary": (9, [2, -2], [-0.5, 4]), "xnor": (4, [2, 0], [-1, 1])}[key]
    assert (y.item(), delta.flatten().tolist(), layer.weights.grad.flatten().tolist()) == expected


def test_dropout_works_in_place_in_training_only(build):
    net = build("[net] inputs=4000 [activation] [dropout] probability=.25 [route] layers=0")
    y = net(torch.ones(1, 4000))
    assert y.unique().tolist() == pytest.approx([0, 4 / 3])
    assert y.mean() == pytest.approx(1, abs=0.04)
    assert net.eval()(torch.ones(1, 4000)).min() == 1


def test_dropblock_drops_squares(build):
    net = build("[net] width=12 height=12 channels=200 [dropout] probability=.1 dropblock=1 dropblock_size_abs=3")
    y = net(torch.ones(1, 200, 12, 12))
    dropped = (y == 0).flatten(2).sum(2)
    assert dropped[dropped > 0].min() == 9
    assert (y.mean(), (y == 0).float().mean()) == (pytest.approx(1), pytest.approx(0.1, abs=0.02))


def test_crop_moves_and_flips_in_training(build):
    net = build("[net] width=3 height=1 channels=1 [crop] crop_width=2 flip=1 noadjust=1")
    seen = {tuple(net(torch.tensor([[[[0.0, 1, 2]]]])).flatten().tolist()) for _ in range(60)}
    assert seen == {(0, 1), (1, 2), (1, 0), (2, 1)}


def test_every_section_is_in_a_recorded_case():
    with pytest.warns(darknet.DarknetWarning):
        covered = {layer.kind for case in cases("forward") for layer in load_case(case.values[0])[0].layers}
    not_in_c = ("attention", "anchor_free", "masks", "keypoints", "rotated")
    assert {entry.names[0] for entry in REGISTRY.values()} - covered == {"contrastive", *not_in_c}


def test_contrastive_passes_its_input_on(build):
    assert build("[net] inputs=2 [contrastive]").eval()(torch.tensor([[1.0, 2.0]])).tolist() == [[1, 2]]


@pytest.mark.parametrize("head", ["[yolo] iou_loss=ciou iou_thresh=.2", "[region]"])
def test_no_truths_and_unknown_classes_are_background(build, head):
    compact = DETECTOR.replace("[yolo] mask=0", head)
    truths = [torch.zeros(4, 0, 5), torch.zeros(4, 3, 5), torch.tensor([[[0.5, 0.5, 0.2, 0.2, 9]]] * 4)]
    x = torch.rand(4, 3, 32, 32)
    assert len({randomise(build(compact)).train_step(x, truth) for truth in truths}) == 1


def head_delta(net, truth, x=None, seen=10**6):
    head = net.layers[0]
    y = head.forward(torch.zeros(1, *net.input_shape.dims) if x is None else x)
    return head.loss(y, Target(torch.tensor([truth]), (net.input_shape.w, net.input_shape.h), seen))[0][0]


def test_a_box_on_the_far_edge_goes_to_the_last_cell(build):
    delta = head_delta(build("[net] width=2 height=2 channels=6 [yolo] classes=1"), [[1.0, 1.0, 0.1, 0.1, 0]])
    assert delta[4].tolist() == [[-0.5, -0.5], [-0.5, 0.5]]


def test_map_renumbers_the_truths(build):
    Path("a.map").write_text("2\n0\n")
    net = build("[net] width=1 height=1 channels=8 [yolo] classes=3 map=a.map")
    assert head_delta(net, [[0.5, 0.5, 0.5, 0.5, 0]])[5:].flatten().tolist() == [-0.5, -0.5, 0.5]


@pytest.mark.parametrize(
    ("classfix", "objectness", "first_class"), [(0, 0, 0), (-1, 0.125, 0), (1, 0, 0.5), (2, 0, 0.25)]
)
def test_classfix_on_an_ignored_prediction(build, classfix, objectness, first_class):
    net = build(f"[net] width=1 height=1 channels=14 [region] classes=2 num=2 softmax=1 classfix={classfix}")
    second_anchor = head_delta(net, [[0.5, 0.5, 0.5, 0.5, 0]]).flatten()[7:]
    assert second_anchor[4:6].tolist() == [objectness, first_class]


def test_a_corner_point_decodes_to_the_box_that_it_is_trained_towards(build):
    net = build("[net] width=4 height=4 channels=10 [gaussian_yolo] classes=1 anchors=2,2 yolo_point=left_top")
    delta = head_delta(net, [[0.625, 0.625, 0.5, 0.5, 0]])
    assert (delta[8] > 0).nonzero().tolist() == [[1, 1]]
    assert not delta[0:8:2].any()
    assert net.eval()(torch.zeros(1, 10, 4, 4))[0, 5, :4].tolist() == [0.625, 0.625, 0.5, 0.5]


@pytest.mark.parametrize(
    ("dialect", "hier", "expected"),
    [("pjreddie", 0.5, [0, 0, 0.8, 0]), ("pjreddie", 0.95, [0.8, 0, 0, 0]), ("alexeyab", 0.5, [0, 0, 0.72, 0])],
)
def test_a_tree_gives_one_class_per_box(build, dialect, hier, expected):
    Path("a.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\n")
    head = build("[net] width=1 height=1 channels=9 [region] classes=4 tree=a.tree", dialect).layers[0]
    x = torch.tensor([1, 1, 1, 1, 4, 0.9, 0.1, 0.8, 0.2]).log().view(9, 1, 1)
    assert head.decoder.scores(head.decoder.likely_rows(x.numpy(), (1, 1), 0.1), hier)[0].tolist() == pytest.approx(
        expected
    )


def test_a_softmax_tree_trains_only_the_groups_on_the_path(build):
    Path("a.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\n")
    assert head_delta(build("[net] inputs=4 [softmax] tree=a.tree"), [0.0, 1, 0, 0]).tolist() == [-0.5, 0.5, 0, 0]
