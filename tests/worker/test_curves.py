from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import delete, insert

from metavmc_service.db import outputs, tables
from metavmc_service.db.database import Database, Window
from metavmc_service.db.migrate import migrate

BATCHES = st.lists(st.lists(st.integers(0, 40), unique=True).map(sorted), max_size=8)


def test_curves_read_back_as_written_whatever_the_batches_and_the_pages(deployment, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "POINTS_PER_ROW", 3)
    database = Database(deployment.get("METAVMC_DATABASE_URL"), tmp_path)
    migrate(database)
    with database.write() as connection:
        connection.execute(insert(tables.jobs).values(id="j", kind="k", device="cpu", priority=0, spec="{}"))

    @given(BATCHES, st.integers(1, 50), st.none() | st.integers(0, 41))
    def check(batches, limit, cursor):
        expected = []
        with database.write() as connection:
            connection.execute(delete(tables.metrics))
            for number, steps in enumerate(batches):
                points = [(step, f'{{"batch":{number}}}') for step in steps]
                outputs.add_points(connection, "j", points)
                expected = [point for point in expected if not steps or point[0] < steps[0]] + points
            found = outputs.points(connection, "j", Window(limit, cursor))
        assert found == [point for point in expected if cursor is None or point[0] > cursor][:limit]

    check()
    database.engine.dispose()
