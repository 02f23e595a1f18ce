"""Every query, on SQLite and on Postgres."""
