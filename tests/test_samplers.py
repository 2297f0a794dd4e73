from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from annoshot.samplers import SAMPLERS, Pool
from annoshot.samplers.registry import is_oracle, load_sampler
from annoshot.team.posterior import Design
from support.manual import OWN_SAMPLER

PAPER_SAMPLERS = ["random", "majority", "disagreement", "balanced"]


def pool_of(votes, labels=None, asked=None):
    labels = np.zeros(len(votes), int) if labels is None else np.array(labels)

    def ask(positions):
        if asked is not None:
            asked.update(positions)
        return labels[positions]

    return Pool(np.array(votes, int).reshape(len(votes), -1 if len(votes) else 2), ask)


@pytest.mark.parametrize("name", [*SAMPLERS, OWN_SAMPLER])
@given(
    size=st.integers(0, 30),
    classes=st.integers(2, 4),
    k=st.integers(0, 40),
    rounds=st.integers(1, 3),
    seed=st.integers(0, 99),
)
def test_contract(own_methods, name, size, classes, k, rounds, seed):
    rng, asked, sample = np.random.default_rng(seed), set(), load_sampler(name)
    design = Design.plain(rng.normal(size=(size + 5, classes - 1)), rng.normal(size=(size + 5, classes - 1, 4)))
    pool = pool_of(rng.integers(0, 3, (size, classes)), rng.integers(0, classes, size), asked)
    pool = replace(pool, design=design[:size], reference=design[size:], rounds=rounds)
    picks = sample(pool, k, seed)
    assert len(set(picks)) == len(picks) == min(k, size)
    assert set(picks) <= set(range(size))
    assert picks.tolist() == sample(pool, k, seed).tolist()
    if is_oracle(name):
        assert len(asked) == (size if k else 0)
    else:
        assert asked <= set(picks) and (rounds > 1 or not asked)
    if rounds == 1:
        assert picks.tolist() == sample(pool, k + 3, seed)[: len(picks)].tolist()


@pytest.mark.parametrize("name", PAPER_SAMPLERS)
def test_ties_are_broken_by_the_seed_not_by_position(name):
    pool = pool_of([[2, 1]] * 20)
    assert len({SAMPLERS[name](pool, 1, seed)[0] for seed in range(200)}) == 20


@pytest.mark.parametrize("name", SAMPLERS)
def test_negative_k_is_refused(name):
    with pytest.raises(ValueError, match="at least 0"):
        SAMPLERS[name](pool_of([[1, 0]]), -1, 0)


def test_votes_must_be_a_table_of_counts():
    with pytest.raises(ValueError, match="counts"):
        Pool(np.array([1, 2]), print)


@pytest.mark.parametrize("name", ["majority", "balanced"])
@pytest.mark.parametrize(
    ("positives", "k", "expected"), [(20, 16, 8), (20, 7, 3), (3, 16, 3), (0, 16, 0), (38, 16, 14)]
)
def test_a_small_class_is_taken_whole_and_the_other_fills_up(name, positives, k, expected):
    labels = np.arange(40) < positives
    pool = pool_of(np.eye(2)[labels.astype(int)] * 3, labels.astype(int))
    assert labels[SAMPLERS[name](pool, k, 0)].sum() == expected


def test_items_without_a_majority_come_last():
    pool = pool_of([[1, 1], [2, 0], [0, 0], [0, 2], [2, 0]])
    assert set(SAMPLERS["majority"](pool, 3, 0)) == {1, 3, 4}


def test_disagreement_ranks_by_the_share_of_pairs_that_differ():
    pool = pool_of([[4, 0], [2, 2], [3, 1], [1, 1], [9, 1]])  # 0, 2/3, 1/2, 1, 1/5
    assert SAMPLERS["disagreement"](pool, 5, 0).tolist() == [3, 1, 2, 4, 0]
