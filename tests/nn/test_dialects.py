from dataclasses import fields, replace

import numpy as np
import pytest
import torch
from support import DETECTOR, cases, load_case

import darknet
from darknet.common import dialect

START = "[net] width=8 height=8 channels=4 [conv] filters=4 "


@pytest.mark.parametrize(
    ("compact", "expected"),
    [
        (START, "alexeyab"),
        (START + "activation=mish", "alexeyab"),
        (START + "[deconv]", "pjreddie"),
        (START + "[conv] filters=4 [shortcut] from=0 alpha=.5", "pjreddie"),
        (START + "[maxpool] stride=2 [shortcut] from=0", "pjreddie"),
        (START + "[gru] tanh=1", "pjreddie"),
        (START + "[rnn] output=4", "pjreddie"),
        (START + "[rnn] output=4 hidden=3", "alexeyab"),
        (START + "[cost] type=L1", "pjreddie"),
    ],
)
def test_the_cfg_shows_its_dialect(build, compact, expected):
    assert build(compact).dialect == expected


def test_a_dialect_can_be_asked_for_and_names_the_keys_it_ignores(build):
    with pytest.warns(darknet.DarknetWarning, match="scale_x_y is ignored: only the alexeyab"):
        net = build(DETECTOR + " scale_x_y=2", "pjreddie")
    assert (net.dialect, net.layers[2].opt.scale_x_y) == ("pjreddie", 1)
    with pytest.raises(darknet.DarknetError, match="unknown dialect"):
        build(DETECTOR, "hank")


def test_a_doubtful_gru_order_is_refused(build):
    build("[net] inputs=2 [gru]", "pjreddie").save_weights("a.weights")
    with pytest.raises(darknet.DarknetError, match="looks like pjreddie's"):
        build("[net] inputs=2 [gru]").load_weights("a.weights")
    assert build("[net] inputs=2 [gru]", "pjreddie").load_weights("a.weights") == 1


def results(folder):
    try:
        net, _, data = load_case(folder)
        if "input" in data:
            return [y.detach() for y in net.eval().layer_outputs(torch.from_numpy(data["input"]))]
        steps = zip(torch.from_numpy(data["inputs"]), torch.from_numpy(data["truths"]), strict=True)
        return [torch.tensor([net.train_step(*step) for step in steps]), *net.state_dict().values()]
    except darknet.DarknetError:
        return []


PINNED_BY = {
    "narrow_seen_in_transposed_files": "forward/pj_header_transpose",
    "batchnorm_stores_bias": "forward/pj_batchnorm",
    "gru_order": "forward/pj_gru",
    "lstm_order": "forward/pj_lstm",
    "bn_eps_under_root": "forward/pj_conv_bn",
    "shortcut_resamples": "forward/pj_shortcut_sizes",
    "rnn_has_hidden_size": "forward/pj_rnn",
    "rnn_gives_picture": "forward/pj_lstm",
    "region_transposed": "forward/pj_region",
    "bn_momentum": "train/pj_conv_bn",
    "connected_bn_momentum": "train/pj_connected_bn",
    "stopbackward_freezes": "train/pj_stopbackward",
    "onlyforward_cuts_gradient": "train/pj_onlyforward",
    "yolo_sums_boxes": "train/pj_yolo",
    "yolo_ignore_needs_class": "train/ab_yolo_ignore_gate",
    "region_favours_small_boxes": "train/pj_region",
    "region_cost_before_gradient": "train/pj_region",
    "region_keeps_classes": "train/pj_region_logistic",
}


@pytest.mark.usefixtures("quiet")
@pytest.mark.parametrize(("field", "case"), PINNED_BY.items())
def test_a_recorded_case_depends_on_each_behaviour(field, case, monkeypatch):
    kind, name = case.split("/")
    folder = next(one.values[0] for one in cases(kind) if one.id == name)
    own, other = (dialect.PJREDDIE, dialect.ALEXEYAB)[:: 1 if name.startswith("pj") else -1]
    right = results(folder)
    monkeypatch.setitem(dialect.DIALECTS, own.name, replace(own, **{field: getattr(other, field)}))
    wrong = results(folder)
    assert right
    assert not wrong or not all(map(torch.equal, right, wrong))


def test_the_other_behaviours(build):
    """Those that no recorded case pins. The tree walk and the placing of pictures have tests of their own."""
    here = {"name", "version", "xnor_ignores_groups", "normal_init", "detection_min_side", "letterboxes"}
    assert {one.name for one in fields(dialect.Dialect)} - set(PINNED_BY) == here | {
        "tree_walks_from_root",
        "jitter_places_picture",
    }
    with pytest.warns(darknet.DarknetWarning, match="makes groups 1"):
        ab, pj = (build(START + "[conv] filters=400 groups=2 xnor=1", name) for name in dialect.DIALECTS)
    assert (ab.layers[1].weights.shape[1], pj.layers[1].weights.shape[1]) == (4, 2)
    assert ab.layers[1].weights.abs().max() <= 0.5**0.5 < 2 < pj.layers[1].weights.abs().max()
    for net, version in ((ab, [0, 2, 5]), (pj, [0, 2, 0])):
        net.save_weights("a.weights")
        assert np.fromfile("a.weights", "<i4", 3).tolist() == version
    assert [darknet.Detector(build(DETECTOR, name)).pipeline.resize.mode for name in dialect.DIALECTS] == [
        "stretch",
        "letterbox",
    ]
    thin, x = torch.tensor([[[0.5, 0.5, 0.003, 0.5, 0]]]), torch.zeros(1, 6)
    costs = [build("[net] inputs=6 [detection] side=1", name).train_step(x, thin) for name in dialect.DIALECTS]
    assert costs[0] > 0 == costs[1]
