"""A ResNet, wide ResNet or ResNeXt in timm's or torchvision's layout as a network."""

import re
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from darknet.common.errors import DarknetError
from darknet.formats.cfg import cfg_from_text
from darknet.importers.cfg_builder import Layer, Net, Options
from darknet.importers.filling import Filler
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg

_IMAGENET_MEAN, _IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The architectures that are imported. Others differ in layers without weights, which a state dict does not show.
_PLAIN = r"(tv_|wide_)?(resnet|resnext)\d+(_2|_\d+x\d+d)?"
_TRAINING: Options = {
    "batch": 64,
    "learning_rate": 0.01,
    "decay": 0.0001,
    "policy": "poly",
    "power": 1,
    "max_batches": 10000,
}


def resnet_in(content: Any) -> dict[str, Tensor] | None:
    """The ResNet's state dict in a checkpoint, without wrappers' prefixes such as `module.`; or None."""
    for key in ("state_dict_ema", "model_ema", "state_dict", "model"):
        if isinstance(content, dict) and isinstance(content.get(key), dict):
            content = content[key]
    entries = content.items() if isinstance(content, dict) else ()
    tensors = {re.sub(r"^((module|model|_orig_mod)\.)+", "", str(k)): v for k, v in entries if isinstance(v, Tensor)}
    return tensors if "layer1.0.conv1.weight" in tensors else None


class _Layout:
    """The cfg for a ResNet's tensors. `modules` names the convolution and the batch norm that fill each layer."""

    def __init__(self, tensors: Mapping[str, Tensor], side: int) -> None:
        size: Options = {"width": side, "height": side, "channels": 3, "interpolation": "opencv"}
        crops: Options = {"min_crop": side, "max_crop": side * 3 // 2}
        self.net = net = Net(["A ResNet, imported by darknet-torch."], {**size, **_TRAINING, **crops})
        self._tensors = tensors
        self._channels = 3  # of the latest convolution
        self.modules: dict[int, tuple[str, str]] = {}
        net.block("the input's normalisation, which never trains")
        net.add("convolutional", filters=3, size=1, activation="linear", learning_rate=0, stopbackward=1)
        net.block("stem")
        self._conv("conv1", "bn1", 2, "relu")
        net.maxpool(3)
        blocks = (re.fullmatch(r"layer(\d)\.(\d+)\.conv1\.weight", name) for name in tensors)
        for stage, index in sorted((int(block[1]), int(block[2])) for block in blocks if block):
            if not index:
                net.block(f"stage {stage}")
            self._block(f"layer{stage}.{index}", 2 if stage > 1 and not index else 1)
        net.block("classifier")
        net.add("avgpool")
        last = net.add("connected", output=len(tensors["fc.weight"]), activation="linear")
        self.modules[last] = "fc", ""
        net.add("softmax")

    def _conv(self, conv: str, norm: str, stride: int, activation: str) -> Layer:
        filters, inputs, size, _ = self._tensors[f"{conv}.weight"].shape
        layer = self.net.conv(filters, size, stride=stride, groups=self._channels // inputs, activation=activation)
        self.modules[layer] = conv, norm
        self._channels = filters
        return layer

    def _block(self, name: str, stride: int) -> None:
        net, source, channels = self.net, self.net.last, self._channels
        count = 3 if f"{name}.conv3.weight" in self._tensors else 2
        for n in range(1, count + 1):
            own_stride = stride if n == count - 1 else 1  # the first 3 x 3 has it
            self._conv(f"{name}.conv{n}", f"{name}.bn{n}", own_stride, "relu" if n < count else "linear")
        if f"{name}.downsample.0.weight" in self._tensors:
            main = net.last
            net.route(source)
            self._channels = channels
            self._conv(f"{name}.downsample.0", f"{name}.downsample.1", stride, "linear")
            source = main
        net.shortcut(source, activation="relu")


def import_resnet(tensors: Mapping[str, Tensor], config: Mapping[str, Any], cfg_path: str) -> Network:
    """A network with the ResNet's weights. `config` is timm's config.json, or empty."""
    if not re.fullmatch(_PLAIN, str(config.get("architecture", "resnet18"))) or "conv1.weight" not in tensors:
        name = config.get("architecture", "this")
        raise DarknetError(f"{name} is a variant; only plain ResNets and ResNeXts are imported")
    if "fc.weight" not in tensors:
        raise DarknetError("this ResNet has no last layer, fc; import one that has, and let -fit replace it")
    settings = config.get("pretrained_cfg", config)
    layout = _Layout(tensors, int(settings.get("input_size", [224])[-1]))
    net = parse_network_cfg(cfg_from_text(layout.net.text(), cfg_path))
    filler = Filler(tensors)
    for index, modules in layout.modules.items():
        filler.fill(net.layers[index], *modules)
    filler.finish()
    # A layer of its own, since the next one pads with zeros after the normalisation.
    mean, std = torch.tensor(settings.get("mean", _IMAGENET_MEAN)), torch.tensor(settings.get("std", _IMAGENET_STD))
    net.layers[0].load_state_dict({"weights": torch.diag(1 / std)[:, :, None, None], "affine.biases": -mean / std})
    names = config.get("label_names")
    count = len(tensors["fc.weight"])
    if not isinstance(names, list) or len(names) != count:
        names = range(count)
    net.names = [str(name) for name in names]
    return net
