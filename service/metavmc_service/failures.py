"""What callers are told when the service's storage fails."""

import logging

from metavmc.errors import MetaVMCError, UnavailableError
from metavmc_service.db.database import FULL

log = logging.getLogger(__name__)


class DiskFullError(MetaVMCError):
    """Trying again will not help until someone makes room."""

    status = 507


def database_error(cause: str) -> MetaVMCError:
    """The cause may name hosts and users, so it goes to the log alone."""
    log.warning("The database failed: %s", cause)
    if cause == FULL:
        return DiskFullError(FULL)
    return UnavailableError("the database is down or busy; the service's log has the cause")
