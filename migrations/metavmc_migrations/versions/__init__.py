"""One file a revision. Revisions are numbered, so that an older metavmc can tell a newer database."""
