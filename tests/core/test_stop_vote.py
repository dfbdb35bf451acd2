"""The step at which all ranks stop, on a simulated clock."""

import itertools
from collections import Counter
from types import SimpleNamespace

import pytest

from runcast._ranks import stop_vote


@pytest.mark.parametrize("seconds", [[0.003], [0.02] * 7 + [2.0], [4.0]], ids=str)
def test_two_ranks_stop_at_one_step_and_soon(seconds, monkeypatch):
    store, job = Counter(), SimpleNamespace(now=0.0, rank=0)

    def count(key, add=0):
        store[key] += add
        return store[key]

    group = SimpleNamespace(group_size=lambda: 2, group_rank=lambda: job.rank, count=count)
    monkeypatch.setattr(stop_vote, "distributed", group)
    monkeypatch.setattr(stop_vote, "time", SimpleNamespace(monotonic=lambda: job.now))
    votes = [stop_vote.StopVote("loop") for _ in range(2)]
    votes[1]._key = votes[0]._key  # In two processes, each would be the first of its kind.
    for pause in itertools.cycle(seconds):
        job.now += pause
        outcomes = set()
        for job.rank, vote in enumerate(votes):
            outcomes.add(vote.step(job.rank == 0 and job.now > 30))
        if outcomes != {"go on"}:
            break
    assert outcomes == {"together"}
    assert job.now <= 40
