"""The routes, on both deployments, with the scripted engine."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy
from tests.harness import script


def new_problem():
    return {"type": "maxcut", "n": 3, "edges": [[0, 1], [1, 2, 2.5]], "labels": [uuid.uuid4().hex, "b", "ü"]}


def assert_refused(reply, status, words):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json()["status"] == status
    assert words in reply.json()["detail"]


def test_a_problem_has_one_id_however_it_is_sent(scripted):
    post = scripted.http.post
    as_file = post("/v1/problems", params={"filename": "t.rudy"}, content=b"3 3\n1 2 5\n2 3 -2\n1 3 1\n")
    edges = [[0, 1, 5], [0, 2, 1], [1, 2, -2]]
    as_form = post(
        "/v1/problems",
        content=json.dumps({"type": "maxcut", "n": 3, "edges": edges[::-1], "labels": [1, 2, 3]}),
        headers={"Content-Type": "application/x-www-form-urlencoded"},
    )
    assert as_file.status_code == as_form.status_code == 201
    assert as_form.json() == as_file.json() | {"source": None}
    assert as_file.json()["source"]["filename"] == "t.rudy"
    assert scripted.get(as_form.headers["location"] + "/content")["edges"] == edges


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("problems", b'{"type": "maxcut", "n": 2, "edges": [[0, 1, NaN]]}', 422, "edges.0.2"),
        ("problems", b'{"type": "maxcut", "n": 2, "edges": [], "size": 1}', 422, "size"),
        ("problems", b"[" * 5000, 422, "JSON"),
        ("problems?filename=g.rudy&sence=max", b"2 1\n1 2 1\n", 422, "sence"),
        ("problems", b'{"ensemble": {"type": "sk", "n": 4}}', 422, "seed"),
        ("problems", b'{"ensemble": {"type": "sk", "n": 4}, "seed": 1, "count": 2}', 422, "count"),
        ("problems", b'{"id": "none"}', 404, "none"),
        ("problems?sense=max", b"{}", 422, "filename"),
        ("problems?filename=%00", b"{}", 422, "NUL"),
        ("jobs", b'{"kind": "fine_tune", "problems": [{"id": "none"}]}', 422, "problems.0"),
        ("jobs", b"", 422, "JSON"),
        ("jobs/none/cancel", b"", 404, "none"),
        ("initializations/import", b"junk", 422, "safetensors"),
        ("nowhere", b"", 404, "Not Found"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_bad_input_is_refused_with_its_cause(scripted, path, body, status, words):
    assert_refused(scripted.http.post(f"/v1/{path}", content=body), status, words)


def test_type_and_colors_say_what_a_file_means(scripted):
    def upload(**options):
        matrix = b"-1,2,0\n0,-1,2\n0,0,-1\n"
        return scripted.http.post("/v1/problems", params={"filename": "q.csv", **options}, content=matrix)

    def content(**options):
        return scripted.get(upload(**options).headers["location"] + "/content")

    assert_refused(upload(sense="max"), 422, "give type")
    qubo, coloring = content(type="qubo", sense="max"), content(colors=3)
    assert (qubo["sense"], qubo["terms"][:2]) == ("max", [[0, 0, -1], [0, 1, 2]])
    assert content(type="ising")["fields"] == [-1, -1, -1]
    assert (coloring["type"], coloring["colors"], len(coloring["edges"])) == ("coloring", 3, 2)
    assert_refused(upload(type="qubo", colors=3), 422, "colors")


def test_encoding_says_how_a_text_is_decoded(scripted):
    def upload(encoding):
        text = "source,target\nJosé,Zoë\n".encode("cp1252")
        return scripted.http.post(f"/v1/problems?filename=excel.csv&encoding={encoding}", content=text)

    assert scripted.get(upload("cp1252").headers["location"] + "/content")["labels"] == ["José", "Zoë"]
    assert_refused(upload("excel"), 422, "encoding")


def test_a_file_that_curl_has_altered_is_refused(scripted):
    post, path = scripted.http.post, "/v1/problems?filename=path.csv"
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert_refused(post(path, files={"file": b"1,2\n2,3\n"}), 422, "--data-binary")
    assert_refused(post(path, content=b"1,22,3", headers=form), 422, "--data-binary")
    assert post(path, content=b"1,2\n2,3\n", headers=form).json()["n"] == 3


def test_a_draw_is_checked_like_that_of_a_job(scripted):
    def draw(base):
        body = {"ensemble": {"type": "perturbed_graph", "base": base}, "seed": 1}
        return scripted.http.post("/v1/problems", json=body)

    assert_refused(draw({"id": "none"}), 422, "ensemble.base")
    assert_refused(draw({"type": "qubo", "n": 1, "terms": []}), 422, "no graph")
    assert_refused(draw({"type": "maxcut", "n": 100_000, "edges": []}), 413, "sigma")


def test_a_solution_is_looked_for_among_earlier_jobs(scripted):
    def submit(given):
        request = {"kind": "fine_tune", "problems": [new_problem()], "initial_solutions": given}
        return scripted.http.post("/v1/jobs", json=request)

    trained = scripted.run(script())["job_id"]
    assert_refused(submit({"job_id": trained}), 422, "no fine_tune job")
    accepted = submit([[0, 1, 0]])
    assert accepted.status_code == 202
    scripted.http.delete(accepted.headers["location"])


def test_the_body_limit_holds_with_and_without_a_length(scripted):
    chunks = [b" " * 2**16] * 17
    for content in (b"".join(chunks), iter(chunks)):
        assert_refused(scripted.http.post("/v1/problems", content=content), 413, "1 MB")


def test_a_refused_job_stores_no_problem(scripted):
    before = scripted.get("/v1/problems")
    reply = scripted.http.post(
        "/v1/jobs", json={"kind": "fine_tune", "problems": [new_problem(), {"id": "x"}]}
    )
    assert_refused(reply, 422, "problems.1")
    assert scripted.get("/v1/problems") == before


def test_one_key_gives_one_job_though_the_seed_is_drawn(scripted):
    def submit(spec):
        return scripted.http.post("/v1/jobs", json=spec, headers={"Idempotency-Key": "once"})

    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(submit, [script(), dict(reversed(script().items()))] * 3))
    assert len({(reply.json()["id"], reply.json()["spec"]["seed"]) for reply in replies}) == 1
    assert_refused(submit(script(steps=2)), 422, "Idempotency-Key")
    assert_refused(submit(script(seed=1)), 422, "Idempotency-Key")


def test_lists_are_paged_newest_first(scripted):
    ids = [scripted.submit(script()) for _ in range(4)]
    scripted.result(ids[-1])
    first = scripted.get("/v1/jobs", limit=2, status="succeeded", kind="meta_train")
    second = scripted.get("/v1/jobs", limit=2, cursor=first["next"])
    assert [job["id"] for job in first["items"] + second["items"]] == ids[::-1]
    assert_refused(scripted.http.get("/v1/jobs?kind=finetune"), 422, "fine_tune, match, meta_train")


def test_a_list_abridges_a_large_spec(scripted):
    problem = scripted.http.post("/v1/problems", json=new_problem()).json()["id"]
    entries = [{"id": problem}] * 1000 + [{"ensemble": {"type": "sk"}, "count": 7}]
    ids = [
        scripted.submit({"kind": "fine_tune", "problems": entries[-n:], "device": "cuda"})
        for n in (1001, 101)
    ]
    large, small = (scripted.job(id)["spec"] for id in ids)
    assert len(large["problems"]) == 1001
    brief = large | {"problems": [large["problems"][0], {"omitted": True, "count": 1006}]}
    assert [job["spec"] for job in scripted.get("/v1/jobs", limit=2)["items"]] == [small, brief]
    assert_refused(scripted.http.post("/v1/jobs", json=brief), 422, "problems")
    for id in ids:
        scripted.http.delete(f"/v1/jobs/{id}")


def test_metrics_are_paged_and_events_go_on_from_the_last_id(scripted):
    id = scripted.submit(script(steps=40))
    stream = scripted.http.get(f"/v1/jobs/{id}/events", headers={"Last-Event-ID": "4"}).text
    blocks = stream.strip().split("\r\n\r\n")
    events = [dict(line.split(": ", 1) for line in block.splitlines()) for block in blocks]
    assert [int(event["id"]) for event in events if event.get("event") == "metric"] == list(range(5, 40))
    assert [event["event"] for event in events[-2:]] == ["progress", "job"]
    assert json.loads(events[-1]["data"]) == scripted.job(id)
    page = scripted.get(f"/v1/jobs/{id}/metrics", limit=1, cursor=2)
    assert page == {"items": [{"step": 3, "stage": "count", "mean": 1.5}], "next": "3"}


def test_what_is_in_use_cannot_be_deleted(scripted):
    problem = scripted.http.post("/v1/problems", json=new_problem()).headers["location"]
    base = {"id": problem.rpartition("/")[2]}
    result = scripted.run(script("user", ensemble={"type": "perturbed_weights", "base": base}))
    delete = scripted.http.delete
    assert_refused(delete(problem), 409, result["job_id"])
    assert delete(f"/v1/jobs/{result['job_id']}").status_code == 204
    assert_refused(delete(problem), 409, result["initialization"]["id"])

    one_spin = {"type": "ising", "n": 1, "couplings": []}
    waiting = scripted.submit(
        {"kind": "fine_tune", "problems": [one_spin], "initialization": "user", "device": "cuda"}
    )
    assert_refused(delete("/v1/initializations/user"), 409, waiting)
    scripted.http.post(f"/v1/jobs/{waiting}/cancel")
    assert_refused(delete("/v1/initializations/user"), 409, waiting)
    assert delete(f"/v1/jobs/{waiting}").status_code == 204
    assert delete("/v1/initializations/user").status_code == 204
    assert delete(problem).status_code == 204
    assert_refused(delete(problem), 404, base["id"])
    assert_refused(delete("/v1/initializations/builtin"), 409, "ships")


def test_a_version_number_is_never_given_twice(scripted):
    first, second = (scripted.run(script("daily"))["initialization"] for _ in range(2))
    assert scripted.get("/v1/initializations/daily")["id"] == second["id"]
    assert scripted.get("/v1/initializations/daily@1")["id"] == first["id"]
    scripted.http.delete(f"/v1/initializations/{second['id']}")
    scripted.run(script("daily"))
    assert [item["version"] for item in scripted.get("/v1/initializations", name="daily")["items"]] == [3, 1]


def test_an_export_imports_under_a_name_that_users_may_give(scripted):
    def weights(ref):
        tensors = safetensors.numpy.load(scripted.http.get(f"/v1/initializations/{ref}/weights").content)
        return {name: tensor.tolist() for name, tensor in tensors.items()}

    export = scripted.http.get("/v1/initializations/builtin/export").content
    assert_refused(scripted.http.post("/v1/initializations/import", content=export), 422, "reserved")
    reply = scripted.http.post("/v1/initializations/import", params={"name": "копия"}, content=export)
    assert (reply.status_code, reply.json()["version"]) == (201, 1)
    assert weights("копия") == weights("builtin") != {}


def test_the_operators_routes_answer(scripted):
    assert scripted.get("/healthz") == scripted.get("/readyz") == {"status": "ok"}
    metrics = scripted.http.get("/metrics").text
    assert 'metavmc_jobs{status="queued"}' in metrics
    assert 'route="check_readiness"' in metrics
    assert "https://" not in scripted.http.get("/", follow_redirects=True).text


def test_every_reference_in_the_schema_resolves(scripted):
    text = scripted.http.get("/openapi.json").text
    named = {part.partition('"')[0] for part in text.split("#/components/schemas/")[1:]}
    assert {"JobSpec", "ProblemDetails"} <= named <= set(json.loads(text)["components"]["schemas"])
