"""info -verbose, profile, fuse, prune, -augment, -classify and evolve."""

import copy
import csv
import json
import random
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DEVICES, SHARED, assert_near, model, needs_shared, randomise
from task_support import DETECTORS, draw_set
from torch import nn
from training_support import TRAIN, as_trained, loaded

import darknet
from darknet.infer import tta
from darknet.toolbox import pruning
from darknet.toolbox.channels import ChannelMap
from tools.random_networks import random_cfg


@pytest.mark.usefixtures("project")
def test_verbose_info_has_the_weights_statistics(cli):
    net = loaded("m.weights")
    net.layers[1].weights.data[:, 0] = 0
    net.save_weights("m.weights")
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("[net]\n", "[net]\nfreeze=1\n"))
    lines, kernel = cli("info m.cfg m.weights -verbose").out.splitlines(), net.layers[1].weights.detach().numpy()
    assert lines[2].split()[-6:] == ["35", *(f"{f(kernel):.3g}" for f in (np.mean, np.std, np.min, np.max)), "25.0%"]
    assert f"35 gradients, sparsity {7 / 136:.1%}" in lines


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("device", DEVICES)
def test_profile_measures_layers_and_modules_and_changes_neither(cli, device, monkeypatch):
    assert re.search(
        r"total +151 +[\d.]+ +[\d.]+ +[\d.]+", cli(f"profile m.cfg m.weights -size 64 -device {device}").out
    )
    net, norm, x = loaded("m.weights").eval(), nn.BatchNorm2d(3), torch.rand(2, 3, 32, 32, device=device)
    before = copy.deepcopy(net.state_dict())
    assert [row.output for row in darknet.profile(net, x)] == [(2, 4, 4, 4), (2, 7, 4, 4), (2, 7, 4, 4)]
    now = [0.0]  # a clock that only this module moves

    def slow(x):
        now[0] += 0.002
        (y := x.exp()).register_hook(lambda _: now.append(now.pop() + 0.005))
        return y + 1

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    rows = darknet.profile([slow, norm, nn.ReLU(inplace=True), torch.argmax], x - 0.5)
    assert (rows[0].forward_ms, rows[0].backward_ms, rows[0].memory) == pytest.approx((2, 5, 2 * x.nbytes))
    assert ([row.parameters for row in rows], int(norm.num_batches_tracked)) == ([0, 6, 0, 0], 0)
    assert (net.training, all(map(torch.equal, before.values(), net.state_dict().values()))) == (False, True)


@pytest.mark.usefixtures("project")
def test_fuse_writes_an_equal_network_and_never_replaces_its_source(cli):
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("[net]\n", "[net]\nbn_eps=.2\n"))
    Path("m.names").write_text("a\nb\n")
    cli("fuse m.cfg m.weights")
    fused, x = darknet.Detector("m-fused.cfg", "m-fused.weights", device="cpu"), torch.rand(1, 3, 32, 32)
    assert_near(fused.model.network()(x), loaded("m.weights").eval()(x))
    assert (fused.names, "batch_normalize" in Path("m-fused.cfg").read_text()) == (["a", "b"], False)
    assert "made from" in cli("fuse m.cfg m.weights -out m -force", fails=True).err


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("flags", ["", "-fit -epochs 8", "-optimizer nesterov -ema"])
def test_magnitude_pruning_zeroes_the_smallest_and_fine_tuning_keeps_them(cli, flags):
    assert cli("prune m.cfg m.weights -amount .5 -out p").out.splitlines()[2].endswith("50.0%")
    cli(f"{TRAIN.replace('m.cfg', 'p.cfg p.weights')} {flags}")
    for old, new in zip(loaded("m.weights").layers[:2], loaded("out/p_final.weights").layers, strict=False):
        assert (new.weights == 0).equal(old.weights.abs() <= old.weights.abs().median())
        assert not (new.weights == old.weights).any()


def assert_equals_silenced(net, amount):
    """Removing channels must equal making every layer that mixes channels deaf to them."""
    channels = ChannelMap(net)
    doomed, x = pruning.weakest_channels(net, channels, amount), torch.randn(2, *net.input_shape.dims)
    if not doomed:
        return False
    slim = darknet.prune(net, amount, "channel")
    for layer in channels.makers:
        gone = torch.tensor([one in doomed for one in channels.sets(layer.sources[0])])
        layer.register_forward_pre_hook(
            lambda _, xs, gone=gone: xs[0].masked_fill(gone.view(-1, *[1] * (xs[0].dim() - 2)), 0)
        )
    assert_near(slim(x), net(x))
    assert slim.weights_size() < net.weights_size()
    return True


@pytest.mark.usefixtures("quiet")
def test_channel_pruning_follows_shortcuts_routes_and_groups_in_random_networks(build):
    cfgs = (random_cfg(random.Random(seed), 12) + " [conv] filters=5 activation=linear" for seed in range(200))
    assert sum(assert_equals_silenced(randomise(build(cfg)).eval(), 0.4) for cfg in cfgs) > 120


@pytest.mark.parametrize(
    "rest",
    [
        (
            "[conv] filters=8 [shortcut] from=-2 weights_type=per_channel [maxpool] "
            "antialiasing=1 stride=2 [connected] output=6 [connected] output=3"
        ),
        (
            "[conv] filters=8 [conv] filters=8 share_index=1 [conv] filters=8 [reorg3d] stride=2 "
            "[conv] filters=8 [conv] filters=2"
        ),
        (
            "[conv] filters=1 [scale_channels] from=0 scale_wh=1 [deconvolutional] filters=4 "
            "[conv] filters=6 [conv] filters=2"
        ),
    ],
)
def test_channel_pruning_leaves_alone_what_it_cannot_follow(build, rest):
    assert assert_equals_silenced(
        randomise(build(f"[net] width=4 height=4 channels=3 [conv] filters=8 {rest}")).eval(), 0.5
    )


@pytest.mark.parametrize("name", ["yolov5n", "yolov4-tiny", "yolo-fastest-1.1"])
def test_a_third_of_a_stock_networks_channels(name):
    sections = darknet.read_cfg(name)
    sections.front.options.update(width="64", height="64")
    net = randomise(darknet.parse_network_cfg(sections)).eval()
    flops = [sum(row.flops for row in darknet.summarise(one)) for one in (darknet.prune(net, 1 / 3, "channel"), net)]
    assert 0.4 < flops[0] / flops[1] < 0.6
    assert assert_equals_silenced(net, 1 / 3)


def test_the_weakest_channels_go(build):
    net = build("[net] width=2 height=2 channels=3 [conv] filters=4 batch_normalize=1 [conv] filters=2")
    net.layers[0].affine.scales.data = torch.tensor([1, 0.01, -2, 1])
    net.layers[1].weights.data = torch.tensor([[1, 1, 1, 0.001]] * 2).view(2, 4, 1, 1)
    assert darknet.prune(net, 0.5, "channel").layers[0].affine.scales.tolist() == [1, -2]
    with pytest.raises(darknet.DarknetError, match="no channel can go"):
        darknet.prune(build("[net] width=2 height=2 channels=3 [conv] filters=4"), 0.5, "channel")


@needs_shared
@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolo-lite-voc"])
def test_each_augmented_view_finds_the_car_in_the_same_place(name, monkeypatch):
    detector = darknet.Detector(*model(name), augment=True)
    plain = darknet.Detector(*model(name)).detect(SHARED / "images/dog.jpg")
    car = plain.class_id == detector.names.index("car")
    for view in tta.VIEWS[1:] * (name != "yolo-lite-voc") or [tta.TtaView(1.0, True, None)]:
        monkeypatch.setattr(tta, "VIEWS", [view])
        found = detector.detect(SHARED / "images/dog.jpg", 0.05)
        assert np.abs(found[found.class_id == plain.class_id[car][0]].xywh - plain[car].xywh[0]).max(1).min() < 0.06


@pytest.mark.usefixtures("project")
def test_augment_adds_the_mirrored_boxes_even_where_the_size_is_fixed(cli, build):
    assert cli("detect m.cfg m.weights d/a.png -augment -nms 0").out.count("%") > cli(
        "detect m.cfg m.weights d/a.png -nms 0"
    ).out.count("%")
    net = randomise(
        build("[net] width=256 height=256 channels=3 [connected] output=6 [detection] side=1 num=1 classes=1")
    )
    picture = np.full((9, 9, 3), 50, np.uint8)
    (box,) = darknet.Detector(net).detect(picture, 0.01).xywh
    assert np.allclose(
        darknet.Detector(net, augment=True).detect(picture, 0.01, nms=0).xywh, [box, [1 - box[0], *box[1:]]]
    )


@pytest.mark.usefixtures("project")
def test_a_second_stage_names_each_box_by_its_own_pixels(cli, build):
    net = build("[net] width=4 height=4 channels=3 [avgpool] [softmax] temperature=.1")
    net.save_weights("net.weights")
    Path("net.names").write_text("reddish\ngreenish\nbluish\n")
    picture = np.zeros((40, 90, 3), np.uint8)
    picture[:, :45, 0] = picture[:, 45:, 2] = 255
    classifier = darknet.Classifier(net)
    assert classifier.predict_boxes(picture, [[5, 5, 20, 20], [70, -9, 200, 30], [999, 9, 999, 9]]).argmax(
        1
    ).tolist() == [2, 0, 0]
    assert classifier.predict_boxes(picture, []).shape == (0, 3)
    out = cli("detect m.cfg m.weights d/b.png -classify net.cfg net.weights -out r.json").out
    objects = json.loads(Path("r.json").read_text())[0]["objects"]
    assert {one["classifier"]["name"] for one in objects} == {"reddish"}
    assert out.count("\t[reddish: ") == len(objects)


def test_evolve_searches_for_the_task_that_is_asked_for(cli, build):
    pytest.importorskip("optuna")
    draw_set("keypoints")
    build(DETECTORS["yolo"]).sections().write("bar.cfg")
    cli("detector evolve data.yaml bar.cfg -fit -task keypoints -classes bar -epochs 1 -trials 1 -workers 0")
    assert darknet.Detector("runs/evolve/exp/best").task == "keypoints"


@pytest.mark.usefixtures("project")
def test_evolve_goes_on_after_a_cut_and_its_best_file_repeats_the_best_score(cli, monkeypatch):
    pytest.importorskip("optuna")
    command, run, calls = (
        "detector evolve obj.data m.cfg m.weights -workers 0 -device cpu -hyp h.yaml",
        darknet.Trainer.run,
        [],
    )
    Path("h.yaml").write_text("flip: 0\n")

    def cut_second(trainer):
        calls.append(Path("runs/evolve/exp/trial.yaml").read_text().splitlines()[1:])
        if len(calls) == 2:
            raise KeyboardInterrupt
        return run(trainer)

    monkeypatch.setattr(darknet.Trainer, "run", cut_second)
    assert cli(f"{command} -trials 3", fails=True).status == 130
    assert "Trial 4 of 4" in cli(f"{command} -trials 4").err
    monkeypatch.setattr(darknet.Trainer, "run", run)
    assert (len(calls), calls[1], calls[0][:2]) == (5, calls[2], ["flip: 0", "learning_rate: 0.001"])
    trials = list(csv.DictReader(Path("runs/evolve/exp/evolve.csv").read_text().splitlines()))
    assert (len({trial["learning_rate"] for trial in trials}), Path("out").exists()) == (4, False)
    cli("detector train obj.data m.cfg m.weights -map -seed 0 -device cpu -hyp runs/evolve/exp/hyp.yaml")
    best = max(trials, key=lambda trial: float(trial["fitness"]))
    assert as_trained().options.learning_rate == pytest.approx(float(best["learning_rate"]), rel=1e-4)
    assert Path("out/m_best.weights").read_bytes() == Path("runs/evolve/exp/best/m_best.weights").read_bytes()
    assert "was started with epochs=None" in cli(f"{command} -epochs 2", fails=True).err
