"""The options of `[net]`."""

from dataclasses import dataclass

from darknet.common.dialect import AB, PJ
from darknet.common.limits import MAX_SIDE, MIN_TILE
from darknet.common.shape import Shape
from darknet.common.value_range import is_value_range
from darknet.formats.cfg import Section
from darknet.formats.options import Reader, choices, inert, option, own, section_error

POLICIES = choices("constant", "step", "steps", "exp", "poly", "sig", "sigmoid", "random", "linear", "onecycle")
POLICIES["sgdr"] = AB
_OPTIMIZERS = choices("sgd", "nesterov", "adam", "adamw")
_NOT_BUILT = "this training method is not implemented"
_C_TUNING = "it tunes the C program only"
_VIDEO = "training on video sequences is not implemented"


@dataclass(frozen=True)
class NetOptions:
    """The input, the training schedule and the augmentation."""

    width: int = option(0, "Input width.", least=0, most=MAX_SIDE)
    height: int = option(0, "Input height.", least=0, most=MAX_SIDE)
    channels: int = option(0, "Input channels.", least=0, most=MAX_SIDE)
    inputs: int = option(0, "Input size of a network that takes no picture.", least=0)
    batch: int = option(1, "Pictures or sequences per update.", least=1)
    subdivisions: int = option(1, "Mini-batches per update; more need less memory.", least=1)
    time_steps: int = option(1, "Steps per sequence, for recurrent layers.", least=1)

    learning_rate: float = option(0.001, "The base rate.", least=0)
    momentum: float = option(0.9, "SGD momentum.", least=0)
    decay: float = option(0.0001, "Weight decay.", least=0)
    adam: bool = option(False, "Use Adam instead of SGD.")
    b1: float = option(0.9, "Adam's first-moment decay.", least=0, most=0.9999999)
    b2: float = option(0.999, "Adam's second-moment decay.", least=0, most=0.9999999)
    eps: float = option(1e-6, "Adam's epsilon.", least=0, defaults={PJ: 1e-7})
    max_batches: int = option(0, "Updates to train for.", least=0)
    policy: str = option("constant", "The learning-rate schedule.", choices=POLICIES)
    burn_in: int = option(0, "Updates over which the rate rises as (n / burn_in)^power.", least=0)
    power: float = option(4.0, "Exponent of burn-in, poly and random.", least=0)
    step: int = option(1, "step: updates between changes. sig, sigmoid: the midpoint.", least=1)
    scale: float | None = option(None, "step: the factor at each change; gamma if absent.", least=0)
    gamma: float = option(1.0, "exp: the factor per update. sig, sigmoid: the steepness.")
    steps: tuple[int, ...] = option((), "steps: the updates at which the rate changes.")
    scales: tuple[float, ...] = option((), "steps: the factor at each of them.", least=0)
    learning_rate_min: float = option(1e-5, "sgdr: the lowest rate.", least=0, only=AB)
    sgdr_cycle: int | None = option(None, "sgdr: the first cycle's length; max_batches if absent.", least=1, only=AB)
    sgdr_mult: int = option(2, "sgdr: how much longer each cycle is.", least=1, only=AB)
    ema_alpha: float = option(0.0, "Average the weights over the second half of the run.", least=0, most=1, only=AB)
    clip: float = option(
        0.0, "Clamp kernels to this size after each update.", least=0, only=PJ, identifies_dialect=False
    )

    letter_box: bool = option(False, "Keep a picture's aspect and pad it, rather than stretch it.", only=AB)
    flip: bool = option(True, "Mirror half of the training pictures.", only=AB)
    hue: float = option(0.0, "Largest shift of hue, as a fraction of the circle.")
    saturation: float = option(1.0, "Largest factor on saturation.", least=0)
    exposure: float = option(1.0, "Largest factor on brightness.", least=0)
    blur: int = option(0, "Blur kernel; 1 blurs a detector's background only.", least=0, only=AB)
    gaussian_noise: int = option(0, "Detector: sigma of added noise, in grey levels.", least=0, only=AB)
    mosaic: bool = option(False, "Join four pictures, half of the time.", only=AB)
    mosaic_bound: bool = option(False, "Detector: clip a mosaic's boxes to their quadrant.", only=AB)
    mixup: bool = option(False, "Blend two pictures, half of the time.", only=AB)
    cutmix: bool = option(False, "Classifier: paste in a patch of another picture, half of the time.", only=AB)
    resize_step: int = option(32, "Detector: multi-scale sizes are multiples of this.", least=1, only=AB)
    angle: float = option(0.0, "Classifier: largest rotation, in degrees.")
    aspect: float = option(1.0, "Classifier: largest change of aspect.", least=0)
    min_crop: int | None = option(None, "Classifier: least size of the short side; width if absent.", least=1)
    max_crop: int | None = option(None, "Classifier: its greatest size; twice the width if absent.", least=1)
    min_ratio: float | None = option(
        None, "min_crop as a multiple of width.", least=0, only=PJ, identifies_dialect=False
    )
    max_ratio: float | None = option(
        None, "max_crop as a multiple of width.", least=0, only=PJ, identifies_dialect=False
    )
    center: bool = option(False, "Classifier: train on centre crops.", only=PJ, identifies_dialect=False)
    label_smooth_eps: float = option(0.0, "Classifier: label smoothing.", least=0, most=1, only=AB)

    bn_eps: float | None = own(None, "Batch norm's epsilon, under the root; 1e-5 if absent.", least=1e-12)
    bn_momentum: float | None = own(None, "How far a batch moves the rolling statistics.", least=1e-9, most=1)
    class_thresh: tuple[float, ...] = own(
        (), "Detecting: each class's lowest score, unless -thresh is given.", least=0, most=1
    )
    rect: bool = own(False, "Detecting: a letterbox is padded only to a multiple of the stride, which is faster.")
    letter_box_fill: int | None = own(None, "The padding's grey level; 127.5 if absent.", least=0, most=255)
    value_range: str = own(
        "",
        "The values of 16-bit and float pictures that become black and white: `LOW,HIGH`, or `auto` for each "
        "picture's own. If absent, the type's whole range, or 0 to 1; but `auto` for a picture that uses little of it.",
    )
    tile: int = own(
        0,
        "A detector cuts larger pictures into tiles of this many pixels a side, in training and in inference.",
        least=0,
        most=MAX_SIDE,
    )
    interpolation: str = own(
        "darknet", "Resizing: with aligned corners, or as OpenCV's.", choices=choices("darknet", "opencv")
    )

    optimizer: str | None = own(None, "In place of adam=; biases and scales never decay.", choices=_OPTIMIZERS)
    nominal_batch: int = own(0, "An update takes whole batches up to about this size; decay scales with it.", least=0)
    sum_gradients: bool = own(False, "Step by the batch's summed gradient, as YOLOv5 does, not by its mean.")
    lrf: float = own(0.01, "linear, onecycle: the last rate, as a share of learning_rate.", least=0)
    first_layer_rate: float = own(
        1.0, "A factor on the first layer's rate. It rises geometrically, to 1 at the last layer.", least=0
    )
    warmup_momentum: float | None = own(None, "SGD's momentum at the start of burn-in.", least=0, most=1)
    warmup_bias_lr: float = own(0.0, "The biases' rate at the start of burn-in.", least=0)
    clip_norm: float = own(0.0, "The limit on the whole gradient's norm.", least=0)
    ema_decay: float = own(
        0.0, "Average the weights all through the run; score and deliver the average.", least=0, most=1
    )
    ema_ramp: int = own(2000, "That decay rises as 1 - exp(-n / ema_ramp).", least=1)
    amp: str = own(
        "0",
        "Mixed precision. Only bf16 counts on a CPU; on CUDA, it and 1 give fp16 on cards without bfloat16.",
        choices=choices("0", "1", "fp16", "bf16"),
    )
    freeze: int = own(0, "The first so many layers keep their weights.", least=0)
    freeze_statistics: bool = own(
        True, "Frozen layers keep batch norm's statistics too. With 0, those follow the data."
    )
    sync_bn: bool = own(False, "Batch norm takes its statistics over all processes.")
    shuffle: bool = own(False, "Take each picture once per epoch, rather than at random.")
    cache: bool = own(False, "Keep decoded pictures in memory, in up to a quarter of what is free.")
    keep_zeros: bool = own(False, "Kernel weights that are exactly 0 stay so, as after pruning.")
    val_every: int = own(0, "Updates between validations; 0 for Darknet's rule.", least=0)
    best_by: str = own(
        "map",
        "What makes a detector best: Darknet's mAP, or 0.1 AP50 + 0.9 AP50:95.",
        choices=choices("map", "fitness"),
    )
    patience: float = own(0.0, "Stop after this many epochs without a better score.", least=0)
    seed: int | None = own(None, "Of the initial weights, the batches and dropout; random if absent.", least=0)
    deterministic: bool = own(False, "Only algorithms that repeat to the bit, and seed 0 unless one is given.")
    device: str | None = own(None, "Where to train: cpu, 0, or 0,1.")

    augment: str = own(
        "darknet", "Detector: whose augmentation; yolov5 reads the keys below.", choices=choices("darknet", "yolov5")
    )
    mosaic_share: float = own(1.0, "The share of pictures that are four joined ones.", least=0, most=1)
    mixup_share: float = own(0.0, "The share of those that a second mosaic is blended into.", least=0, most=1)
    close_mosaic: float = own(0.0, "The share of the run, at its end, that has no mosaic.", least=0, most=1)
    degrees: float = own(0.0, "Largest rotation.", least=0, most=180)
    translate: float = own(0.1, "Largest shift, as a share of the input.", least=0, most=1)
    zoom: float = own(0.5, "Pictures are scaled by up to 1 plus or minus this.", least=0, most=0.99)
    shear: float = own(0.0, "Largest shear, in degrees.", least=0, most=45)
    perspective: float = own(0.0, "Largest perspective term, per pixel.", least=0, most=0.001)
    hsv_h: float = own(0.015, "Largest relative change of hue.", least=0, most=1)
    hsv_s: float = own(0.7, "Largest relative change of saturation.", least=0, most=1)
    hsv_v: float = own(0.4, "Largest relative change of brightness.", least=0, most=1)
    fliplr: float = own(0.5, "The share that is mirrored, unless flip=0.", least=0, most=1)
    flipud: float = own(0.0, "The share that is turned upside down.", least=0, most=1)

    random: str = inert(
        "multi-scale training is set by random= in the last detection layer", PJ, identifies_dialect=False
    )
    notruth: str = inert(_NOT_BUILT, PJ, identifies_dialect=False)
    adversarial_lr: str = inert(_NOT_BUILT, AB)
    attention: str = inert(_NOT_BUILT, AB)
    contrastive: str = inert(_NOT_BUILT, AB)
    contrastive_jit_flip: str = inert(_NOT_BUILT, AB)
    contrastive_color: str = inert(_NOT_BUILT, AB)
    unsupervised: str = inert(_NOT_BUILT, AB)
    dynamic_minibatch: str = inert(_NOT_BUILT, AB)
    weights_reject_freq: str = inert(_NOT_BUILT, AB)
    equidistant_point: str = inert(_NOT_BUILT, AB)
    badlabels_rejection_percentage: str = inert(_NOT_BUILT, AB)
    num_sigmas_reject_badlabels: str = inert(_NOT_BUILT, AB)
    try_fix_nan: str = inert("a loss that turns NaN stops the run", AB)
    track: str = inert(_VIDEO, AB)
    augment_speed: str = inert(_VIDEO, AB, "2")
    sequential_subdivisions: str = inert(_VIDEO, AB)
    seq_scales: str = inert(_VIDEO, AB)
    loss_scale: str = inert("amp=fp16 finds its own scale", AB, "1")
    optimized_memory: str = inert(_C_TUNING, AB)
    use_cuda_graph: str = inert(_C_TUNING, AB)
    workspace_size_limit_mb: str = inert(_C_TUNING, AB)
    max_chart_loss: str = inert(_C_TUNING, AB)
    show_receptive_field: str = inert(_C_TUNING, AB)

    @property
    def shape(self) -> Shape:
        picture = Shape(self.channels, self.height, self.width)
        return picture if all(picture) else Shape(self.inputs)

    @property
    def mini_batch(self) -> int:
        """Pictures or sequences per mini-batch."""
        return max(self.batch // self.subdivisions, 1)

    @property
    def accumulated(self) -> int:
        """Batches per update."""
        return max(round(self.nominal_batch / self.batch), 1)

    @property
    def update_batch(self) -> int:
        """Pictures or sequences per update, with `batch` rounded down to whole mini-batches."""
        return self.mini_batch * min(self.subdivisions, self.batch) * self.accumulated


def read_net_options(reader: Reader, section: Section) -> NetOptions:
    net = reader.read(NetOptions, section)
    if not net.shape.size:
        missing = next(key for key in ("width", "height", "channels") if not getattr(net, key))
        raise section_error(section, missing, f"has no {missing}; give width=, height= and channels=, or inputs=")
    if not is_value_range(net.value_range):
        raise section_error(section, "value_range", f"value_range={net.value_range} must be auto, or LOW,HIGH")
    if 0 < net.tile < MIN_TILE:
        raise section_error(section, "tile", f"tile={net.tile} is a side in pixels, and must be {MIN_TILE} or more")
    if net.policy == "steps" and (not net.steps or len(net.scales) < len(net.steps)):
        found = f"{len(net.steps)} steps and {len(net.scales)} scales"
        raise section_error(section, "scales", f"policy=steps needs steps= and as many scales=, but has {found}")
    if net.policy == "steps" and len(net.scales) > len(net.steps):
        reader.note(section, "scales", "has more scales than steps; the extra ones are ignored")
    if net.policy == "steps" and list(net.steps) != sorted(net.steps):
        reader.note(section, "steps", "steps are out of order; each one waits for those before it")
    if net.policy != "steps" and net.steps:
        reader.note(section, "steps", f"steps and scales have no effect with policy={net.policy}; set policy=steps")
    if lacking := missing_keys(net.policy, net.max_batches, section.options):
        effect = "stays constant, or collapses within a few updates"
        fix = " and ".join(f"{key}={value}" for key, value in lacking.items())
        reader.note(
            section, "policy", f"policy={net.policy} has no {' or '.join(lacking)}, so the rate {effect}; add {fix}"
        )
    elif net.policy == "sig" and net.gamma > 0:
        reader.note(section, "gamma", "policy=sig with gamma > 0 makes the rate rise; negate it, or use policy=sigmoid")
    if net.batch % net.subdivisions:
        used = f"each update takes {net.update_batch}"
        reader.note(section, "subdivisions", f"batch={net.batch} is not a multiple of subdivisions; {used}")
    return net


_USUAL_LENGTH = 10_000  # for a cfg that states none


def suggested_keys(policy: str, max_batches: int) -> dict[str, str]:
    """The policy's keys, with values at which the rate falls to about a hundredth over the run."""
    length = max_batches or _USUAL_LENGTH
    midpoint = str(max(length // 2, 1))
    return {
        "step": {"step": str(length // 3 + 1), "scale": "0.1"},
        "steps": {"steps": f"{length * 8 // 10},{length * 9 // 10}", "scales": "0.1,0.1"},
        "exp": {"gamma": f"{0.01 ** (1 / length):.{len(str(length)) + 1}f}"},
        "sig": {"gamma": f"{-10 / length:.2g}", "step": midpoint},
        "sigmoid": {"gamma": f"{10 / length:.2g}", "step": midpoint},
    }.get(policy, {})


def missing_keys(policy: str, max_batches: int, given: dict[str, str]) -> dict[str, str]:
    """Those of `suggested_keys` that are not among the `given` ones."""
    present = {*given, "scale"} if "gamma" in given else given  # `step` takes gamma in place of scale
    return {key: value for key, value in suggested_keys(policy, max_batches).items() if key not in present}
