"""Labels, augmentation, training and scores for masks, keypoints and rotated boxes."""

import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import assert_near, cfg_text, randomise
from task_support import DETECTORS, TASKS, draw_set

import darknet
from darknet.common.objects import Objects
from darknet.common.polygons import areas, cut_to, stacked
from darknet.data.box_set import read_box_set
from darknet.formats.data_folder import open_data
from darknet.formats.labels import LabelReader
from darknet.toolbox.task_branches import with_task

pytestmark = pytest.mark.usefixtures("quiet")
each_task = pytest.mark.parametrize("task", TASKS)


def test_an_outline_is_cut_to_its_visible_part():
    triangle, inside, outside = [[0, 0], [4, 0], [0, 4]], [[1, 1], [2, 1], [2, 2], [1, 2]], [[5, 5], [9, 5], [9, 9]]
    cut = cut_to(stacked([np.array(own) for own in (triangle, inside, outside)]), np.array([1, 0]), np.array([3, 9]))
    assert areas(cut).tolist() == [4, 1, 0]
    assert cut[0].max(0).tolist() == [3, 3]


def test_a_mirror_swaps_keypoints_and_a_cut_unlabels_them():
    points, visibility = np.array([[[0.1, 0.2], [0.4, 0.2], [0.3, 0.9]]]), np.array([[1, 0, 1]])
    objects = Objects(np.array([[0.3, 0.5, 0.4, 0.8]]), np.array([0]), "keypoints", points, visibility, (1, 0, 2))
    mirrored = objects.transformed((-1, 1), (1, 0)).clipped(0, 0, 1, 0.5)
    assert_near(mirrored.points[0, :, 0], [0.6, 0.9, 0.7])
    assert mirrored.visibility.tolist() == [[0, 1, 0]]
    assert objects.transformed(2).visibility.tolist() == [[1, 0, 1]]


@pytest.mark.parametrize(
    ("task", "row", "fault"),
    [
        ("masks", "0 0.5 0.5 0.2 0.2", "no outline"),
        ("keypoints", "0 0.5 0.5 0.2 0.2 0.5 0.5 2", "other than 2 keypoints"),
        ("keypoints", "0 0.5 0.5 0.2 0.2 50 50 2 60 60 2", "in pixels"),
        ("rotated", "0 10 10 50 10 50 50 10 50", "in pixels"),
    ],
)
def test_a_row_that_lacks_the_tasks_points_is_reported(task, row, fault):
    Path("a.txt").write_text(f"{row}\n")
    reader = LabelReader(1, keypoint_shape=(2, 3) * (task == "keypoints"), task=task)
    assert not len(reader.read(Path("a.txt")))
    assert fault in next(iter(reader.faults))


def test_small_objects_get_a_finer_head_and_every_other_layer_keeps_its_weights(cli, build):
    draw_set("rotated")
    coarse = build(
        DETECTORS["yolo"].replace(
            "filters=32 stride=2", "filters=32 stride=2 [maxpool] size=4 stride=4 [conv] filters=8"
        )
    )
    coarse.save_weights("net.weights")
    assert "finer one" not in cli("detector new data.yaml net.cfg net.weights -task rotated -size 256 -out large").err
    text = Path("net.cfg").read_text().replace("[maxpool]\nsize=4\nstride=4", "[maxpool]\nsize=2\nstride=2")
    Path("net.cfg").write_text(text)
    assert "finer one" in cli("detector new data.yaml net.cfg net.weights -task rotated -size 48 -out small").err
    fitted = darknet.Detector("small.cfg", "small.weights").model.network()
    assert ([head.kind for head in fitted.head_layers], fitted.task) == (["anchor_free"], "rotated")
    assert fitted.layers[6].weights.equal(coarse.layers[6].weights)


@each_task
@pytest.mark.parametrize(
    "keys", ["augment=yolov5 degrees=30 flipud=0.5 mixup_share=0", "mosaic=1 letter_box=1", "tile=48"]
)
def test_augmentation_moves_the_points_with_the_picture(build, task, keys):
    draw_set(task)
    plain = build(DETECTORS["yolo"].replace("[net]", f"[net] {keys} hsv_h=0 hsv_s=0 hsv_v=0"))
    data = darknet.DetectionDataset("data.yaml", with_task(plain.sections(), plain, task, 2, (0, 1)))
    seen = []
    for pixels, rows in (data[index % len(data)] for index in range(20)):
        picture = pixels.permute(1, 2, 0).numpy()
        for row in rows[rows[:, 0] > 0].numpy():
            points = row[5:].reshape(-1, 3)
            if task == "keypoints":
                places = (points[:, :2] * 64).astype(int).clip(0, 63)
                seen += [picture[y, x].argmax() == end for end, (x, y) in enumerate(places) if points[end, 2]]
            else:
                inside = cv2.fillPoly(
                    np.zeros((64, 64), np.uint8), [(points[:, :2] * 1024 - 8).astype(np.int32)], 1, shift=4
                )
                is_cut = abs(points[:, :2] - 0.5).max() > 0.499  # the edge may leave a triangle, which fills half
                seen.append((picture.max(2)[inside > 0] > 0.5).mean() > (0.4 if is_cut else 0.6))
    assert len(seen) > 10
    assert np.mean(seen) > 0.9


@each_task
@pytest.mark.parametrize("head", DETECTORS)
@pytest.mark.sweep("yolo-keypoints")
def test_any_detector_learns_any_task(cli, head, task):
    draw_set(task, 64)
    Path("m.cfg").write_text(cfg_text(DETECTORS[head]))
    cli(
        f"detector train data.yaml m.cfg -fit -map -task {task} -seed 1 -nogpu -set max_batches=400 -set mosaic_share=0"
    )
    scores = darknet.Detector("runs/train/exp").evaluate("data.yaml")
    assert scores.coco.task == task
    assert scores.ap50 > 0.8
    assert task != "keypoints" or scores.keypoint_error < 4
    assert scores.ap > 0.3


def test_a_model_keeps_its_task_or_trades_it_and_a_run_resumes(cli, build):
    draw_set("masks")
    randomise(build(DETECTORS["yolo"])).save_weights("net.weights")
    train = "detector train data.yaml {} -batch 4 -nogpu -name {} -set max_batches=2"
    assert "-task masks" in cli(train.format("net.cfg net.weights -fit", "plain")).err
    assert "add -fit" in cli(train.format("net.cfg -task masks", "wrong"), fails=True).err
    cli(train.format("net.cfg net.weights -fit -task masks", "masks"))
    cli("detector train -resume runs/train/masks -set max_batches=3")
    files = "runs/train/masks/net.cfg runs/train/masks/net_final.weights -fit"
    for flag, expected in (("", "masks"), ("-task rotated", "rotated"), ("-task boxes", "boxes")):
        cli(train.format(f"{files} {flag}", f"then-{expected}"))
        assert darknet.Detector(f"runs/train/then-{expected}").task == expected
    assert "no keypoints" in cli(train.format(f"{files} -task keypoints", "none"), fails=True).err


@each_task
def test_labels_survive_the_way_through_cocos_json(cli, task):
    draw_set(task)
    cli(f"dataset convert data.yaml -out coco -task {task}")
    cli(f"dataset convert coco/train.json -images images/train -out back -split 0 -task {task}")
    before, after = (read_box_set(open_data(path), "train", 1, task) for path in ("data.yaml", "back/obj.data"))
    for one, other in zip(before, after, strict=True):
        assert_near(other.objects.to_rows(), one.objects.to_rows(), 1e-3)


def test_cocos_rle_becomes_an_outline(cli):
    draw_set("masks", 1)
    counts = [64 * 10 + 20, *[8, 56] * 29, 8, 64 * 96 - 64 * 39 - 28]
    entry = {
        "image_id": 1,
        "category_id": 1,
        "bbox": [10, 20, 30, 8],
        "segmentation": {"counts": counts, "size": [64, 96]},
    }
    images, categories = [{"id": 1, "file_name": "0.png"}], [{"id": 1, "name": "bar"}]
    Path("a.json").write_text(json.dumps({"images": images, "annotations": [entry], "categories": categories}))
    cli("dataset convert a.json -out back -split 0 -task masks")
    (sample,) = read_box_set(open_data("back/obj.data"), "train", 1, "masks")
    assert sample.objects.edges[0] * (96, 64, 96, 64) == pytest.approx([10, 20, 40, 28], abs=0.51)
