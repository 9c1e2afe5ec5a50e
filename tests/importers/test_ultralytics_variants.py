"""What real checkpoints hold beside the recorded ones: other class paths, settings, a loss, and fused batch norm."""

import collections
import os
import pathlib
import sys
import types
import typing

import numpy as np
import pytest
import torch
from support import assert_near
from torch import nn

import darknet


class Conv(nn.Module):
    def __init__(self, inputs, filters, stride, fused):
        super().__init__()
        self.conv, self.act = nn.Conv2d(inputs, filters, 3, stride, 1, bias=fused), nn.LeakyReLU(0.1)
        if fused:
            self.forward = self.forward_fuse  # which pickles as a call of getattr
        else:
            self.bn = nn.BatchNorm2d(filters, eps=1e-3)

    def forward_fuse(self, x):
        return self.act(self.conv(x))

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Detect(nn.Module):
    """One level. Fusing a network that has a one-to-one branch drops the other."""

    def __init__(self, fused):
        super().__init__()
        self.f, self.cv2, self.cv3 = [1], None, None
        self.branches = [f"one2one_cv{n}" if fused else f"cv{n}" for n in (2, 3)]
        for name, filters in zip(self.branches, (8, 2), strict=True):
            setattr(self, name, nn.ModuleList([nn.Sequential(Conv(8, 5, 1, fused), nn.Conv2d(5, filters, 1))]))

    def forward(self, x):
        return torch.cat([getattr(self, name)[0](x) for name in self.branches], 1)


class DetectionModel(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.model = nn.Sequential(Conv(1, 4, 2, fused), Conv(4, 8, 2, fused), Detect(fused))
        self.names, self.stride = {0: "cat", 1: "dog"}, torch.tensor([4.0])


class IterableSimpleNamespace(types.SimpleNamespace):
    pass


class DictConfig:
    pass


class v8DetectionLoss:
    pass


class GhostConv(nn.Module):
    pass


def save(monkeypatch, content, home="ultralytics.nn.modules"):
    homes = dict.fromkeys((Conv, Detect, GhostConv), home) | {
        DetectionModel: "ultralytics.nn.tasks",
        IterableSimpleNamespace: "ultralytics.yolo.utils",
        v8DetectionLoss: "ultralytics.utils.loss",
        DictConfig: "omegaconf.dictconfig",
    }
    with monkeypatch.context() as patch:
        for kind, name in homes.items():
            for depth in range(name.count(".") + 1):
                package = name.rsplit(".", depth)[0]
                patch.setitem(sys.modules, package, sys.modules.get(package) or types.ModuleType(package))
            setattr(sys.modules[name], kind.__name__, kind)
            patch.setattr(kind, "__module__", name)
        torch.save(content, "m.pt")


@pytest.mark.parametrize("home", ["ultralytics.nn.modules", "ultralytics.nn.modules.conv"])
@pytest.mark.parametrize("fused", [False, True])
def test_a_checkpoint_with_all_that_a_run_leaves_in_it(monkeypatch, fused, home):
    model, config, loss = DetectionModel(fused).eval(), DictConfig(), v8DetectionLoss()
    vars(config).update(types=[typing.Any, dict, list, int, str], cache=collections.defaultdict(dict))
    model.args = IterableSimpleNamespace(imgsz=62, data=pathlib.Path("a.yaml"))
    vars(loss).update(bce=nn.BCEWithLogitsLoss(), device=torch.device("cpu"), hyp=model.args)
    model.criterion = loss
    save(monkeypatch, {"model": None, "ema": model, "train_args": config, "best_fitness": np.float64(0.5)}, home)
    net, x = darknet.import_model("m.pt"), torch.rand(2, 1, 16, 24)
    assert_near(darknet.Engine(net).heads(x)[0], model.model(x))
    assert (net.names, net.input_shape, net.head_layers[0].nms.top_k) == (["cat", "dog"], (1, 64, 64), 300 * fused)


def test_an_unknown_block_is_named_and_other_code_is_refused(monkeypatch):
    model = DetectionModel(False)
    save(monkeypatch, {"model": model, "hook": os.getcwd})
    with pytest.raises(darknet.DarknetError, match=r"refused: this file asks for \w+\.getcwd"):
        darknet.import_model("m.pt")
    model.model[1] = GhostConv()
    save(monkeypatch, {"model": model})
    with pytest.raises(darknet.DarknetError, match=r"model\.1 is a GhostConv"):
        darknet.import_model("m.pt")
