"""The kernels against the torch path on seeded networks of awkward sizes, channel counts and batches.

python -m benchmarks.odd_shapes [COUNT]
"""

import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

import torch

import darknet
from benchmarks.timing import race, seeded_network
from tools.random_networks import random_cfg


def lead(seed: int, folder: str) -> tuple[float, str]:
    rng = random.Random(seed)
    words, batch = random_cfg(rng, largest_side=rng.choice([40, 120])), rng.choice([1, 1, 2, 8])
    Path(folder, "net.cfg").write_text("\n".join(words.split()))
    net, engines = seeded_network(f"{folder}/net.cfg"), []
    for path in ("", "torch"):
        os.environ["DARKNET_KERNELS"] = path
        engines.append(darknet.Engine(net, frozen=True))
    x = torch.rand(batch, *net.input_shape.dims)
    own, plain = race([lambda: engines[0](x), lambda: engines[1](x)], 0.1)
    return plain / own, f"seed {seed}, batch {batch}, {1e3 * own:.3f} ms: {words}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        leads = sorted(lead(seed, scratch) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 200))
    for ratio, what in leads[:5]:
        print(f"{ratio:.2f}x {what}")
    ratios = [ratio for ratio, _ in leads]
    behind = sum(ratio < 1 for ratio in ratios)
    print(f"lead over the torch path: geometric mean {statistics.geometric_mean(ratios):.2f}x; behind on {behind}")
