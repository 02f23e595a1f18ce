import asyncio
import json

from metavmc.spec.problems import PROBLEM
from metavmc_service.db import problems
from metavmc_service.db.database import Database
from metavmc_service.db.migrate import migrate
from metavmc_service.jobs import downloads


def test_a_large_problem_is_written_out_without_entering_the_api(tmp_path, monkeypatch):
    n = 60_000
    edges = [[i, i + 1, i / 7 + 1] for i in range(n - 1)]
    packed = problems.Packed.of(PROBLEM.validate_python({"type": "maxcut", "n": n, "edges": edges}))
    migrate(database := Database(None, tmp_path))
    with database.write() as connection:
        problems.add(connection, packed)
    monkeypatch.delenv("METAVMC_DATABASE_URL", raising=False)
    monkeypatch.delattr(problems, "load_packed")
    pieces = asyncio.run(downloads.problem_json(database, packed.id))
    assert json.loads(b"".join(pieces))["edges"] == edges
    database.engine.dispose()
