"""Jobs that a running job submits, and waits for."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Row

from metavmc.spec.admission import Admitted, admit
from metavmc.spec.jobs import JobSpec
from metavmc_service.backend import Backend
from metavmc_service.db import families, jobs, leases
from metavmc_service.jobs.submission import Catalogue


def submit(
    backend: Backend, parent: Row[Any], lease: leases.Lease, batch: str, requests: Sequence[JobSpec]
) -> None:
    """Queue a running job's children at its own priority, unless it is being cancelled."""
    database, catalogue = backend.database, Catalogue(backend.database)
    admitted, renewed_at = [], time.monotonic()
    for request in requests:
        # A part names only what its parent was admitted with, and keeps in use.
        is_part = getattr(request, "part", None) is not None
        admitted.append(Admitted(request, set(), set()) if is_part else admit(request, catalogue))
        if time.monotonic() - renewed_at > lease.seconds / 4:
            with database.write() as connection:
                leases.renew(connection, lease)
            renewed_at = time.monotonic()
    inherited = {"parent_id": parent.id, "priority": parent.priority, "submitted_by": parent.submitted_by}
    with database.write() as connection:
        cancelled, earlier = leases.renew(connection, lease), families.children(connection, parent.id)
        if cancelled or any(child.batch == batch for child in earlier):
            return
        # Each stands a turn behind the one before, so hundreds of them hold up a newcomer no more than one.
        places = range(len(earlier), len(earlier) + len(admitted))
        served = (parent.served + place * backend.settings.turn_seconds for place in places)
        rows = [inherited | {"batch": batch, "served": seconds} for seconds in served]
        catalogue.store(connection)
        jobs.add_many(connection, admitted, rows)
    for request in requests:
        backend.broker.wake(request.device)
