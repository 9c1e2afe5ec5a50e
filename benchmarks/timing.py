"""What the benchmarks share."""

import statistics
import time
from collections.abc import Callable

import torch

import darknet


def seeded_network(cfg: str | darknet.SectionList, side: int | None = None) -> darknet.Network:
    """Random weights that keep the values in a normal range."""
    sections = darknet.read_cfg(cfg) if isinstance(cfg, str) else cfg
    if side and sections.front:
        sections.front.options.update(width=str(side), height=str(side))
    torch.manual_seed(0)
    return darknet.parse_network_cfg(sections).eval()


def race(calls: list[Callable[[], object]], seconds: float) -> list[float]:
    """Each call's median time. They take turns, so that their ratios hold on a noisy machine."""
    times: list[list[float]] = [[] for _ in calls]
    for call in calls * 4:
        call()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        for call, own in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            own.append(time.perf_counter() - start)
    return [statistics.median(own) for own in times]
