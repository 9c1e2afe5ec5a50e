"""YOLOv5's BottleneckCSP, and PyTorch's first file format."""

import io
import pickle
import struct
import tarfile
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
import yolov5_checkpoints as upstream
from support import assert_near

import darknet
from darknet.importers.pickled import load_pickled


def test_a_yolov5_of_bottleneck_csp_blocks_gives_the_same_heads():
    model, x = upstream.lively(upstream.Model(True, ["a", "b"], block="BottleneckCSP")), torch.rand(1, 3, 64, 96)
    upstream.save({"model": model}, "best.pt")
    for actual, expected in zip(darknet.Engine(darknet.import_model("best.pt")).heads(x), model(x), strict=True):
        assert_near(actual, expected.sigmoid())


def write_tar(path, state):
    """Each tensor is the second half of a storage of its own, and transposed in it."""
    tensors = [value for value in state.values() if isinstance(value, torch.Tensor)]
    storages, layouts = (io.BytesIO(), io.BytesIO())
    for file in (storages, layouts):
        pickle.dump(len(tensors), file, 2)
    for key, tensor in enumerate(tensors):
        stored = torch.cat([tensor.flatten(), tensor.t().flatten()])
        pickle.dump((key, "cpu", torch.FloatStorage), storages, 2)
        storages.write(struct.pack("<q", len(stored)) + stored.numpy().tobytes())
        pickle.dump((100 + key, key, torch.FloatTensor), layouts, 2)
        layouts.write(struct.pack("<6q", 2, *tensor.shape, 1, len(tensor), tensor.numel()))
    pickle.dump([], storages, 2)

    class Pickler(pickle.Pickler):
        def persistent_id(self, value):
            return next((str(100 + key) for key, tensor in enumerate(tensors) if tensor is value), None)

    Pickler(content := io.BytesIO(), 2).dump(state)
    with tarfile.open(path, "w") as archive:
        for name, file in {"pickle": content, "tensors": layouts, "storages": storages}.items():
            info = tarfile.TarInfo(name)
            info.size = file.tell()
            archive.addfile(info, io.BytesIO(file.getvalue()))


@pytest.mark.filterwarnings("ignore")
def test_a_tar_archive_is_read_as_torch_reads_it():
    write_tar("old.pth", state := OrderedDict(a=torch.rand(2, 3), b=torch.rand(4, 5)))
    for loaded in (load_pickled(Path("old.pth")), torch.load("old.pth", weights_only=False)):
        assert {name: tensor.tolist() for name, tensor in loaded.items()} == {k: v.tolist() for k, v in state.items()}


def test_nothing_in_a_tar_archive_is_run(cli):
    class Touch:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    write_tar("old.pth", OrderedDict(a=Touch()))
    assert "nothing in it was run" in cli("import old.pth", fails=True).err
    assert not Path("ran").exists()
