"""A few states out of `samples.npz`, without unpacking the rest."""

import io
import zipfile

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_magic
from pydantic import JsonValue

from metavmc.errors import NotFoundError

MOST_TEMPERATURES = 12
MOST_CHAINS = 4
MOST_VALUES = 2_000_000


def last_draws(samples: bytes, index: int) -> list[JsonValue] | None:
    """The last draw of a few chains of one problem, at temperatures evenly chosen from hot to cold."""
    with np.load(io.BytesIO(samples)) as arrays, zipfile.ZipFile(io.BytesIO(samples)) as members:
        if "states" not in arrays:
            return None
        ranked = np.argsort(arrays.get("betas", [0]))
        with members.open("states.npy") as states:
            read_magic(states)
            *problems, betas, chains, draws, n = read_array_header_1_0(states)[0]
            if index >= max(problems, default=1):
                raise NotFoundError(f"the job kept no states of problem {index}")
            if n > MOST_VALUES:
                return None
            count = min(betas, MOST_TEMPERATURES, MOST_VALUES // n)
            shown = min(chains, MOST_CHAINS, MOST_VALUES // (n * count))
            places = ranked[np.linspace(betas - 1, 0, count).round().astype(int)[::-1]].tolist()
            start = states.tell()

            def last(place: int, chain: int) -> JsonValue:
                states.seek(start + n * (draws * ((index * betas + place) * chains + chain + 1) - 1))
                return list(np.frombuffer(states.read(n), np.int8).tolist())

            # In the file's order, since seeking backwards reads a member again from its start.
            found = {place: [last(place, chain) for chain in range(shown)] for place in sorted(places)}
    return [{"temperature": place, "states": found[place]} for place in places]
