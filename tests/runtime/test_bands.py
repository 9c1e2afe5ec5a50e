"""Chains of calls that run a band of rows at a time."""

import random

import numpy as np
import pytest

import darknet
from darknet.graph.ir import Graph
from darknet.graph.passes import optimise
from darknet.nn.lowering import lower_network
from darknet.runtime import bands
from darknet.runtime.library import Kind, built_variants
from darknet.runtime.program import Program
from tools.random_graphs import random_graph
from tools.random_networks import random_cfg


def chains_in(program):
    return [call.span for call in program.calls if call.kind == Kind.BANDS]


@pytest.mark.parametrize("variant", list(built_variants())[::-1])
@pytest.mark.sweep(every=3)
def test_bands_change_no_bit(build, monkeypatch, variant):
    kernels, chains = built_variants()[variant], []
    monkeypatch.setattr(bands, "_LEAST_ROWS", 0)
    monkeypatch.setattr(bands, "_waits_for_memory", lambda _: True)
    monkeypatch.setattr("darknet.runtime.schedule._int16_pays", lambda *_: True)
    for seed in range(300):
        rng = random.Random(seed)
        if seed % 3:
            whole = random_graph(rng)
            graph = optimise(Graph(whole.nodes, whole.nodes[-1:]))
        else:
            net = build(random_cfg(rng))
            graph = lower_network(net, net.input_shape)
        x = np.random.default_rng(seed).normal(size=(rng.choice([1, 3]), *graph.input.shape.dims)).astype("f")
        half, results = rng.random() < 0.5, []
        monkeypatch.setattr(bands, "_BAND_FLOATS", rng.choice([1, 10**6]))
        for least in (10**9, 0):
            monkeypatch.setattr(bands, "_LEAST_GROUPED_MAP_FLOATS", least)
            program = Program(graph, len(x), rng.randint(1, 3), kernels, {}, half=half)
            program(np.full_like(x, np.nan))  # whatever a kernel reads by mistake now shows
            results.append(program(x)[0])
        chains += chains_in(program)
        assert np.array_equal(*results), seed
    assert (len(chains) > 60, max(chains) > 3) == (True, True)


def test_a_mobile_networks_large_maps_take_no_memory(monkeypatch):
    net = darknet.parse_network_cfg("yolo-fastest-1.1")
    graph = lower_network(net, net.input_shape)
    body = Graph(graph.nodes[:20], graph.nodes[19:20])
    banded = Program(body, 1, 2, built_variants()["base"], {})
    monkeypatch.setattr(bands, "_LEAST_ROWS", 10**9)
    plain = Program(body, 1, 2, built_variants()["base"], {})
    assert (bool(chains_in(banded)), chains_in(plain)) == (True, [])
    assert banded.take_workspace().arena.size < plain.take_workspace().arena.size / 2
