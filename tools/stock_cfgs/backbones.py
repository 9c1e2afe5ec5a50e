"""The backbones that several networks share. A result keyed by stride gives the last layer at each stride."""

from darknet.importers.cfg_builder import Layer, Net

from .blocks import residuals

DARKNET53_STAGES = ((2, 64, 1), (4, 128, 2), (8, 256, 8), (16, 512, 8), (32, 1024, 4))
"""Stride, channels and residual units of each stage."""


def tiny_darknet(net: Net) -> dict[int, Layer]:
    net.block("backbone, convolutions and max pools down to stride 32")
    features = {}
    for stride in (1, 2, 4, 8, 16):
        features[stride] = net.conv(16 * stride, 3)
        net.maxpool()
    net.conv(512, 3)
    net.maxpool(stride=1)
    features[32] = net.conv(1024, 3)
    return features


def residual_stage(net: Net, stride: int, filters: int, units: int) -> Layer:
    net.block(f"residual stage, stride {stride}, {filters} channels")
    net.conv(filters, 3, stride=2)
    return residuals(net, filters // 2, filters, units)


def darknet53(net: Net) -> dict[int, Layer]:
    net.block("stem")
    net.conv(32, 3)
    return {stride: residual_stage(net, stride, filters, units) for stride, filters, units in DARKNET53_STAGES}
