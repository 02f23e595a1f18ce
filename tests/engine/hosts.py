"""Hosts that interrupt or split a job, to test that without a service."""

from metavmc.engine.door import execute
from metavmc.engine.local import LocalContext, LocalStore
from metavmc.engine.runtime.context import Yielded
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC


class Host(LocalContext):
    """Saves a checkpoint at every chance, and interrupts the job at every `period`-th pause."""

    def __init__(self, interruption=None, period=1, store=None):
        super().__init__(store or LocalStore())
        self._interruption, self._period, self._pauses, self._wanted = interruption, period, 0, None
        self.checkpoint, self.metrics, self.yields = None, {}, 0

    def report(self, progress, metrics=()):
        self.metrics |= {metric.step: metric for metric in metrics}

    def checkpoint_due(self):
        self._pauses += 1
        self._wanted = self._wanted or (self._interruption if self._pauses % self._period == 0 else None)
        return True

    def interruption(self):
        return self._wanted

    def save_checkpoint(self, checkpoint):
        self.checkpoint = checkpoint

    def load_checkpoint(self):
        self._wanted = None  # A new turn begins.
        return self.checkpoint

    def finish(self, body):
        spec = admit(parse(JOB_SPEC, body), self.store).spec
        while True:
            try:
                return execute(spec, self)
            except Yielded:
                self.yields += 1


class Lab(Host):
    """Like a service, it runs the children only once their parent has yielded."""

    def __init__(self, workers, store=None, stop=None):
        super().__init__(store=store)
        self._workers, self.children, self._outcomes = workers, {}, {}
        self._stop = stop

    def interruption(self):
        """From the fourth pause until the job has left."""
        return self._stop if self._pauses > 3 and not self.yields else None

    def workers(self, free):
        return self._workers

    def run_children(self, name, specs):
        self.children.setdefault(name, (specs, self.yields))
        if self.children[name][1] == self.yields:
            raise Yielded
        if name not in self._outcomes:
            self._outcomes[name] = super().run_children(name, specs)
        return self._outcomes[name]


def content(outcome):
    return outcome.result.model_dump(mode="json", exclude={"timing"}), outcome.artifacts
