import os
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DETECTOR, randomise

import darknet

FIRST_LAYER = 20 + 4 * (4 * 4 + 4 * 27)


@pytest.fixture
def good(build):
    randomise(build(DETECTOR)).save_weights("a.weights")
    return Path("a.weights").read_bytes()


def test_size_and_seen(build, good):
    net = build(DETECTOR)
    assert net.weights_size() == len(good) == FIRST_LAYER + 4 * (7 + 28)
    Path("a.weights").write_bytes(struct.pack("<3iq", 0, 2, 5, 2**40) + good[20:])
    assert (net.load_weights("a.weights"), net.seen, net.iteration) == (3, 2**40, 2**38)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-8], r"has 648 bytes, but .* needs 656: it ends inside layer 1 \(\[convolutional\], line"),
        (lambda data: data[:FIRST_LAYER], "ends before layer 1"),
        (lambda data: data[:20], "only a header"),
        (lambda data: data[:18], "inside its header"),
        (lambda data: data + bytes(4), "different network"),
        (lambda data: data + bytes(1), "different network"),
        (lambda data: data[:-4] + struct.pack("<f", np.nan), "layer 1 .* NaN"),
        (lambda data: b"", "empty"),
        (lambda data: b"<!DOCTYPE html><html>" * 9, "web page"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "LFS pointer"),
        (lambda data: b"PK\x03\x04" + data, "PyTorch checkpoint"),
    ],
)
@pytest.mark.fault(26)
def test_a_file_that_does_not_fit_is_refused_and_changes_nothing(build, good, spoil, words):
    net = build(DETECTOR)
    before = [tensor.clone() for tensor in net.state_dict().values()]
    Path("bad.weights").write_bytes(spoil(good))
    with pytest.raises(darknet.DarknetError, match=f"bad.weights: .*{words}"):
        net.load_weights("bad.weights")
    assert all(map(torch.equal, before, net.state_dict().values()))


def test_a_backbone_loads_only_when_asked_and_only_between_layers(build, good):
    net = build(DETECTOR)
    Path("b.conv.1").write_bytes(good[:FIRST_LAYER])
    assert net.load_weights("b.conv.1", partial=True) == 1
    net.save_weights("c.weights", cutoff=1)
    assert Path("c.weights").read_bytes() == good[:FIRST_LAYER]
    Path("b.conv.1").write_bytes(good[: FIRST_LAYER + 4])
    with pytest.raises(darknet.DarknetError, match="ends inside layer 1"):
        net.load_weights("b.conv.1", partial=True)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("dontload=1", [0, 0, 1, 1, 0, 0, 1, 1, -1, -1, 1, 2, 3]),
        ("dontloadscales=1", [1, 2, 1, 1, 0, 0, 1, 1, 3, 4, 5, 6, 7]),
        ("numload=1", [1, 0, 2, 1, 3, 0, 4, 1, 5, -1, 6, 7, 8]),
    ],
)
def test_keys_that_leave_arrays_out_of_the_file(build, keys, expected):
    net = build(f"[net] width=1 height=1 channels=1 [conv] filters=2 batch_normalize=1 {keys} [conv]")
    net.layers[0].weights.data.fill_(-1)
    Path("a.weights").write_bytes(
        struct.pack("<3iq", 0, 2, 0, 0) + np.arange(1, expected[-1] + 1, dtype="<f4").tobytes()
    )
    net.load_weights("a.weights")
    net.save_weights("whole.weights")
    assert np.fromfile("whole.weights", "<f4", offset=20).tolist() == expected
    with pytest.warns(darknet.DarknetWarning, match="all of it is read"):  # what was trained must come back
        net.load_weights("whole.weights")


def test_dontsave(build):
    assert build("[net] inputs=3 [connected] dontsave=1 [connected]").weights_size() == 20 + 8


def test_a_failed_save_leaves_the_old_file_whole(build, good, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(darknet.DarknetError, match=r"a\.weights: .*No space"):
        build(DETECTOR).save_weights("a.weights")
    assert Path("a.weights").read_bytes() == good
    assert sorted(path.name for path in Path().iterdir()) == ["a.weights", "net.cfg"]
