"""Every random stream of a job follows from its seed, a purpose and a position."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    """Recorded seeds must keep their meaning, so these numbers never change."""

    SEEDED_DRAW = 0
    UNSEEDED_DRAW = 1
    TUNING = 2
    TRAINING = 3
    VALIDATION = 4
    TEST = 5
    META_START = 6
    TRIAL = 7
    REFINEMENT = 8
    SEARCH_TRAINING = 9
    SAMPLING = 20


def stream(seed: int, purpose: Purpose, *position: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, *position)))
