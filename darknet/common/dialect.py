"""The two Darknets, as records of named behaviours. docs/dialects.md explains them to users."""

from dataclasses import dataclass

from darknet.common.errors import DarknetError

AB = "alexeyab"
PJ = "pjreddie"


@dataclass(frozen=True)
class Dialect:
    name: str
    # Files
    version: tuple[int, int, int]  # written in the header of new .weights files
    narrow_seen_in_transposed_files: bool
    batchnorm_stores_bias: bool
    gru_order: tuple[str, ...]
    lstm_order: tuple[str, ...]
    # Layers
    bn_eps_under_root: bool  # sqrt(v + 1e-5) rather than sqrt(v) + 1e-6
    xnor_ignores_groups: bool
    shortcut_resamples: bool
    rnn_has_hidden_size: bool
    rnn_gives_picture: bool
    region_transposed: bool  # [row][column][anchor][entry], with x, y and plain classes left raw
    tree_walks_from_root: bool
    # Training
    normal_init: bool
    bn_momentum: float
    connected_bn_momentum: float
    stopbackward_freezes: bool
    onlyforward_cuts_gradient: bool
    yolo_sums_boxes: bool  # truths that share a prediction add their box deltas, rather than the last one winning
    yolo_ignore_needs_class: bool
    region_favours_small_boxes: bool
    region_cost_before_gradient: bool
    region_keeps_classes: bool  # without softmax, truths that share a prediction all keep their class
    detection_min_side: float
    # Pictures
    letterboxes: bool
    jitter_places_picture: bool


ALEXEYAB = Dialect(
    name=AB,
    version=(0, 2, 5),
    narrow_seen_in_transposed_files=False,
    batchnorm_stores_bias=True,
    gru_order=("uz", "ur", "uh", "wz", "wr", "wh"),
    lstm_order=("wf", "wi", "wg", "wo", "uf", "ui", "ug", "uo"),
    bn_eps_under_root=True,
    xnor_ignores_groups=True,
    shortcut_resamples=False,
    rnn_has_hidden_size=True,
    rnn_gives_picture=True,
    region_transposed=True,
    tree_walks_from_root=False,
    normal_init=False,
    bn_momentum=0.1,
    connected_bn_momentum=0.05,
    stopbackward_freezes=True,
    onlyforward_cuts_gradient=True,
    yolo_sums_boxes=True,
    yolo_ignore_needs_class=True,
    region_favours_small_boxes=False,
    region_cost_before_gradient=False,
    region_keeps_classes=False,
    detection_min_side=0.001,
    letterboxes=False,
    jitter_places_picture=False,
)

PJREDDIE = Dialect(
    name=PJ,
    version=(0, 2, 0),
    narrow_seen_in_transposed_files=True,
    batchnorm_stores_bias=False,
    gru_order=("wz", "wr", "wh", "uz", "ur", "uh"),
    lstm_order=("wi", "wf", "wo", "wg", "ui", "uf", "uo", "ug"),
    bn_eps_under_root=False,
    xnor_ignores_groups=False,
    shortcut_resamples=True,
    rnn_has_hidden_size=False,
    rnn_gives_picture=False,
    region_transposed=False,
    tree_walks_from_root=True,
    normal_init=True,
    bn_momentum=0.01,
    connected_bn_momentum=0.01,
    stopbackward_freezes=False,
    onlyforward_cuts_gradient=False,
    yolo_sums_boxes=False,
    yolo_ignore_needs_class=False,
    region_favours_small_boxes=True,
    region_cost_before_gradient=True,
    region_keeps_classes=True,
    detection_min_side=0.005,
    letterboxes=True,
    jitter_places_picture=True,
)

DIALECTS = {dialect.name: dialect for dialect in (ALEXEYAB, PJREDDIE)}


def dialect_named(name: str) -> Dialect:
    if str(name).lower() not in DIALECTS:
        raise DarknetError(f"unknown dialect {name!r}; use {AB} or {PJ}")
    return DIALECTS[name.lower()]
