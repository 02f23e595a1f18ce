import csv
import gzip
import io
import itertools
import json
import subprocess
import sys
import zipfile

import networkx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from tests.formats.samples import FILES, MATRIX, TEXTS, TRIANGLE, saved

from metavmc.errors import InvalidInputError, TooLargeError
from metavmc.formats.files import FORMATS, read_file, read_problem
from metavmc.spec.limits import Limits, other_limits

# The type that each format fixes, and the factor between its numbers and the problem's coefficients.
MEANING = {
    "biqmac-sparse": ("qubo", 2),
    "mqlib-qubo": ("qubo", 2),
    "dimod-bqm": ("ising", 1),
    "orlib-bqp": ("qubo", 2),
    "qbsolv": ("qubo", 1),
    "dimod-coo": ("ising", 1),
    "dimod-bqm-json": ("ising", 1),
    "latfile": ("ising", 1),
    "ijJ-list": ("ising", -1),
}
TOLD_BY_THE_USER = ("biqmac-sparse", "mqlib-qubo", "ijJ-list")
CHAIN = np.array([[-1, 2, 0], [0, -1, 2], [0, 0, -1]])


def read(text, **options):
    return read_problem(text.encode() if isinstance(text, str) else text, **options)


def values(problem):
    return {
        state: problem.value(state) for state in itertools.product(problem.variable_values, repeat=problem.n)
    }


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_format_keeps_the_weights_of_a_triangle(format, pack):
    problem = read(pack(FILES[format]), format=format)
    kind, factor = MEANING.get(format, ("maxcut", 1))
    assert (problem.type, problem.source.format) == (kind, format)
    assert problem.pairs.to_list() == [(i, j, factor * weight) for i, j, weight in TRIANGLE]
    if kind == "maxcut":
        assert max(values(problem).values()) == problem.value([1, 0, 0]) == 6


@pytest.mark.parametrize("format", sorted(set(FORMATS) - set(TOLD_BY_THE_USER)))
def test_the_format_is_told_from_the_content(format):
    assert read(FILES[format]) == read(FILES[format], format=format)


@pytest.mark.parametrize("format", TEXTS)
@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", " \n\n")).encode(),
        lambda text: text.replace(" ", "\t").rstrip().encode(),
    ],
)
def test_line_ends_encodings_and_blanks_change_nothing(format, save):
    named = format if format in TOLD_BY_THE_USER else None
    problem, clean = read(save(TEXTS[format]), format=named), read(FILES[format], format=format)
    assert problem.model_dump(exclude={"source"}) == clean.model_dump(exclude={"source"})


def test_every_public_instance_reads_with_its_listed_size(instances):
    with (instances / "index.csv").open() as index:
        entries = [entry for entry in csv.DictReader(index) if "coo_qubo" not in entry["file"]]
    for entry in entries:
        name, _, number = entry["file"].partition("#")
        options = {"index": int(number) if number else None}
        if entry["format"] in ("qbsolv", "dimod-coo"):
            options["sense"] = entry["sense"]
        if entry["format"] == "ijJ-list":
            options["format"] = "ijJ-list"
        problem = read_file(instances / name, **options)
        assert (problem.n, problem.source.format) == (int(entry["n"]), entry["format"]), name
        assert int(entry["m"]) in (problem.source.lines, len(problem.pairs)), name
        if entry["problem"] != "colouring":
            assert (problem.type, problem.maximise) == (entry["problem"], entry["sense"] == "max"), name


def test_one_public_qubo_in_three_conventions(instances):
    biqmac = read_file(instances / "biqmac/beasley/bqp50-1.sparse")
    orlib = read_file(instances / "orlib/bqp50.txt", index=1)
    assert orlib.terms == read_file(instances / "qbsolv/bqp50_1.qubo", sense="max").terms
    assert np.array_equal(orlib.terms.values, -biqmac.terms.values)
    with pytest.raises(InvalidInputError, match=r"line 10.*cut off"):
        read_file(instances / "dimod/coo_qubo.qubo")


def test_published_cuts_have_their_published_weight(instances):
    with (instances / "index.csv").open() as index:
        best = {entry["file"]: entry["reference_value"] for entry in csv.DictReader(index)}
    paths = sorted((instances / "gset/solutions").iterdir())
    assert paths
    for path in paths:
        name = "gset/" + path.stem.split("_")[0]
        problem = read_file(instances / name)
        sides = f"{int(path.read_text(), 16):0{problem.n}b}"
        assert problem.value(list(map(int, sides))) == float(best[name])


def test_vertices_keep_their_numbers_and_isolated_ones_count():
    assert read("5 1\n2 4 1\n").labels == [1, 2, 3, 4, 5]
    assert read("30 10\n20 30\n10 20\n", format="csv").labels == [10, 20, 30]
    assert read("2 0\n1 2\n0 1\n").labels is None


def test_index_chooses_from_a_file_of_several():
    text = "2\n2 1\n1 1 5\n3 2\n1 2 4\n2 2 1.5\n"
    second = read(text, index=2)
    assert (second.n, second.sense, second.terms.to_list()) == (3, "max", [(0, 1, 8), (1, 1, 1.5)])
    assert read(text, index=1, sense="min").sense == "min"
    assert read(saved(np.savez, a=np.eye(2), b=MATRIX), index=2).edges.to_list() == TRIANGLE


def test_type_says_what_a_matrix_means():
    matrix = np.array([[-3.0, 4, 0, 1], [1, 2, -2, 0], [0, 0, -1, 5], [2, 0, 0, 0]])
    for data in (
        saved(np.savetxt, matrix),
        saved(np.save, np.asfortranarray(matrix, ">f4")),
        saved(scipy.io.mmwrite, matrix),
        saved(scipy.io.mmwrite, scipy.sparse.coo_array(matrix)),
    ):
        assert all(
            value == state @ matrix @ state for state, value in values(read(data, type="qubo")).items()
        )
    symmetric = matrix + matrix.T
    for form in (symmetric, scipy.sparse.coo_array(symmetric)):
        data = saved(scipy.io.mmwrite, form, symmetry="symmetric")
        qubo, ising = read(data, type="qubo", sense="max"), read(data, type="ising")
        assert qubo.maximise
        assert all(value == state @ symmetric @ state for state, value in values(qubo).items())
        assert ising.fields == list(symmetric.diagonal())
        assert ising.couplings.to_list()[0] == (0, 1, 5)


@pytest.mark.parametrize(
    "data",
    [
        "-1,2,0\n0,-1,2\n0,0,-1\n",
        "0,1,2\n-1,2,0\n0,-1,2\n0,0,-1\n",
        ",0,1,2\n0,-1,2,0\n1,0,-1,2\n2,0,0,-1\n",
        saved(np.save, CHAIN),
        saved(np.savez, CHAIN),
        saved(scipy.io.mmwrite, CHAIN),
        saved(scipy.io.mmwrite, scipy.sparse.coo_array(CHAIN)),
        saved(scipy.sparse.save_npz, scipy.sparse.csr_array(CHAIN)),
    ],
    ids=range(8),
)
def test_a_matrix_with_a_diagonal_needs_a_type(data):
    for sense in (None, "min", "max"):
        with pytest.raises(InvalidInputError, match=r"diagonal.* give type"):
            read(data, sense=sense)
    assert all(value == state @ CHAIN @ state for state, value in values(read(data, type="qubo")).items())
    assert read(data, type="maxcut").edges.to_list() == [(0, 1, 2), (1, 2, 2)]
    assert len(read(data, colors=3).edges) == 2


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "bsr", "dia"])
def test_scipy_sparse_files(layout):
    matrix = scipy.sparse.csr_array(MATRIX).asformat(layout)
    assert read(saved(scipy.sparse.save_npz, matrix)).edges.to_list() == TRIANGLE


def test_matrix_market_with_its_size_line_commented_out():
    problem = read("%MatrixMarket matrix coordinate pattern symmetric\n% 4 4 2\n2 1\n3 1\n")
    assert (problem.n, problem.edges.to_list()) == (4, [(0, 1, 1), (0, 2, 1)])


def test_repeats_count_once_in_a_graph_and_add_up_in_a_qubo():
    text = "source,target,weight\n0,1,2\n1,0,2\n1,1,7\n"
    graph = read(text, type="maxcut")
    assert (graph.edges.to_list(), graph.source.lines) == ([(0, 1, 2)], 3)
    assert "Self loops" in " ".join(graph.source.notes)
    assert read(text, type="qubo").terms.to_list() == [(0, 1, 4), (1, 1, 7)]


@pytest.mark.parametrize("kind", [networkx.Graph, networkx.DiGraph])
@pytest.mark.parametrize(
    "write",
    [
        networkx.write_gml,
        networkx.write_graphml,
        networkx.write_edgelist,
        lambda graph, stream: stream.write(
            json.dumps(networkx.node_link_data(graph, edges="edges")).encode()
        ),
    ],
)
def test_files_that_networkx_writes(kind, write):
    graph = networkx.Graph(
        [("Köln", "東京", {"weight": 5}), ("東京", "a&b", {"weight": 1e-7}), ("Köln", "a&b")]
    )
    problem = read(saved(lambda stream: write(kind(graph), stream)))
    assert problem.labels == ["Köln", "東京", "a&b"]
    assert problem.edges.to_list() == [(0, 1, 5), (0, 2, 1), (1, 2, 1e-7)]


def test_graph_files_with_defaults_nested_lists_and_parallel_edges():
    graphml = TEXTS["graphml"].replace('"weight"/>', '"Weight"><default>5</default></key>')
    assert read(graphml.replace('<data key="w">5</data>', "")).edges.to_list() == TRIANGLE
    gml = 'Creator "x"\ngraph\n[ # note\n node [ id 1 graphics [ id 7 ] ] node [ id 2 ]\n'
    gml += "edge [ value 1e-3 target 2 source 1 ] edge [ source 2 target 1 value 0.001 ] ]"
    assert read(gml).edges.to_list() == [(0, 1, 0.001)]
    assert read(gml.replace("# note", "multigraph 1")).edges.to_list() == [(0, 1, 0.002)]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ("3 2\n1 1 5\n1 2 3\n", {}, "give format, rudy .* biqmac-sparse"),
        (TEXTS["rudy"], {"type": "qubo"}, "give format, rudy .* biqmac-sparse"),
        (TEXTS["ijJ-list"], {}, "format ijJ-list"),
        ("4 5\n1 2\n2 3\n3 4\n1 3\n2 4\n", {}, "give format, rudy .* csv"),
        ("1,2,3\n2,3,1\n3,1,2\n", {}, "give format, matrix .* csv"),
        ("1,2,0\n0,3,1\n4,0,2\n", {"type": "qubo"}, "give format, matrix .* csv"),
        (TEXTS["ijJ-list"], {"format": "dimod-coo"}, "give type"),
        ("c from beasley file bqp50.txt\n" + TEXTS["qbsolv"], {}, "give sense"),
        ("2\n2 1\n1 1 5\n2 1\n1 2 4\n", {}, "give index, from 1 to 2"),
        ("2\n2 1\n1 1 5\n2 1\n1 2 4\n", {"index": 0}, "give index, from 1 to 2"),
        (TEXTS["rudy"], {"index": 2}, "one problem"),
        (TEXTS["rudy"], {"sense": "min"}, "sense is min.* give type qubo"),
        (TEXTS["json"], {"sense": "min"}, "sense is min.* leave sense out$"),
        ('{"type": "qubo", "n": 1, "terms": []}', {"sense": "max"}, "own field sense$"),
        ("PK\x03\x04cut off", {"filename": "Edges.XLSX"}, "save it as CSV"),
        (TEXTS["qbsolv"], {"type": "ising"}, "type is ising"),
        (TEXTS["rudy"], {"format": "rudi"}, "not one of rudy"),
    ],
)
def test_what_the_file_cannot_tell_is_asked_for_by_name(data, options, message):
    with pytest.raises(InvalidInputError, match=message):
        read(data, **options)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("3 3\n1 2 5\n\n2 3 -2\n", "line 4: .* cut off"),
        ("3 3\n1 2 5\n2 3 -2\n1 3", "line 4: expected 3 values"),
        ("3 2\n1 2 5\n2 3 -2\n1 3 1\n", "line 4: the file goes on"),
        ("3 2\n1 2 5\n2 4 1\n", "line 3: the index 4"),
        ("3 2\n0 2 5\n2 1 1\n", "line 2: the index 0"),
        ("3 2\n1 2 5\n2 1.5 1\n", "line 3: the index 1.5"),
        ("3 2\n1 2 5\n2 3 nan\n", "line 3 .* finite"),
        ("3 2\n1 2 5\n2 3 1_0\n", "line 3: '1_0' is not a number"),
        ("3 2\n1 2 5\n2 1 4\n", "line 3 .* but line 2"),
        ("p edge 3 3\ne 1 2\ne 2 3\n", "line 3: .* cut off"),
        ("# Nodes: 3 Edges: 3\n1\t2\n2\t3\n", "line 3: .* cut off"),
        ("3\n0 0 0\n1 1 0\n", "line 3: .* 2 of 3 field lines"),
        ("0 1 0 0\n1 0 1 0\n0 1 0 1\n", "line 3: .* 3 rows of 4"),
        ("0 1 0 0\n2 0 1 0\n0 1 0 1\n0 0 1 0\n", r"\(0, 1\) is 1.0, but its mirror image is 2.0"),
        (TEXTS["gml"][:-3], "GML file is damaged or cut off"),
        (TEXTS["gml"].replace("target 2", "target 9"), "undefined target 9"),
        (TEXTS["graphml"][:-25], "GraphML file is damaged or cut off: .* line 7"),
        (TEXTS["graphml"].replace(">-2<", ">two<"), r"edge \('2', '3'\) .* not a number"),
        (TEXTS["node-link-json"][:-5], "line 1 column"),
        (TEXTS["dimod-bqm-json"].replace("[1, 2, 2]", "[1, 2, 3]"), "positions from 0 to 2"),
        (gzip.compress(FILES["rudy"], mtime=0)[:-6], "gzip file is damaged or cut off"),
        (FILES["npy"][:-1], "announces 72 bytes, but 71"),
        (saved(np.save, np.ones((2, 3))), "square"),
        (saved(np.save, MATRIX * 1j), "real numbers"),
        (" \n", "empty"),
    ],
    ids=lambda value: ascii(value)[:25],
)
def test_damage_is_refused_with_its_place(data, message):
    with pytest.raises(InvalidInputError, match=message):
        read(data)


def test_the_line_of_a_fault_is_right_far_into_a_file():
    rows = [f"{k} {k + 1} 1" for k in range(1, 30_000)]
    rows[25_000] = "7 8 oops"
    with pytest.raises(InvalidInputError, match="line 50003: 'oops'"):
        read("\n\n".join(["30000 29999", *rows]))


def test_files_run_no_code_and_open_no_other_file(tmp_path):
    (other := tmp_path / "other.txt").write_text("5")
    entity = f'<!DOCTYPE graphml [<!ENTITY five SYSTEM "{other.as_uri()}">]>'
    with pytest.raises(InvalidInputError, match="DOCTYPE"):
        read(entity + TEXTS["graphml"].replace(">5<", ">&five;<"))
    (definitions := tmp_path / "graphml.dtd").write_text('<!ENTITY five "5">')
    outside = f'<!DOCTYPE graphml SYSTEM "{definitions.as_uri()}">'
    assert read(outside + TEXTS["graphml"]).edges.to_list() == TRIANGLE
    with pytest.raises(InvalidInputError, match="five"):
        read(outside + TEXTS["graphml"].replace(">5<", ">1&five;<"))
    for save in (np.save, np.savez):
        with pytest.raises(InvalidInputError, match="never loaded"):
            read(saved(save, MATRIX.astype(object)))


@pytest.mark.parametrize("fault", [{"indices": [1, 2, 0, 2, 0, 10**6]}, {"indptr": [0, 10**6, 0, 0]}])
def test_a_sparse_file_with_wild_indices_is_refused(fault):
    with pytest.raises(InvalidInputError, match="damaged"):
        read(saved(np.savez, **(dict(np.load(io.BytesIO(FILES["npz"]))) | fault)))


@pytest.mark.parametrize(
    "data",
    [
        "9000000000 1\n1 2 1\n",
        "5 9000000000\n1 2 1\n",
        "%%MatrixMarket matrix array real general\n1000000 1000000\n1\n",
        "1 " * 2**20,
        "<graphml>" + "<a>" * 200,
        "graph [ " + "a [ " * 200,
        saved(scipy.sparse.save_npz, scipy.sparse.coo_array((10**10, 10**10))),
    ],
    ids=range(7),
)
def test_declared_sizes_and_nesting_have_limits(data):
    with pytest.raises(TooLargeError):
        read(data)


@other_limits(Limits(max_unpacked_mb=1000 / 2**20))
def test_unpacked_size_has_a_limit():
    for data in (gzip.compress(b"1 2\n" * 251), saved(np.savez_compressed, np.zeros((20, 20)))):
        with pytest.raises(TooLargeError):
            read(data)
    assert read(gzip.compress(b"1 2\n" * 250)).n == 2


def test_other_archives_and_deep_json_are_refused():
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr("xl/workbook.xml", "")
    with pytest.raises(InvalidInputError, match="as CSV"):
        read(stream.getvalue())
    with pytest.raises(InvalidInputError, match="recursion limit"):
        read('{"a":' * 1000)


def test_reading_imports_no_other_library():
    code = (
        "import sys, metavmc.formats.objects, metavmc.formats.files as files;"
        "files.read_problem(b'2 1\\n1 2 1');"
        "print(*sys.modules.keys() & {'scipy', 'networkx', 'dimod', 'torch', 'numba'})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b""


def test_a_weighted_list_with_a_diagonal_has_no_default_type():
    knapsack = "i,j,q\n0,0,-3\n1,1,-4\n2,2,-5\n0,1,6\n1,2,6"
    with pytest.raises(InvalidInputError, match=r"diagonal, at line 2 .* give type"):
        read(knapsack)
    assert read(knapsack, type="qubo").value([1, 0, 1]) == -8
    assert len(read("source,target\n0,0\n0,1\n").edges) == 1


def test_a_damaged_cell_in_the_first_row_of_a_matrix_is_named():
    with pytest.raises(InvalidInputError, match="line 1: 'n/a' is not a number"):
        read("0,1,n/a,0\n1,0,0,0\n2,0,0,1\n0,0,1,0\n")
