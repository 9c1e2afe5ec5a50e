"""`net.loss`, `DetectionDataset`, the scheduler, and PyTorch's own tools."""

import copy
import inspect
import pydoc
from pathlib import Path

import pytest
import torch
from support import DETECTOR, assert_near, randomise
from torch.utils.data import DataLoader
from training_support import settings

import darknet

NET = "[net] width=32 height=32 channels=3 batch=4 learning_rate=1 momentum=0 decay=0"
STEM = "[conv] batch_normalize=1 filters=8 size=3 stride=8 pad=1 activation=leaky"
ANCHORS = "classes=2 num=2 anchors=8,8,16,16"
YOLO = f"[conv] filters=7 activation=linear [yolo] {ANCHORS}"
TWO_YOLOS = f"{YOLO} mask=1 {{0}} [route] layers=0 [upsample] {YOLO} mask=0 {{0}}"
HEADS = {
    "yolo": TWO_YOLOS.format(""),
    "ciou": TWO_YOLOS.format("iou_loss=ciou scale_x_y=1.1"),
    "yolov5": TWO_YOLOS.format("loss=yolov5"),
    "gaussian": f"[conv] filters=11 activation=linear [Gaussian_yolo] {ANCHORS} mask=0",
    "region": "[conv] filters=14 activation=linear [region] classes=2 num=2 anchors=1,1,2,2 softmax=1",
    "detection": "[connected] output=28 activation=linear [detection] classes=2 num=1 side=2 coords=4",
    "anchor_free": "[conv] filters=18 activation=linear [anchor_free] layers=-1 classes=2 bins=4",
    "softmax": "[connected] output=3 activation=linear [softmax]",
    "cost": "[connected] output=3 activation=linear [softmax] [cost]",
}
BOXES = torch.tensor([[[0.3, 0.4, 0.3, 0.3, 0], [0.7, 0.6, 0.5, 0.4, 1]]] * 4)


def batch_for(net):
    return torch.rand(4, 3, 32, 32), BOXES if net.head_layers else torch.eye(3)[[0, 1, 2, 0]]


def gradients(net):
    return torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in net.parameters()])


@pytest.mark.parametrize("keys", ["", "subdivisions=2 sum_gradients=1", "freeze=1"])
@pytest.mark.parametrize("head", HEADS)
def test_the_loss_has_the_value_and_the_gradients_of_train_step(build, head, keys):
    net = randomise(build(f"{NET} {keys} {STEM} {HEADS[head]}"))
    stepped, (x, truth) = copy.deepcopy(net), batch_for(net)
    loss = net.loss(x, truth)
    loss.backward()
    assert loss.item() == pytest.approx(stepped.train_step(x, truth), rel=1e-5)
    moves = [(old - new).flatten() for old, new in zip(net.parameters(), stepped.parameters(), strict=True)]
    assert gradients(net).abs().max() > 1e-3
    assert_near(gradients(net), torch.cat(moves), 1e-3)
    assert (net.seen, net.iteration) == (4, 1)


@pytest.mark.parametrize("head", ["yolo", "yolov5", "cost"])
def test_losses_scale_and_add_like_any_other(build, head):
    net = randomise(build(f"{NET} {STEM} {HEADS[head]}"))
    batches, alone = [batch_for(net) for _ in "ab"], []
    for batch in batches:
        net.zero_grad()
        net.loss(*batch).backward()
        alone.append(gradients(net))
    net.zero_grad()
    (3 * net.loss(*batches[0]) - net.loss(*batches[1])).backward()
    assert_near(gradients(net), 3 * alone[0] - alone[1], 1e-3)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_validation_loss_changes_nothing(build, mode):
    net = randomise(build(f"{NET} {STEM} {HEADS['yolov5']}")).eval()
    before = copy.deepcopy(net.state_dict())
    with mode():
        loss = net.loss(torch.rand(4, 3, 32, 32), BOXES.clone())
    assert (loss > 0, loss.requires_grad, net.seen, net.training) == (True, False, 0, False)
    assert all(torch.equal(value, before[name]) for name, value in net.state_dict().items())


def test_another_batch_size_is_warned_of(build):
    x, truth = torch.rand(2, 3, 32, 32), BOXES[:2]
    with pytest.warns(darknet.DarknetWarning, match="got 2 rows.*count 4 rows as one update"):
        build(DETECTOR).train_step(x, truth)
    with pytest.warns(darknet.DarknetWarning, match="set subdivisions=1"):
        build(f"{NET} subdivisions=2 {STEM} {HEADS['yolo']}").loss(x, truth)


def test_the_scheduler_follows_the_cfg_and_resumes(build):
    net = build(f"{NET} burn_in=3 max_batches=9 policy=steps steps=6 scales=0.1 {STEM}")

    def start():
        optimizer = torch.optim.SGD(net.parameters(), lr=0.5)
        return optimizer, net.lr_scheduler(optimizer)

    rates, (optimizer, scheduler) = [], start()
    for _ in range(9):
        rates.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
        states, (optimizer, scheduler) = (optimizer.state_dict(), scheduler.state_dict()), start()
        optimizer.load_state_dict(states[0])
        scheduler.load_state_dict(states[1])
    assert rates == pytest.approx([0.5 / 81, 0.5 * 16 / 81, 0.5, 0.5, 0.5, 0.05, 0.05, 0.05, 0.05])


@pytest.mark.usefixtures("project")
def test_an_item_is_its_picture_with_its_boxes():
    settings("flip=0", "jitter=0")
    dataset = darknet.DetectionDataset("obj.data", "m.cfg")
    assert [truth[0].tolist() for _, truth in dataset] == [[0.5, 0.5, 0.5, 0.5, label] for label in (0, 1, 0, 1)]
    assert [x[:, 16, 16].tolist() for x, _ in dataset] == [[0, 1, 0], [1, 0, 0]] * 2
    assert torch.equal(dataset[-1][0], dataset[3][0])


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(("keys", "items"), [("mosaic=1", 4), ("augment=yolov5 mixup_share=1", 4), ("tile=32", 28)])
def test_a_loader_augments_anew_and_repeats_with_the_seed(keys, items):
    settings(keys, "random=1")
    loader = DataLoader(darknet.DetectionDataset("obj.data", "m.cfg"), items, num_workers=1)

    def epochs():
        torch.manual_seed(1)
        return [x for _ in "ab" for x, _ in loader]

    first, second = epochs()
    assert (first.shape, torch.equal(first, second), torch.equal(first, epochs()[0])) == (
        (items, 3, 32, 32),
        False,
        True,
    )


def check_tools(net, x):
    """The tools come first, so that a constant which one of them leaves behind would spoil the rest."""
    exported, traced = torch.export.export(net, (x,)).module(), torch.jit.trace(net, x[:1])
    torch.compiler.reset()
    for made in (exported, traced, torch.compile(net, fullgraph=True, backend="eager")):
        assert_near(made(x), net(x))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
@pytest.mark.parametrize("head", HEADS)
@pytest.mark.sweep(every=3)
def test_trace_export_and_compile_take_each_kind_of_head(build, head):
    check_tools(randomise(build(f"{NET} {STEM} {HEADS[head]}")).eval(), torch.rand(2, 3, 32, 32))


@pytest.mark.sweep
def test_the_tools_take_yolov4_tiny():
    from torch.utils.tensorboard import SummaryWriter

    net, x = randomise(darknet.parse_network_cfg("yolov4-tiny")).eval(), torch.rand(2, 3, 32, 64)
    check_tools(net, x)
    with SummaryWriter("log") as writer:
        writer.add_graph(net, x)
    assert b"Convolutional[36]" in next(Path("log").iterdir()).read_bytes()


def test_weights_in_place_of_the_dialect_get_the_right_lines():
    for weights in ("my.weights", Path("yolov4.conv.137")):
        with pytest.raises(darknet.DarknetError, match=rf"net.load_weights\('{weights}'\)"):
            darknet.parse_network_cfg("yolo-demo", weights)


def test_every_public_name_explains_itself():
    for name in darknet.__all__:
        value = getattr(darknet, name)
        if getattr(value, "__module__", "darknet").startswith("darknet") and name not in ("POINTER", "pointer"):
            members = [own for own in vars(value) if not own.startswith("_")] if inspect.isclass(value) else []
            functions = [getattr(value, own) for own in members if inspect.isfunction(vars(value)[own])]
            assert all(map(inspect.getdoc, [value, *functions])), name
            assert not inspect.getdoc(value).startswith(f"{name}(") or name == "parse_network_cfg", name
    assert list(inspect.signature(darknet.parse_network_cfg).parameters)[:2] == ["path", "dialect"]
    page = pydoc.render_doc(darknet, renderer=pydoc.plaintext)
    assert ("Detector  " in page[:600], "ctypes" in page) == (True, False)


def test_weights_in_place_of_a_dialect_are_explained():
    with pytest.raises(darknet.DarknetError, match=r"net.load_weights\('a.weights'\)"):
        darknet.parse_network_cfg("yolo-demo", "a.weights")


@pytest.mark.usefixtures("project")
def test_objects_print_what_they_are():
    detector = darknet.Detector("m.cfg", "m.weights")
    others = (
        darknet.Trainer("obj.data", "m.cfg"),
        darknet.read_cfg("m.cfg"),
        darknet.Engine(detector.model.network()),
        detector.model.network(),
    )
    assert all("m.cfg" in repr(own) and "0x" not in repr(own) for own in (detector, *others))
    assert (
        repr(darknet.DetectionDataset("obj.data", "m.cfg")) == "<DetectionDataset of obj.data: 4 items of 32x32 pixels>"
    )
