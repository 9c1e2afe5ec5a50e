"""What is known of a set of keypoints: how exactly each can be placed, which a mirror swaps, and COCO's skeleton."""

import re
from collections.abc import Sequence

COCO_KEYPOINTS = 17
_COCO_SIGMAS = (0.026, *(own for own in (0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089) for _ in range(2)))
COCO_MIRROR_ORDER = (0, *(index + 1 if index % 2 else index - 1 for index in range(1, COCO_KEYPOINTS)))
_HEAD, _TRUNK = [(0, 1), (0, 2), (1, 3), (2, 4)], [(5, 6), (5, 11), (6, 12), (11, 12)]
COCO_SKELETON = [*_HEAD, *_TRUNK, *((joint, joint + 2) for joint in (5, 6, 7, 8, 11, 12, 13, 14))]
_SIDE = re.compile(r"(?<![a-z])(left|right)", re.IGNORECASE)


def usual_sigmas(count: int) -> Sequence[float]:
    """Each keypoint's tolerance in OKS, as a share of its object's size: COCO's own, or else 1 / count."""
    return _COCO_SIGMAS if count == COCO_KEYPOINTS else (1 / count,) * count


def mirror_order_by_name(names: Sequence[str]) -> list[int]:
    """From names such as left_ear and right_ear. It is empty unless some name a side, and all those have partners."""
    names = [name.lower() for name in names]
    mirrored = [_SIDE.sub(lambda side: "left" if side[0] == "right" else "right", name) for name in names]
    is_known = mirrored != names and sorted(mirrored) == sorted(set(names))
    return [names.index(name) for name in mirrored] if is_known else []


def keypoint_names_for(count: int, mirror_order: Sequence[int] = ()) -> list[str]:
    """For keypoints that have no names: ones from which `mirror_order_by_name` gives the order back."""
    partners = enumerate(mirror_order or range(count))
    return [
        f"{'point' if own == other else 'left' if own < other else 'right'}_{min(own, other)}"
        for own, other in partners
    ]
