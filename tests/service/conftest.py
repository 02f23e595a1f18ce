import pytest

from metavmc.cli.main import run


@pytest.fixture
def operate(capsys, monkeypatch):
    """Runs an operator's command on a data folder and its settings, and gives all that it printed."""

    def operate(data, env, *words, code=0):
        with monkeypatch.context() as patch:
            for name, value in env.items():
                patch.setenv(name, value)
            ended = run([*map(str, words), "--data", str(data)])
        printed = capsys.readouterr()
        assert ended == code, printed.err
        return printed.out + printed.err

    return operate
