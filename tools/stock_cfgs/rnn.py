"""The recurrent language model."""

from darknet.importers.cfg_builder import Net, Options

BYTE_VALUES = 256


def characters() -> str:
    header = [
        "RNN: a language model that predicts the next byte of a text.",
        f"Input: one byte, one-hot. Classes: the {BYTE_VALUES} byte values.",
        "Architecture by Joseph Redmon, for Darknet.",
        "",
        "Set up to generate, a byte at a time. To train, set batch=128 and time_steps=576.",
    ]
    settings: Options = {
        "inputs": BYTE_VALUES,
        "batch": 1,
        "subdivisions": 1,
        "time_steps": 1,
        "learning_rate": 0.1,
        "momentum": 0.9,
        "decay": 0.001,
        "max_batches": 2000,
        "policy": "steps",
        "steps": (1000, 1500),
        "scales": (0.1, 0.1),
    }
    net = Net(header, settings)
    net.block("recurrent stack")
    for _ in range(3):
        net.add("rnn", batch_normalize=1, output=1024, activation="leaky")
    net.block("probabilities of the next byte")
    net.add("connected", output=BYTE_VALUES, activation="leaky")
    net.add("softmax")
    return net.text()
