"""How a worker shares its time among jobs.

Within one priority, the job that has run least goes first, so short jobs pass long ones. Alone, that would
let a stream of short jobs starve a long one, and end all jobs of a batch late. So the oldest job gets back
the time that it was passed for.
"""

import time

ROUND_TURNS = 3
"""How many turns the oldest job is passed for, and then has to itself."""
RUN_PER_START = 4
"""A job that is slow to get going runs this many times as long before it makes way."""
LONGEST_TURNS = 40
"""A job that reports no progress makes way after so many turns."""
PROTECTION_FACTOR = 2
"""A job that lost work by making way is next left alone for this many times the lost time."""


class Turn:
    """One job's time on the worker."""

    def __init__(self, seconds: float, owed: float, lost_seconds: float) -> None:
        self._began, self._least = time.monotonic(), max(seconds, owed)
        self._length = LONGEST_TURNS * seconds
        self._lost_before, self._protected_for = lost_seconds, PROTECTION_FACTOR * lost_seconds
        self._first_progress: float | None = None
        self._last_progress = 0.0

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def is_protected(self) -> bool:
        """Even from urgent jobs. Otherwise a stage without checkpoints might never end."""
        return self.seconds < self._protected_for

    @property
    def is_over(self) -> bool:
        return self.seconds >= self._length and not self.is_protected

    @property
    def lost_seconds(self) -> float:
        """What a yield costs now: getting going again, and the work since the last progress."""
        if self._first_progress is None:
            return self._lost_before + self.seconds
        return self._first_progress + self.seconds - self._last_progress

    def note_progress(self) -> None:
        """The job has got further than it was. Until then, it may be repeating what a yield cost it."""
        now = self._last_progress = self.seconds
        if self._first_progress is None:
            self._first_progress = now
            self._length = min(self._length, max(self._least, (1 + RUN_PER_START) * now))
            self._protected_for = min(self._protected_for, PROTECTION_FACTOR * now)

    def gives_way_to(self, served: float, *, more_urgent: bool) -> bool:
        """A job waits for as long as it has itself run, so long jobs change places ever more rarely."""
        return not self.is_protected if more_urgent else self.is_over and served < self.seconds


class Turns:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._passed_for = self._owed = 0.0

    @property
    def favour_oldest(self) -> bool:
        return self._owed > 0

    def begin(self, lost_seconds: float) -> Turn:
        return Turn(self._seconds, self._owed, lost_seconds)

    def end(self, seconds: float, *, passed_older: bool) -> None:
        if self.favour_oldest:
            self._owed -= seconds
        elif not passed_older:
            self._passed_for = max(0, self._passed_for - seconds)
        elif (passed_for := self._passed_for + seconds) < ROUND_TURNS * self._seconds:
            self._passed_for = passed_for
        else:
            self._passed_for, self._owed = 0, ROUND_TURNS * self._seconds
