"""Seeded cfgs of awkward sizes, for holding the kernels against plain torch."""

import random

_CHANNELS = (1, 2, 3, 4, 7, 8, 12, 16, 17, 24, 32, 33, 48, 64, 70)
_ACTIVATIONS = ("linear", "leaky", "leaky", "relu", "mish", "swish", "logistic", "tanh", "relu6")
Dims = tuple[int, int, int]  # channels, height, width


def _conv(rng: random.Random, x: Dims) -> tuple[str, Dims]:
    c, size = x[0], rng.choice((1, 1, 3, 3, 3, 3, 2, 5, 7))
    groups = rng.choice((1, 1, 1, c, rng.choice([n for n in range(1, c + 1) if c % n == 0])))
    filters = c if rng.random() < 0.4 else groups * max(rng.choice((*_CHANNELS, 350)) // groups, 1)
    dilation = rng.choice((1, 1, 1, 1, 2)) if size % 2 else 1
    margin = size // 2 if dilation > 1 or size > min(x[1:]) else rng.choice((size // 2, size // 2, 0, size - 1))
    down = rng.choice((1, 1, 1, 2, 3))
    across = rng.choice((down, down, down, 1))
    h, w = ((n + 2 * margin - size) // step + 1 for n, step in zip(x[1:], (down, across), strict=True))
    window = f"size={size} padding={margin} dilation={dilation} stride_y={down} stride_x={across}"
    rest = f"batch_normalize={rng.randrange(2)} activation={rng.choice(_ACTIVATIONS)}"
    return f"[conv] filters={filters} groups={groups} {window} {rest}", (filters, h, w)


def _other(rng: random.Random, shapes: list[Dims]) -> tuple[str, Dims]:
    c, h, w = shapes[-1]
    alike = [index for index, shape in enumerate(shapes) if shape[1:] == (h, w)]
    match rng.randrange(9):
        case 0 | 1:
            return f"[shortcut] from={rng.choice(alike)} activation={rng.choice(_ACTIVATIONS)}", (c, h, w)
        case 2 | 3:
            sources = rng.choices(alike, k=rng.randint(1, 3))
            groups = rng.choice((1, 2)) if all(shapes[index][0] % 2 == 0 for index in sources) else 1
            text = f"[route] layers={','.join(map(str, sources))} groups={groups} group_id={rng.randrange(groups)}"
            return text, (sum(shapes[index][0] for index in sources) // groups, h, w)
        case 4:
            step = rng.choice((1, 2, 3))
            return f"[maxpool] size={rng.choice((2, 3, 5, 9))} stride={step}", (c, -(-h // step), -(-w // step))
        case 5 if h * w < 500:
            factor = rng.choice((2, 3))
            return f"[upsample] stride={factor}", (c, h * factor, w * factor)
        case 6:
            gates = [index for index, shape in enumerate(shapes) if shape[0] == c]
            if (h, w) == (1, 1):
                source = rng.choice(gates)
                return f"[scale_channels] from={source}", shapes[source]
            return rng.choice([("[avgpool]", (c, 1, 1)), ("[sam] from=-1", (c, h, w))])
        case 7:
            return "[activation] activation=normalize_channels_softmax_maxval", (c, h, w)
    return "[batchnorm]", (c, h, w)


def random_cfg(rng: random.Random, largest_side: int = 40) -> str:
    """A cfg's words, separated by spaces rather than line ends."""
    x = rng.choice(_CHANNELS), rng.randint(1, largest_side), rng.randint(1, largest_side)
    texts, shapes = [f"[net] channels={x[0]} height={x[1]} width={x[2]}"], list[Dims]()
    for _ in range(rng.randint(1, 10)):
        text, x = _other(rng, shapes) if shapes and rng.random() < 0.5 else _conv(rng, x)
        texts.append(text)
        shapes.append(x)
    return " ".join(texts)
