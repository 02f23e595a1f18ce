"""A host that interrupts a job, to test checkpoints without a service."""

from metavmc.engine.context import Yielded
from metavmc.engine.door import execute
from metavmc.engine.local import LocalContext, LocalStore
from metavmc.spec.admission import admit
from metavmc.spec.base import parse
from metavmc.spec.jobs import JOB_SPEC


class Host(LocalContext):
    """Saves a checkpoint at every chance, and answers every `period`-th look with `interruption`."""

    def __init__(self, interruption=None, period=1, store=None):
        super().__init__(store or LocalStore())
        self._interruption, self._period, self._looks = interruption, period, 0
        self.checkpoint, self.metrics, self.yields = None, {}, 0

    def report(self, progress, metrics=()):
        self.metrics |= {metric.step: metric for metric in metrics}

    def interruption(self):
        self._looks += 1
        return self._interruption if self._looks % self._period == 0 else None

    def checkpoint_due(self):
        return True

    def save_checkpoint(self, checkpoint):
        self.checkpoint = checkpoint

    def load_checkpoint(self):
        return self.checkpoint

    def finish(self, body):
        spec = admit(parse(JOB_SPEC, body), self.store).spec
        while True:
            try:
                return execute(spec, self)
            except Yielded:
                self.yields += 1
