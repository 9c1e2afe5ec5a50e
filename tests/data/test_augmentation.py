from dataclasses import replace

import numpy as np
import pytest

from darknet.common.dialect import ALEXEYAB, PJREDDIE
from darknet.common.objects import Objects
from darknet.formats.net_options import NetOptions

pytest.importorskip("cv2")
from darknet.common.shape import Shape
from darknet.data.affine_augment import AffineAugmenter
from darknet.data.box_augment import BoxAugmenter
from darknet.data.class_augment import ClassAugmenter
from darknet.data.colour import distort
from darknet.graph.stages import Resize

NET = NetOptions(width=96, height=64, channels=3, max_batches=2000)


def marked():
    """A dark picture with one white box, off centre."""
    pixels = np.zeros((120, 100, 3), np.uint8)
    pixels[30:66, 10:40] = 255
    return pixels, Objects.from_rows(np.array([[0.25, 0.4, 0.3, 0.3, 2]], np.float32))


def augmenter(dialect=ALEXEYAB, jitter=0.3, resize=1.0, random=0.0, **net):
    return BoxAugmenter(replace(NET, **net), dialect, jitter, resize, random)


def as_rows(made):
    return [(pixels, objects.to_rows()) for pixels, objects in made]


def samples(augment, count=60):
    return as_rows(augment(marked, (96, 64), np.random.default_rng(seed)) for seed in range(count))


def covered(boxes, grow):
    ys, xs = np.mgrid[:64, :96] + 0.5
    inside = [(abs(xs - x * 96) < w * 48 + grow) & (abs(ys - y * 64) < h * 32 + grow) for x, y, w, h, _ in boxes]
    return np.any([np.zeros((64, 96), bool), *inside], 0)


@pytest.mark.parametrize(
    "augment",
    [
        augmenter(),
        augmenter(resize=1.5, letter_box=True),
        augmenter(jitter=0.9, resize=3),
        augmenter(mosaic=True, mosaic_bound=True),
        augmenter(mosaic=True, resize=1.5, letter_box=True, mosaic_bound=True),
        augmenter(mosaic=True),
        augmenter(PJREDDIE),
    ],
)
def test_boxes_follow_their_objects(augment):
    made = samples(augment)
    for pixels, boxes in made:
        white = pixels[..., 0] > 200
        assert white[covered(boxes, -1.5 if augment.resize < 3 else -9)].all()
        assert (white & ~covered(boxes, 1.5)).sum() <= 96  # at most a sliver, too thin to be a box
        assert (boxes[:, 4] == 2).all()
    assert len({boxes.tobytes() for _, boxes in made}) > 20
    assert (max(len(boxes) for _, boxes in made) > 1) == augment.net.mosaic


def test_flip_letterbox_and_the_placing_of_a_whole_picture():
    assert {round(float(boxes[0, 0]), 2) for _, boxes in samples(augmenter(jitter=0))} == {0.25, 0.75}
    assert {round(float(boxes[0, 0]), 2) for _, boxes in samples(augmenter(jitter=0, flip=False))} == {0.25}
    for augment in (augmenter(jitter=0, letter_box=True), augmenter(PJREDDIE, jitter=0)):
        assert all(96 * w / (64 * h) == pytest.approx(30 / 36, abs=0.02) for _, ((_, _, w, h, _),) in samples(augment))
    assert all((pixels == 128).mean() > 0.4 for pixels, _ in samples(augmenter(PJREDDIE, jitter=0)))


def test_mixup_keeps_both_lists_up_to_the_limit():
    assert {len(boxes) for _, boxes in samples(augmenter(jitter=0, mixup=True))} == {1, 2}


def test_blur_spares_the_boxes_and_noise_only_brightens():
    plain = samples(augmenter(jitter=0, flip=False), 1)[0]
    blurred = samples(augmenter(jitter=0, flip=False, blur=1))
    inside = covered(plain[1], -1)
    assert all(np.array_equal(pixels[inside], plain[0][inside]) for pixels, _ in blurred)
    noisy = samples(augmenter(jitter=0, flip=False, gaussian_noise=20))
    assert all((pixels >= plain[0]).all() for pixels, _ in noisy)
    for made in (blurred, noisy):
        assert 15 < sum(not np.array_equal(pixels, plain[0]) for pixels, _ in made) < 50


def test_multi_scale_sizes():
    augment = augmenter(random=1, width=416, height=416, max_batches=9000)
    sides = [augment.size_at(n, 0)[0] for n in range(9000)]
    assert set(sides) == set(range(320, 609, 32))
    assert set(sides[:10] + sides[-90:]) == {608}
    assert all(len(set(sides[n : n + 10])) == 1 for n in range(0, 9000, 10))


def test_colour_stays_within_its_limits():
    red, rng = np.full((1, 1, 3), (50, 50, 100), np.uint8), np.random.default_rng(0)
    brightness = [distort(red, replace(NET, exposure=2), rng, False).max() for _ in range(300)]
    assert 50 <= min(brightness) < 55
    assert 190 < max(brightness) <= 200
    for wraps in (False, True):
        shifted = [distort(red, replace(NET, hue=0.1), rng, wraps)[0, 0] for _ in range(50)]
        assert any(blue > green for blue, green, _ in shifted) == wraps


@pytest.mark.parametrize("key", ["mixup", "cutmix", "mosaic"])
def test_a_classifiers_labels_are_weighted_by_area(key):
    augment, rng = ClassAugmenter(replace(NET, width=64, **{key: True})), np.random.default_rng(0)

    def draw():
        label = rng.integers(2)
        return np.full((200, 200, 3), 250 * label, np.uint8), np.eye(2, dtype=np.float32)[label]

    made = [augment(draw, rng) for _ in range(60)]
    assert all(truth.tolist() == pytest.approx([1 - p.mean() / 250, p.mean() / 250], abs=0.01) for p, truth in made)
    assert any(0.1 < truth[1] < 0.9 for _, truth in made)


def test_a_classifiers_plain_crop_is_the_picture():
    pixels = np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)
    augment = ClassAugmenter(NetOptions(width=32, height=32, channels=3, max_crop=32, flip=False))
    assert np.array_equal(augment(lambda: (pixels, np.ones(1)), np.random.default_rng(0))[0], pixels)


def affine_samples(progress=0.0, kind="letterbox", **net):
    options = replace(NET, **{"hsv_h": 0, "hsv_s": 0, "hsv_v": 0} | net)
    augment = AffineAugmenter(options, Resize(Shape(3, 1, 1), kind), (96, 64))
    return as_rows(
        augment(lambda: (augment.prepare(marked()[0]), marked()[1]), (96, 64), np.random.default_rng(seed), progress)
        for seed in range(40)
    )


@pytest.mark.parametrize(
    "keys",
    [{}, {"kind": "stretch", "flipud": 0.5}, {"mosaic_share": 0, "degrees": 20, "shear": 5, "perspective": 0.001}],
)
def test_yolov5s_boxes_are_the_bounds_of_what_is_left_of_their_objects(keys):
    made = affine_samples(**keys)
    assert sum(len(boxes) for _, boxes in made) > 30
    for pixels, boxes in made:
        for box in boxes if "degrees" not in keys or (boxes[:, 2:4] / 2 + abs(boxes[:, :2] - 0.5) < 0.49).all() else ():
            ys, xs = np.nonzero((pixels[..., 0] > 190) & covered([box], 2))
            assert np.allclose(
                [np.ptp(xs) + 1, np.ptp(ys) + 1, xs.mean() + 0.5], box[[2, 3, 0]] * [96, 64, 96], atol=2.6
            )


def test_yolov5s_mosaic_closes_and_its_mixup_and_colour_show():
    assert max(len(boxes) for _, boxes in affine_samples(0.7, close_mosaic=0.2)) > 1
    assert max(len(boxes) for _, boxes in affine_samples(0.8, close_mosaic=0.2)) == 1
    assert sum(len(boxes) for _, boxes in affine_samples(mixup_share=1)) > 1.5 * sum(
        len(b) for _, b in affine_samples()
    )
    still = {"mosaic_share": 0, "zoom": 0, "translate": 0, "flip": False}
    assert np.allclose(affine_samples(**still)[0][1], [[0.5 - 0.25 * 53 / 96, 0.4, 0.3 * 53 / 96, 0.3, 2]])
    borders = [int(pixels[0, 0, 0]) for pixels, _ in affine_samples(hsv_v=0.5, **still)]
    assert 56 <= min(borders) < 80 < 150 < max(borders) <= 172
