"""A detector as a PyTorch user would write it, of nn.Conv2d, nn.BatchNorm2d and the like."""

from torch import Tensor, nn

import darknet

ACTIVATIONS = {
    "leaky": lambda: nn.LeakyReLU(0.1, inplace=True),
    "relu": lambda: nn.ReLU(inplace=True),
    "swish": lambda: nn.SiLU(inplace=True),
    "mish": nn.Mish,
    "logistic": nn.Sigmoid,
    "linear": nn.Identity,
}


def plain_twin(layer: darknet.Layer) -> nn.Module:
    if layer.kind != "convolutional":
        return {"yolo": nn.Identity(), "dropout": nn.Dropout(getattr(layer.opt, "probability", 0))}.get(
            layer.kind, layer
        )
    opt, normalizes = layer.opt, layer.opt.batch_normalize
    inputs = layer.weights.shape[1] * opt.groups
    conv = nn.Conv2d(inputs, opt.filters, opt.size, opt.stride, opt.margin, groups=opt.groups, bias=not normalizes)
    return nn.Sequential(conv, *[nn.BatchNorm2d(opt.filters)] * normalizes, ACTIVATIONS[opt.activation]())


class Twin(nn.Module):
    """Has random weights of its own, and returns the inputs of the [yolo] layers."""

    def __init__(self, net: darknet.Network) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(plain_twin, net.layers))
        self.sources = [layer.sources for layer in net.layers]
        self.heads = [layer.index for layer in net.layers if layer.kind == "yolo"]

    def forward(self, x: Tensor) -> list[Tensor]:
        values = {-1: x}
        for index, (layer, sources) in enumerate(zip(self.layers, self.sources, strict=True)):
            values[index] = layer.forward(*(values[source] for source in sources))
        return [values[index] for index in self.heads]
