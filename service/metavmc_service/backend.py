"""The database and the broker of one deployment, opened and ready."""

from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from metavmc.errors import MetaVMCError
from metavmc.spec.starts import builtin_starts
from metavmc_service.broker import Broker
from metavmc_service.db import initializations
from metavmc_service.db.database import Database, describe_failure
from metavmc_service.db.migrate import migrate
from metavmc_service.settings import Settings


@dataclass(frozen=True)
class Backend:
    settings: Settings
    database: Database
    broker: Broker


def open_backend(settings: Settings, data: Path) -> Backend:
    """Migrate the database, and register the starts that ship with the package."""
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = Database(settings.postgres_url, data)
        migrate(database)
        for start in builtin_starts():
            with database.write() as connection:
                initializations.add_if_changed(connection, start)
        broker = Broker(settings, data)
        broker.check_certificate()
        return Backend(settings, database, broker)
    except OSError as error:
        raise MetaVMCError(f"cannot use the data folder {data}: {error.strerror}") from None
    except DBAPIError as error:
        raise MetaVMCError(f"cannot open the database: {describe_failure(error)}") from None
