"""A sampling job's `samples.npz`, for ArviZ."""

import io
from os import PathLike
from typing import Any

import numpy as np

from metavmc.errors import MetaVMCError


def to_arviz(samples: bytes | str | PathLike[str]) -> Any:
    """An xarray DataTree whose posterior has `energy` and, if they were kept, the `state`s.

    `samples` is the file's content or its path. The dimensions are `chain` and `draw`, then `problem` for a
    disorder average, `beta`, and `variable` for the states.
    """
    try:
        from arviz_base import from_dict
    except ImportError:
        raise MetaVMCError('this needs ArviZ: pip install "metavmc[arviz]"') from None
    with np.load(io.BytesIO(samples) if isinstance(samples, bytes) else samples) as arrays:
        energies = arrays["energies"]
        leading = ["problem", "beta"][4 - energies.ndim :]
        drawn = {"energy": energies} | ({"state": arrays["states"]} if "states" in arrays else {})
        coords = {"beta": arrays["betas"]} if "betas" in arrays else {}
    posterior = {
        name: np.moveaxis(array, (len(leading), len(leading) + 1), (0, 1)) for name, array in drawn.items()
    }
    return from_dict(
        {"posterior": posterior},
        coords=coords,
        dims={"energy": leading, "state": [*leading, "variable"]},
        check_conventions=False,
    )
