"""The options of `[net]`."""

from dataclasses import dataclass

from darknet.dialect import AB, PJ
from darknet.formats.cfg import Section
from darknet.formats.options import Reader, choices, inert, option, section_error
from darknet.shape import Shape

MAX_SIDE = 32768
_POLICIES = choices("constant", "step", "steps", "exp", "poly", "sig", "sigmoid", "random") | {"sgdr": AB}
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
    policy: str = option("constant", "The learning-rate schedule.", choices=_POLICIES)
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
    clip: float = option(0.0, "Clamp kernels to this size after each update.", least=0, only=PJ, telling=False)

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
    min_ratio: float | None = option(None, "min_crop as a multiple of width.", least=0, only=PJ, telling=False)
    max_ratio: float | None = option(None, "max_crop as a multiple of width.", least=0, only=PJ, telling=False)
    center: bool = option(False, "Classifier: train on centre crops.", only=PJ, telling=False)
    label_smooth_eps: float = option(0.0, "Classifier: label smoothing.", least=0, most=1, only=AB)

    random: str = inert("multi-scale training is set by random= in the last detection layer", PJ, telling=False)
    notruth: str = inert(_NOT_BUILT, PJ, telling=False)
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
    loss_scale: str = inert("training runs in float32", AB, "1")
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
    def update_batch(self) -> int:
        """Pictures or sequences per update: `batch`, rounded down to whole mini-batches."""
        return self.mini_batch * min(self.subdivisions, self.batch)


def read_net_options(reader: Reader, section: Section) -> NetOptions:
    net = reader.read(NetOptions, section)
    if not net.shape.size:
        missing = next(key for key in ("width", "height", "channels") if not getattr(net, key))
        raise section_error(section, missing, f"has no {missing}; give width=, height= and channels=, or inputs=")
    if net.policy == "steps" and (not net.steps or len(net.scales) < len(net.steps)):
        found = f"{len(net.steps)} steps and {len(net.scales)} scales"
        raise section_error(section, "scales", f"policy=steps needs steps= and as many scales=, but has {found}")
    if net.policy == "steps" and len(net.scales) > len(net.steps):
        reader.note(section, "scales", "has more scales than steps; the extra ones are ignored")
    if net.policy == "steps" and list(net.steps) != sorted(net.steps):
        reader.note(section, "steps", "steps are out of order; each one waits for those before it")
    if net.policy != "steps" and net.steps:
        reader.note(section, "steps", f"steps and scales have no effect with policy={net.policy}; set policy=steps")
    if net.policy == "sig" and net.gamma > 0:
        reader.note(section, "gamma", "policy=sig with gamma > 0 makes the rate rise; negate it, or use policy=sigmoid")
    if net.batch % net.subdivisions:
        used = f"each update takes {net.update_batch}"
        reader.note(section, "subdivisions", f"batch={net.batch} is not a multiple of subdivisions; {used}")
    return net
