import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from metavmc.engine.runtime.checkpoints import Arrays, Checkpoint, from_checkpoint, to_checkpoint
from metavmc.spec.starts import Estimate


class Best(NamedTuple):
    energy: float
    spins: np.ndarray


@dataclass
class Search:
    weights: Tensor
    moments: Arrays
    rng: np.random.Generator
    best: dict[int, Best | None]
    span: tuple[int, Estimate]
    notes: set[str]
    curve: list[Estimate] = field(default_factory=list)


def written(state):
    return Checkpoint.from_bytes(to_checkpoint(state).to_bytes())


def search():
    found = Estimate(mean=0.1, error=1 / 3)
    best = {3: Best(np.float64(math.inf), np.eye(3, dtype=np.int8)[:, ::2]), 4: None}
    moments = {"count": np.array(7), "none": np.zeros((0, 2))}
    weights = torch.ones(2, requires_grad=True)
    return Search(weights, moments, np.random.default_rng(1), best, (1, found), {"a", "b"}, [found])


def test_state_comes_back_with_its_types_and_shapes():
    state = search()
    state.rng.random()
    back = from_checkpoint(Search, written(state))
    assert torch.equal(back.weights, state.weights)
    assert [array.shape for array in back.moments.values()] == [(), (0, 2)]
    assert back.rng.random() == state.rng.random()
    assert (back.best[3].energy, back.best[4]) == (math.inf, None)
    np.testing.assert_array_equal(back.best[3].spins, state.best[3].spins, strict=True)
    assert (back.span, back.notes, back.curve) == (state.span, state.notes, state.curve)


def test_a_restored_state_shares_no_array_with_the_saved_one():
    state = search()
    from_checkpoint(Search, to_checkpoint(state)).moments["count"] += 1
    assert state.moments["count"] == 7


def test_a_new_field_takes_its_default_and_an_old_one_is_ignored():
    saved = written(search())
    saved.state["dropped"] = saved.state.pop("curve")
    assert from_checkpoint(Search, saved).curve == []
