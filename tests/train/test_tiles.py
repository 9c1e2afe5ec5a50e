"""Training on windows of large pictures."""

import re
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from training_support import TRAIN

import darknet
from darknet.common.shape import Shape
from darknet.data import sampler
from darknet.data.box_set import picture_sizes, read_box_set
from darknet.data.tile_sampler import TileSampler
from darknet.formats.data_file import DataFile
from darknet.graph.stages import Resize

pytestmark = pytest.mark.usefixtures("project")


def write_large_pictures(count):
    """384x256, which is 6x4 tiles of 64, with white squares of 16 pixels."""
    corners = [(x, y) for x in range(8, 360, 48) for y in range(8, 230, 48)]
    pixels = np.zeros((256, 384, 3), np.uint8)
    for x, y in corners:
        pixels[y : y + 16, x : x + 16] = 255
    for index in range(count):
        cv2.imwrite(f"d/{index}.png", pixels)
        rows = (f"0 {(x + 8) / 384} {(y + 8) / 256} {16 / 384} {16 / 256}\n" for x, y in corners)
        Path(f"d/{index}.txt").write_text("".join(rows))
    Path("list.txt").write_text("".join(f"d/{index}.png\n" for index in range(count)))


def test_an_epoch_decodes_each_picture_once_and_the_boxes_fit(monkeypatch):
    write_large_pictures(40)
    monkeypatch.setattr("darknet.data.tile_sampler._GROUP", 16)
    samples, read, reads = read_box_set(DataFile("obj.data"), "train", 2), sampler.read_listed, []
    monkeypatch.setattr(sampler, "read_listed", lambda *given: reads.append(given[0]) or read(*given))
    windows = TileSampler(samples, picture_sizes(samples), Resize(Shape(3, 32, 32), tile=64), 1, None)
    firsts = Counter()
    for number in range(40 * 24):
        draw, _ = windows.row(number)
        (pixels, sample), _ = draw(), draw()
        firsts[sample.picture] += 1
        painted = np.zeros((32, 32), bool)
        for x, y, w, h in (sample.objects.xywh * 32).tolist():
            painted[round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)] = True
        white = pixels[:, :, 0] > 127
        assert (white[painted].all(), (white & ~painted).sum() <= 4 * 6) == (True, True)  # slivers have no label
    assert (set(firsts.values()), len(firsts), len(reads)) == ({24}, 40, 40)


@pytest.mark.parametrize("flags", ["", "-set letter_box=1 -set mosaic=1", "-fit -batch 4"])
@pytest.mark.sweep(every=2)
def test_a_tiled_run_stores_its_tile_and_repeats_itself(cli, flags):
    write_large_pictures(1)
    with Path("list.txt").open("a") as file:
        file.write("d/a.png\n")  # which is as high as a tile, and has a large object
    Path("valid.txt").write_text("d/b.png\n")
    Path("obj.data").write_text(Path("obj.data").read_text().replace("valid = list", "valid = valid"))
    result = cli(f"{TRAIN} -tile 64 -epochs 1 -map -workers 0 {flags}")
    assert "up to step 7," in result.err  # 24 + 2 windows and one whole picture, in batches of 4
    assert re.search(r"The best weights by (mAP@0.50|fitness).* date from step [1-7]: precision", result.err)
    assert "tile=64" in Path("runs/train/exp/m.cfg").read_text()
    assert Path("runs/train/exp/report.html").exists()
    expected = Path("out/m_final.weights").read_bytes()
    cli(f"{TRAIN} -tile 64 -epochs 1 -workers 2 -cache {flags}")
    assert Path("out/m_final.weights").read_bytes() == expected
    assert "data has changed" not in cli("detector train -resume -epochs 2").err
    assert darknet.Detector("runs/train/exp2/m.cfg", "out/m_final.weights").model.resize.tile == 64


def test_check_recommends_a_tile_until_there_is_one(cli):
    write_large_pictures(1)
    assert (
        "16 pixels a side in its picture, and only 2 in an input of 32; train with -tile 32"
        in cli("check obj.data m.cfg").out
    )
    Path("m.cfg").write_text(Path("m.cfg").read_text().replace("[net]\n", "[net]\ntile=32\n"))
    assert "-tile" not in cli("check obj.data m.cfg").out
