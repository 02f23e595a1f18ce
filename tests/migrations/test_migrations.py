import json
from dataclasses import replace

import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import Column, Text, func, insert, inspect, select, text

import metavmc_migrations
from metavmc.errors import MetaVMCError
from metavmc.spec.starts import builtin_starts
from metavmc_service.db import initializations, jobs, outputs, problems, tables
from metavmc_service.db.database import Database
from metavmc_service.db.migrate import migrate, schema_change


@pytest.fixture
def database(deployment, tmp_path):
    database = Database(deployment.get("METAVMC_DATABASE_URL"), tmp_path)
    migrate(database)
    yield database
    database.engine.dispose()


def test_the_migrations_give_the_declared_schema(database):
    assert ScriptDirectory(metavmc_migrations.__path__[0]).get_current_head() == tables.REVISION
    with database.read() as connection:  # The kind of connection that later migrations get.
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        for table in tables.metadata.sorted_tables:  # Alembic does not compare primary keys and defaults.
            stored = inspect(connection).get_pk_constraint(table.name)["constrained_columns"]
            assert stored == table.primary_key.columns.keys()
            defaults = {
                each["name"] for each in inspect(connection).get_columns(table.name) if each["default"]
            }
            assert defaults - {"seq"} == {column.name for column in table.c if column.server_default}


def test_a_database_that_is_not_what_it_should_be_is_refused(database):
    for damage, words in (
        ("DROP TABLE workers", "lacks the table workers"),
        ("ALTER TABLE jobs DROP COLUMN worker_id", "lacks the column jobs.worker_id"),
        ("UPDATE alembic_version SET version_num = '9999'", "newer metavmc"),
        ("UPDATE alembic_version SET version_num = '0001f3a9c2d4'", "another program"),
    ):
        with database.write() as connection:
            connection.exec_driver_sql(damage)
        with pytest.raises(MetaVMCError, match=words):
            migrate(database)


def test_jobs_from_before_uploads_had_owners_keep_their_file_names(deployment, tmp_path):
    def source(filename):
        return {"filename": filename, "format": "csv", "lines": 1, "notes": []}

    database, named = Database(deployment.get("METAVMC_DATABASE_URL"), tmp_path), {"id": "p"}
    specs = {
        "solved": {"kind": "fine_tune", "problems": [named], "seed": 2**63 - 1},
        "queued": {"kind": "meta_train", "ensemble": {"type": "perturbed_weights", "base": named}},
    }
    result = {"problems": [named | {"n": 2, "source": source("mon.csv")}]}
    with schema_change(database) as connection:
        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "metavmc_migrations:.")
        command.upgrade(setup, "0003")
        problems.add(connection, problems.Packed("p", "maxcut", 2, 1, "max", b""))
        connection.execute(text("UPDATE problems SET source = :s"), {"s": json.dumps(source("tue.csv"))})
        for id, spec in specs.items():
            row = {"id": id, "kind": spec["kind"], "device": "cpu", "priority": 0, "spec": json.dumps(spec)}
            connection.execute(insert(tables.jobs).values(row))
        outputs.put(connection, "solved", {"result": json.dumps(result).encode()})
    migrate(database)
    with database.read() as connection:
        solved, queued = (jobs.get(connection, id).spec for id in specs)
        assert solved == specs["solved"] | {"problems": [named | {"source": source("mon.csv")}]}
        assert queued["ensemble"]["base"] == named | {"source": source("tue.csv")}
        assert {problems.info(connection, "p", user).source.filename for user in (None, "ada")} == {"tue.csv"}
    database.engine.dispose()


def test_a_shipped_start_becomes_a_new_version_only_when_it_changes(database):
    start = builtin_starts()[0]
    retrained = replace(start, weights={name: tensor + 1 for name, tensor in start.weights.items()})
    with database.write() as connection:
        for shipped in (start, start, retrained, retrained):
            initializations.add_if_changed(connection, shipped)
        assert [stored.version for stored in initializations.every(connection)] == [2, 1]


def test_rebuilding_a_sqlite_table_keeps_the_rows_that_name_it(tmp_path):
    database = Database(None, tmp_path)
    migrate(database)
    with database.write() as connection:
        for id in "ab":
            connection.execute(
                insert(tables.jobs).values(id=id, kind="k", device="cpu", priority=0, spec="{}")
            )
            for step in range(50):
                outputs.add_points(connection, id, [(step, "{}")])
            outputs.put(connection, id, {"checkpoint": b"state"})
    with schema_change(database) as connection:
        operations = Operations(MigrationContext.configure(connection))
        with operations.batch_alter_table("jobs", recreate="always") as batch:
            batch.add_column(Column("owner", Text))
    with database.read() as connection:
        kept = (tables.jobs, tables.metrics, tables.outputs)
        assert [connection.scalar(select(func.count()).select_from(table)) for table in kept] == [2, 100, 2]
        assert connection.exec_driver_sql("PRAGMA foreign_key_check").all() == []
        assert connection.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1
