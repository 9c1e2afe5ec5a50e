"""Whatever a file holds, its reader returns or raises DarknetError."""

import random

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support import seeds

from darknet.formats.cfg import cfg_from_text
from darknet.formats.net_options import NetOptions
from darknet.formats.options import keys_of
from darknet.nn.layers.registry import entry_for
from tools.json_mutations import with_odd_fields
from tools.readers import EDGES, READERS, read_any, words

ODD = ["\n", "\r", " ", ",", "#", "=", '"', "~", "\\", "\ufeff", "²", "٣", "\u2028", "9" * 5000, "a" * 5000, "&a", "*a"]
PIECES = st.binary(max_size=4) | st.sampled_from([*words(), *ODD * 10, *EDGES * 5]).map(str.encode)
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 6), PIECES), min_size=1, max_size=4)
SAMPLES = {kind: reader.samples() for kind, reader in READERS.items()}


@pytest.mark.parametrize("kind", READERS)
@settings(
    max_examples=len(seeds(250)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(choice=st.integers(0, 999), edits=EDITS)
def test_damaged_files_raise_nothing_but_darknet_errors(kind, choice, edits):
    data = bytearray(SAMPLES[kind][choice % len(SAMPLES[kind])])
    for share, cut, piece in edits:
        start = int(share * len(data))
        data[start : start + cut] = piece
    read_any(kind, bytes(data))  # any other exception, or a foreign warning, fails the test


@pytest.mark.parametrize("kind", READERS)
def test_an_undamaged_sample_is_accepted(kind):
    assert any(read_any(kind, sample) for sample in SAMPLES[kind])


def with_odd_values(seed):
    rng = random.Random(seed)
    sections = cfg_from_text(rng.choice(SAMPLES["cfg"]).decode(), "")
    section = rng.choice(list(sections))
    keys = list(keys_of(NetOptions if section is sections.front else entry_for(section).layer.Options))
    for _ in range(rng.randint(1, 2)):
        section.options[rng.choice([*keys, *list(section.options) * 3])] = rng.choice(EDGES)
    return str(sections).encode()


def test_odd_values_for_every_kind_of_section():
    accepted = sum(read_any("cfg", with_odd_values(seed)) for seed in range(600))
    assert 100 < accepted < 500


def test_odd_values_for_every_field_of_an_engine_file():
    samples = SAMPLES["graph"]
    accepted = sum(read_any("graph", with_odd_fields(samples[seed % len(samples)], seed)) for seed in range(1500))
    assert 50 < accepted < 500
