import time

import pytest

from darknet.common.progress import Pacer


@pytest.mark.parametrize(("job_seconds", "seconds_apart"), [(0.01, 10), (2, 200)])
def test_a_job_takes_one_percent_of_the_time_and_never_comes_too_soon(monkeypatch, job_seconds, seconds_apart):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    pacer = Pacer(min_seconds_apart=10)
    assert not pacer.is_due
    with pacer.timing():
        now[0] += job_seconds
    now[0] = seconds_apart - 1
    assert not pacer.is_due
    now[0] = seconds_apart + 1
    assert pacer.is_due
