"""Runs of layers that several families share."""

from darknet.importers.cfg_builder import Layer, Net


def alternate(net: Net, narrow: int, wide: int, count: int) -> Layer:
    """Add `count` convolutions that alternate between 1x1 `narrow` and 3x3 `wide`."""
    for index in range(count):
        net.conv(*((wide, 3) if index % 2 else (narrow, 1)))
    return net.last


def residuals(net: Net, narrow: int, wide: int, count: int) -> Layer:
    for _ in range(count):
        source = net.last
        alternate(net, narrow, wide, 2)
        net.shortcut(source)
    return net.last


def split(net: Net, filters: int) -> Layer:
    """Project the last layer twice. The network goes on from one projection; return the other, the bypass."""
    source = net.last
    bypass = net.conv(filters, 1)
    net.route(source)
    net.conv(filters, 1)
    return bypass


def spp(net: Net, sizes: tuple[int, ...] = (5, 9, 13)) -> Layer:
    """Spatial pyramid pooling: join the last layer with its max pools of several sizes."""
    source = net.last
    pools: list[Layer] = []
    for size in sizes:
        if pools:
            net.route(source)
        pools.append(net.maxpool(size, stride=1))
    return net.route(*reversed(pools), source)


def merge_up(net: Net, finer: Layer, filters: int) -> Layer:
    """Upsample the last layer and join it with a finer one, both projected to `filters` channels."""
    net.conv(filters, 1)
    upsampled = net.upsample()
    net.route(finer)
    return net.route(net.conv(filters, 1), upsampled)


def merge_down(net: Net, coarser: Layer, filters: int) -> Layer:
    """Downsample the last layer to `filters` channels and join it with a coarser one."""
    return net.route(net.conv(filters, 3, stride=2), coarser)
