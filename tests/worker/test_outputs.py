import pytest

from metavmc.errors import TooLargeError
from metavmc_service.db import outputs
from metavmc_service.db.database import Database


def test_an_output_that_no_row_can_hold_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "MOST_BYTES", 3)
    database = Database(None, tmp_path)
    with database.write() as connection, pytest.raises(TooLargeError, match="job's samples takes 4 bytes"):
        outputs.put(connection, "job", {"artifacts/samples": b"four"})
    database.engine.dispose()
