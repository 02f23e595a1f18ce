import json


def test_a_network_is_trained_stored_and_reused(cli):
    job = ["sample", "ring.txt", "--beta", "1", "--effort", "0.1"]
    out = cli(*job, "--network", "made", "--name", "ring-net", "--neural", '{"sweeps": 0}').out
    assert "Stored the networks as ring-net@1" in out
    assert "At beta 1: made accepted" in out
    (found,) = json.loads(cli(*job, "--initialization", "ring-net", "--json").out)["temperatures"]
    assert (found["converged"], found["network"]["steps"]) == (True, 0)


def test_a_samplers_start_is_meta_trained(cli):
    cli(
        "train",
        "--ensemble",
        "sk",
        "--n",
        "5",
        "--sampler-beta",
        "1",
        "--outer-steps",
        "2",
        "--name",
        "sk-net",
    )
    assert "twobo" in cli("initializations", "show", "sk-net").out


def test_a_study_of_samplers_prints_its_table(cli):
    net = json.dumps({"label": "Net", "method": "neural", "effort": 0.05, "draws": 100})
    study = ("study", "--ensemble", "sk", "--n", "5", "--beta", "1", "--count", "2")
    header, *rows = cli(*study, "--sampler", net, "--sampler", "local").out.splitlines()
    assert "ESS / s" in header
    assert [row.split()[0] for row in rows[:2]] == ["Net", "local"]
    table = json.loads(cli(*study, "--json").out)["table"]
    assert [row["sampler"] for row in table] == ["local", "parallel_tempering"]
