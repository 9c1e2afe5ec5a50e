"""ResNets in torchvision's and timm's layout."""

import json
import sys
from pathlib import Path

import pytest
import torch
from support import assert_near
from torch import nn
from torch.nn import functional as F
from yolov5_checkpoints import lively

import darknet


class Block(nn.Module):
    def __init__(self, inputs, width, stride, groups):
        """A basic block, or with `groups` a bottleneck."""
        super().__init__()
        shapes = [(inputs, width, 3, stride, 1), (width, width, 3, 1, 1)]
        if groups:
            shapes = [(inputs, width, 1), (width, width, 3, stride, 1, 1, groups), (width, 2 * width, 1)]
        for n, shape in enumerate(shapes, 1):
            self.add_module(f"conv{n}", nn.Conv2d(*shape, bias=False))
            self.add_module(f"bn{n}", nn.BatchNorm2d(shape[1]))
        self.count, self.outputs = len(shapes), shapes[-1][1]
        if stride > 1 or inputs != self.outputs:
            self.downsample = nn.Sequential(
                nn.Conv2d(inputs, self.outputs, 1, stride, bias=False), nn.BatchNorm2d(self.outputs)
            )

    def forward(self, x):
        y = x
        for n in range(1, self.count + 1):
            y = getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(y.relu() if n > 1 else y))
        return (y + (self.downsample(x) if hasattr(self, "downsample") else x)).relu()


class ResNet(nn.Module):
    def __init__(self, groups):
        super().__init__()
        self.conv1, self.bn1, channels = nn.Conv2d(3, 8, 7, 2, 3, bias=False), nn.BatchNorm2d(8), 8
        for stage, count in enumerate((1, 11, 2), 1):
            self.add_module(f"layer{stage}", blocks := nn.Sequential())
            for index in range(count):
                blocks.append(Block(channels, 8 * stage, 2 if stage > 1 and not index else 1, groups))
                channels = blocks[-1].outputs
        self.fc = nn.Linear(channels, 3)

    def forward(self, x, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)):
        x = (x - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu(), 3, 2, 1)
        return self.fc(self.layer3(self.layer2(self.layer1(x))).mean((2, 3)))


def logits(name, x):
    return (
        darknet.Classifier(f"{name}.cfg", f"{name}.weights", device="cpu")
        .model.network()
        .layer_outputs(x)[-2]
        .flatten(1)
    )


@pytest.mark.parametrize("groups", [0, 1, 4])
def test_a_file_gives_the_same_logits_at_any_size(cli, groups):
    model, x = lively(ResNet(groups)), torch.rand(2, 3, 45, 64)
    torch.save(
        {"state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}} if groups else model.state_dict(),
        "r.pth",
    )
    cli("import r.pth -out ours")
    assert_near(logits("ours", x), model(x))


def test_the_normalisation_does_not_train():
    torch.save(ResNet(0).state_dict(), "r.pth")
    net = darknet.import_model("r.pth")
    before = [layer.weights.clone() for layer in net.layers[:2]]
    net.train_step(torch.rand(64, 3, 32, 32), torch.eye(3)[[0, 1] * 32])
    assert [layer.weights.equal(old) for layer, old in zip(net.layers, before, strict=False)] == [True, False]


def test_a_hugging_face_name_brings_its_own_normalisation_and_names(cli, monkeypatch):
    hub, model, x = pytest.importorskip("huggingface_hub"), lively(ResNet(0)), torch.rand(1, 3, 40, 40)
    Path("hub").mkdir()
    pytest.importorskip("safetensors.torch").save_file(model.state_dict(), "hub/model.safetensors")
    own = {"mean": [0.5] * 3, "std": [0.25] * 3}
    config = {
        "architecture": "resnet18",
        "label_names": list("xyz"),
        "pretrained_cfg": own | {"input_size": [3, 40, 40]},
    }
    Path("hub/config.json").write_text(json.dumps(config))
    monkeypatch.setattr(hub, "hf_hub_download", lambda name, file: {"timm/mine.a1": f"hub/{file}"}[name])
    cli("import timm/mine.a1 -out r")
    assert_near(logits("r", x), model(x, **own))
    assert (Path("r.names").read_text(), darknet.parse_network_cfg("r.cfg").input_shape) == ("x\ny\nz\n", (3, 40, 40))
    assert "Hugging Face did not give" in cli("import timm/other", fails=True).err
    Path("hub/config.json").write_text(json.dumps(config | {"architecture": "resnetblur18"}))
    assert "resnetblur18 is a variant" in cli("import hub", fails=True).err
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "pip install huggingface_hub" in cli("import timm/mine.a1", fails=True).err


def test_a_tensor_that_is_left_over_is_an_error(cli):
    torch.save(ResNet(0).state_dict() | {"layer1.0.se.fc1.weight": torch.ones(2)}, "r.pth")
    assert "layer1.0.se.fc1.weight belongs to a variant" in cli("import r.pth", fails=True).err
