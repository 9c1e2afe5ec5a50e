"""YOLOv5 as of v6.0 and v7.0."""

from darknet.importers.yolov5_layout import Design, Layout, Row

SIZES = {"n": (0.33, 0.25), "s": (0.33, 0.5), "m": (0.67, 0.75), "l": (1.0, 1.0), "x": (1.33, 1.25)}  # depth, width
ANCHORS = ((10, 13, 16, 30, 33, 23), (30, 61, 62, 45, 59, 119), (116, 90, 156, 198, 373, 326))


def rows() -> list[Row]:
    found: list[Row] = [(-1, 1, "Conv", (64, 6, 2, 2))]
    for channels, repeats in ((128, 3), (256, 6), (512, 9), (1024, 3)):
        found += [(-1, 1, "Conv", (channels, 3, 2)), (-1, repeats, "C3", (channels,))]
    found.append((-1, 1, "SPPF", (1024, 5)))
    for channels, lateral in ((512, 6), (256, 4)):
        found += [(-1, 1, "Conv", (channels, 1, 1)), (-1, 1, "Upsample", (None, 2))]
        found += [((-1, lateral), 1, "Concat", ()), (-1, 3, "C3", (channels, False))]
    for channels, lateral in ((256, 14), (512, 10)):
        found += [
            (-1, 1, "Conv", (channels, 3, 2)),
            ((-1, lateral), 1, "Concat", ()),
            (-1, 3, "C3", (2 * channels, False)),
        ]
    return [*found, ((17, 20, 23), 1, "Detect", ())]


def network(size: str) -> str:
    header = [
        f"YOLOv5{size}.",
        "Input: 640 x 640 RGB. Classes: 80. For C Darknet, use `darknet_cli export -format darknet`.",
    ]
    return Layout(Design(rows(), *SIZES[size], 80, ANCHORS), header).text()
