"""A detector's training data as a torch Dataset."""

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from darknet.common.errors import PathLike
from darknet.data.box_rows import BoxRows, most_joined
from darknet.data.box_set import picture_sizes, read_box_set
from darknet.formats.cfg import SectionList
from darknet.formats.data_folder import open_data
from darknet.nn.lowering import detector_classes
from darknet.nn.network import Network
from darknet.parse_network_cfg import parse_network_cfg


class DetectionDataset(Dataset[tuple[Tensor, Tensor]]):
    """A data set's pictures, with a cfg's size and augmentation, as `net.loss` and `train_step` take them.

        loader = DataLoader(darknet.DetectionDataset("obj.data", "my.cfg"), batch_size=16, shuffle=True)

    `data` is a .data file, a data.yaml or a folder. `cfg` is a file, a stock name, edited sections or a network.
    `split` names the list to read: "train" or "valid".

    An item is a (channels, height, width) RGB tensor from 0 to 1, and a (boxes, 5) truth of cx, cy, w, h and class that
    is padded with zeros. Each reading is augmented anew, from torch's random numbers. With `tile` in the cfg, an item
    is a window of a picture. The size never varies, so `random=` and `close_mosaic` have no effect.
    """

    def __init__(self, data: PathLike, cfg: PathLike | SectionList | Network, split: str = "train") -> None:
        net = cfg if isinstance(cfg, Network) else parse_network_cfg(cfg)
        classes, data_file = detector_classes(net), open_data(data)
        data_file.check_classes(classes, net.path)
        class_map = getattr(net.head_layers[-1], "class_map", None)
        samples = read_box_set(data_file, split, classes if class_map is None else len(class_map), net.task)
        most_points = max(sample.objects.point_count for sample in samples)
        self._points = 4 * most_points + 16 if net.task == "masks" else 0  # cutting an outline adds some
        self._rows = BoxRows(net, samples, picture_sizes(samples) if net.options.tile else (), 0, multi_scale=False)
        most_boxes = max(len(sample.objects) for sample in samples)
        self._truth_rows = max(most_joined(net.options) * most_boxes, 1)
        self._source = str(data)

    def __len__(self) -> int:
        return self._rows.sampler.epoch_size

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        draw = self._rows.sampler.starting_with(range(len(self))[index], rng)
        row = self._rows.make(draw, rng, self._rows.largest_size, progress=0)
        truth = row.objects.to_rows(self._truth_rows, self._points)
        return torch.from_numpy(row.pixels).permute(2, 0, 1).contiguous() / 255, torch.from_numpy(truth)

    def __repr__(self) -> str:
        width, height = self._rows.largest_size
        return f"<DetectionDataset of {self._source}: {len(self)} items of {width}x{height} pixels>"
