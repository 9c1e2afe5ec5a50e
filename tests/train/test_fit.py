"""From a data set to a model in one command: -fit, detector new, data.yaml and -single_cls."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DETECTOR, cfg_text, randomise
from training_support import TRAIN, as_trained, steps

import darknet
from darknet.data.box_set import read_box_set
from darknet.formats.data_folder import open_data

pytestmark = pytest.mark.usefixtures("project")
START = (
    "[net] batch=4 width=32 height=32 channels=3 max_batches=9 [conv] batch_normalize=1 filters=4 size=3 stride=8 pad=1"
)
HEADS = {
    "yolo": ("[conv] filters=20 activation=linear [yolo] mask=0,2 anchors=8,8,12,12,16,16 num=3 classes=5", 5),
    "gaussian": ("[conv] filters=28 activation=linear [Gaussian_yolo] anchors=8,8,16,16 num=2 classes=5", 9),
    "region": ("[conv] filters=20 activation=linear [region] anchors=1,1,2,2 num=2 classes=5 softmax=1", 5),
}


def pretrained(build, rest):
    net = randomise(build(f"{START} {rest}"))
    net.seen = 10**6
    net.save_weights("net.weights")
    return net


def written(name="new"):
    net = darknet.parse_network_cfg(f"{name}.cfg")
    net.load_weights(f"{name}.weights")
    return net


@pytest.mark.parametrize("kind", HEADS)
def test_every_tensor_that_fits_is_copied_with_the_heads_box_rows_and_known_classes(cli, build, kind):
    source, own = pretrained(build, HEADS[kind][0]), HEADS[kind][1]
    Path("net.names").write_text("a\nb\nc\nRed\nd\n")
    said = cli("detector new obj.data net.cfg net.weights -out new").err
    assert "Copied 5 of 7 tensors, and the box and objectness rows of 2 more, with those of 1 classes" in said
    net = written()
    assert (net.seen, net.layers[2].opt.classes, Path("new.names").read_text()) == (0, 2, "green\nred\n")
    assert all(map(torch.equal, source.layers[0].stored(), net.layers[0].stored()))
    for old, new in zip(source.layers[1].stored(), net.layers[1].stored(), strict=True):
        old, new = old.unflatten(0, (2, -1)), new.unflatten(0, (2, -1))
        assert new[:, [*range(own), own + 1]].equal(old[:, [*range(own), own + 3]])
    assert "pass -overwrite" in cli("detector new obj.data net.cfg -out new", fails=True).err
    assert steps(cli("detector train obj.data net.cfg net.weights -fit -map -epochs 12")) == [1, 2]


@pytest.mark.parametrize("edit", [("classes=5", "classes=2"), ("classes=5", "classes=2", "filters=20", "filters=14")])
@pytest.mark.parametrize("layers", [1, 3])
def test_a_cfg_that_was_edited_by_hand_takes_the_original_weights_or_a_backbone(cli, build, edit, layers):
    source = pretrained(build, HEADS["yolo"][0])
    source.save_weights("net.weights", cutoff=layers)
    for old, new in zip(edit[::2], edit[1::2], strict=True):
        Path("net.cfg").write_text(Path("net.cfg").read_text().replace(old, new))
    assert "Copied 5 of 7" in cli("detector new obj.data net.cfg net.weights -out new").err
    assert written().layers[1].weights[:5].equal(source.layers[1].weights[:5]) == (layers == 3)
    Path("net.weights").write_bytes(Path("net.weights").read_bytes()[:-8])
    assert "net.weights: the file has" in cli("detector new obj.data net.cfg net.weights -out other", fails=True).err


def test_yolov1_and_a_classifier_are_fitted_too(cli, build):
    pretrained(build, "[connected] output=40 activation=linear [detection] side=2 num=1 classes=5 coords=4")
    cli("detector new obj.data net.cfg net.weights -out new")
    assert written().layers[1].outputs == 28
    pretrained(build, "[avgpool] [connected] output=9 activation=linear [softmax]")
    for name in "abc":
        shutil.copytree("d", f"pets/{name}")
    assert "Copied 5 of 7" in cli("classifier train pets net.cfg net.weights -fit -epochs 2 -name c").err
    assert darknet.Classifier("runs/train/c/net.cfg", "runs/train/c/net_final.weights").names == list("abc")


@pytest.mark.parametrize("kind", ["yolo", "region"])
def test_anchors_change_only_where_they_miss_the_boxes(cli, build, kind):
    source = pretrained(build, HEADS[kind][0])
    cli("detector new obj.data net.cfg net.weights -out new")
    assert written().layers[2].anchors.equal(source.layers[2].anchors)
    for name, side in zip("abcd", (0.02, 0.021, 0.05, 0.051), strict=True):
        Path(f"d/{name}.txt").write_text(f"0 .5 .5 {side} {side}\n")
    assert (
        "match 0.0% of the boxes; new ones match 100.0%"
        in cli("detector new obj.data net.cfg net.weights -out new -force").err
    )
    head = written().layers[2]
    unit = 32 if kind == "yolo" else 4
    assert np.allclose(head.anchors[head.mask] / unit, [[0.0205] * 2, [0.0505] * 2], rtol=1e-3)


@pytest.mark.parametrize(("objectness", "layers", "first_rate"), [(9, 3, 0.1), (-9, 3, 1), (9, 1, 1)])
def test_early_layers_learn_slowly_only_if_the_pretrained_network_finds_the_objects(
    cli, build, objectness, layers, first_rate
):
    source = pretrained(build, HEADS["yolo"][0])
    source.layers[1].weights.data.zero_()
    source.layers[1].affine.biases.data.view(2, 10).copy_(torch.tensor([0, 0, 0, 0, objectness, 9, 0, 0, 0, 0]))
    source.save_weights("net.weights", cutoff=layers)
    for labels in Path("d").glob("*.txt"):
        labels.write_text("0 0.375 0.375 0.25 0.25\n")  # a cell's first anchor
    cli("detector new obj.data net.cfg net.weights -out new")
    first, last, _ = written().layers
    assert (first.depth_factor, last.opt.learning_rate) == (pytest.approx(first_rate), 2)
    assert written().options.freeze_statistics == (first_rate < 1)


@pytest.mark.parametrize(
    ("flags", "share"),
    [
        ("-epochs 8", 0.75),
        ("-epochs 60", 0.25),
        ("-epochs 80", 0.2),
        ("-epochs 2 -tile 32", 0.5),
        ("-epochs 8 -set close_mosaic=0", 0),
    ],
)
def test_mosaic_stops_for_a_larger_share_of_a_shorter_run(cli, build, flags, share):
    pretrained(build, HEADS["yolo"][0])
    cli(f"detector train obj.data net.cfg net.weights -fit -name a {flags}")
    assert darknet.parse_network_cfg("runs/train/a/net.cfg").options.close_mosaic == share


@pytest.mark.parametrize("keeps", [0, 1])
def test_frozen_layers_statistics_follow_the_data_only_on_request(build, keeps):
    net = build(f"{START.replace('[net]', f'[net] freeze=1 freeze_statistics={keeps}')} {HEADS['yolo'][0]}")
    before = [array.clone() for array in net.layers[0].stored()]
    net.train_step(torch.rand(4, 3, 32, 32), torch.tensor([[[0.5, 0.5, 0.2, 0.3, 1]]] * 4))
    is_same = list(map(torch.equal, before, net.layers[0].stored()))
    assert is_same == [True, True, keeps, keeps, True]  # biases, scales, mean, variance, kernel


def test_first_layer_rate_scales_the_first_layers_step(build):
    moves = []
    for rate in (1, 0.25):
        torch.manual_seed(0)
        net = build(f"[net] inputs=2 decay=0 first_layer_rate={rate} [connected] output=2 [connected] output=1 [cost]")
        before = net.layers[0].weights.detach().clone()
        net.train_step(torch.ones(1, 2), torch.full((1, 1), 50.0))
        moves.append(net.layers[0].weights.detach() - before)
    assert moves[0].any()
    assert torch.allclose(moves[1], moves[0] / 4, rtol=0.01)


@pytest.mark.parametrize(("flags", "flipud"), [("", 0), ("-tile 32", 0.5)])
def test_only_tiles_are_flipped_upside_down(cli, build, flags, flipud):
    pretrained(build, HEADS["yolo"][0])
    cli(f"detector new obj.data net.cfg net.weights -out new {flags}")
    assert written().options.flipud == flipud


def test_the_cfg_of_detector_new_trains_as_fit_does(cli):
    flags = "-size 64 -batch 2 -epochs 3"
    cli(f"{TRAIN} m.weights -fit {flags} -device cpu")
    cli(f"detector new obj.data m.cfg m.weights {flags}")
    cli("detector train obj.data obj-m.cfg obj-m.weights -seed 1 -device cpu")
    assert Path("out/obj-m_final.weights").read_bytes() == Path("out/m_final.weights").read_bytes()
    assert (as_trained().options.max_batches, as_trained().options.optimizer) == (6, "adamw")


def test_single_cls_merges_the_classes_in_training_and_in_map(cli):
    cli(f"{TRAIN} m.weights -single_cls -map")
    assert (as_trained().layers[2].opt.classes, as_trained().options.optimizer) == (1, None)
    for model in ("runs/train/exp/m.cfg out/m_final.weights", "m.cfg m.weights"):
        result = cli(f"detector map obj.data {model} -single_cls")
        assert ("unique_truth_count = 4" in result.out, result.out.count("class_id"), "warning" in result.err) == (
            True,
            1,
            False,
        )


def test_classes_come_from_the_labels_if_the_data_file_is_silent_and_must_not_clash(cli):
    Path("obj.data").write_text("train = list.txt\n")
    Path("d/a.txt").write_text("6 .5 .5 .5 .5\n")
    cli("detector new obj.data m.cfg -out new")
    assert darknet.parse_network_cfg("new.cfg").layers[2].opt.classes == 7
    Path("obj.data").write_text("train = list.txt\nclasses = 3\nnames = obj.names\n")
    assert "obj.data:2: 3 classes, but 2 names" in cli("detector new obj.data m.cfg", fails=True).err


@pytest.fixture
def yolov5_layout(project):
    for split, names in (("train", "ab"), ("more", "c"), ("valid", "d")):
        for name in names:
            for folder, suffix in (("images", "png"), ("labels", "txt")):
                Path(f"set/{split}/{folder}").mkdir(parents=True, exist_ok=True)
                shutil.copy(f"d/{name}.{suffix}", f"set/{split}/{folder}")
    Path("set/val.txt").write_text("./valid/images/d.png\n")
    Path("data").mkdir(exist_ok=True)


@pytest.mark.usefixtures("yolov5_layout")
@pytest.mark.parametrize(
    ("place", "text"),
    [
        (
            "set",
            (
                "train: [../train/images, ../more/images]\nval: ../valid/images\nnc: 2\nnames: ['no', "
                "yes]\nroboflow:\n  a: [1]\n"
            ),
        ),
        (
            "data",
            (
                "path: set  # root\ntrain:\n  - train/images\n  - more\\images\nval: "
                "val.txt\ntest:\nnames:\n  1: yes\n  0: no\n"
            ),
        ),
        (
            "data",
            "path: ../set\ntrain: [train, more]\nval: valid\nnames: [no, yes]\ndownload: |\n  open('planted', 'w')\n",
        ),
    ],
)
def test_a_data_yaml_serves_wherever_a_data_file_does(cli, place, text):
    (path := Path(place, "data.yaml")).write_text(text)
    data = open_data(path)
    assert ["".join(s.picture.path.stem for s in read_box_set(data, key, 2)) for key in ("train", "valid")] == [
        "abc",
        "d",
    ]
    assert "name = yes" in cli(f"detector train {path} m.cfg -fit -map -epochs 1 -name y").out
    assert "name = no," in cli(f"detector map {path} runs/train/y/m.cfg runs/train/y/m_best.weights").out
    assert not Path("planted").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("nc: 2\ntrain: nowhere\n", "d.yaml:2: train: nowhere not found"),
        ("val: d\n", "has no `train:` line"),
        ("train: d\nnames: {0: a, 2: b}\n", "d.yaml:2: names must be numbered 0 to 1"),
    ],
)
def test_faults_in_a_data_yaml(cli, text, message):
    Path("d.yaml").write_text(text)
    Path("m.cfg").write_text(cfg_text(DETECTOR))
    assert message in cli("detector train d.yaml m.cfg", fails=True).err
