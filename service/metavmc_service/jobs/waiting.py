"""Holds requests until their jobs end. One query looks after all of them."""

import asyncio
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError

from metavmc_service.db import jobs
from metavmc_service.db.database import Database

# The pause between looks at a job is a share of its age, so it adds little to any job's time.
SHARE_OF_AGE = 0.015
SHORTEST_PAUSE = 0.004
LONGEST_PAUSE = 0.1
IDS_PER_QUERY = 1000


@dataclass(eq=False)
class _Waiter:
    job_id: str
    created_at: float
    released: asyncio.Event = field(default_factory=asyncio.Event)
    looked_at: float = field(default_factory=time.monotonic)

    def pause(self, now: float) -> float:
        return min(max((now - self.created_at) * SHARE_OF_AGE, SHORTEST_PAUSE), LONGEST_PAUSE)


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
            pause = max(self._waiters, key=lambda waiter: waiter.created_at).pause(time.time())
            await asyncio.sleep(SHORTEST_PAUSE)
            if pause > SHORTEST_PAUSE:
                await _until(self._arrival, pause - SHORTEST_PAUSE)
            now, clock = time.time(), time.monotonic()
            # One young job must not have the hundreds of old ones looked up at its own pace.
            due = [each for each in self._waiters if clock - each.looked_at >= 0.7 * each.pause(now)]
            if not due:
                continue
            unfinished = await asyncio.to_thread(self._unfinished, list({waiter.job_id for waiter in due}))
            for waiter in due:
                waiter.looked_at = clock
                if waiter.job_id not in unfinished:
                    waiter.released.set()

    def _unfinished(self, ids: list[str]) -> Collection[str]:
        batches = (ids[first : first + IDS_PER_QUERY] for first in range(0, len(ids), IDS_PER_QUERY))
        try:
            with self._database.read() as connection:
                return {id for batch in batches for id in jobs.unfinished_among(connection, batch)}
        except SQLAlchemyError:
            return set(ids)  # Waiting goes on through an outage.


async def _until(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
