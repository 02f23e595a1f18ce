"""Holds requests until their jobs end. One query looks after all of them."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from metavmc_service.db import jobs
from metavmc_service.db.database import Database

# The pause between looks is a share of the youngest job's age, so it adds little to any job's time.
SHARE_OF_AGE = 0.03
SHORTEST_PAUSE = 0.004
LONGEST_PAUSE = 0.1


@dataclass(eq=False)
class _Waiter:
    job_id: str
    created_at: float
    released: asyncio.Event = field(default_factory=asyncio.Event)


class WaitingRoom:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiters: set[_Waiter] = set()
        self._arrival = asyncio.Event()
        self._watching: asyncio.Task[None] | None = None
        self.closed = False

    async def wait(self, job_id: str, created_at: float, seconds: float) -> None:
        """Return when the job has ended or is gone, when the time is up, or when the service stops."""
        if self.closed:
            return
        waiter = _Waiter(job_id, created_at)
        self._waiters.add(waiter)
        self._arrival.set()
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            await _until(waiter.released, seconds)
        finally:
            self._waiters.remove(waiter)

    def close(self) -> None:
        self.closed = True
        for waiter in self._waiters:
            waiter.released.set()

    async def _watch(self) -> None:
        while self._waiters:
            self._arrival.clear()
            age = time.time() - max(waiter.created_at for waiter in self._waiters)
            await asyncio.sleep(SHORTEST_PAUSE)
            if (rest := min(age * SHARE_OF_AGE, LONGEST_PAUSE) - SHORTEST_PAUSE) > 0:
                await _until(self._arrival, rest)
            waiters = list(self._waiters)
            unfinished = await asyncio.to_thread(self._unfinished, {waiter.job_id for waiter in waiters})
            for waiter in waiters:
                if waiter.job_id not in unfinished:
                    waiter.released.set()

    def _unfinished(self, ids: Collection[str]) -> Collection[str]:
        try:
            with self._database.read() as connection:
                return jobs.unfinished_among(connection, ids)
        except SQLAlchemyError:
            return ids  # Waiting goes on through an outage.


async def _until(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
