"""Edge lists and matrices as people and spreadsheets save them."""

import pytest

from metavmc.errors import InvalidInputError
from metavmc.formats.files import read_problem

EDGES = [(0, 1, 5.5), (0, 2, 1.0), (1, 2, -2.0)]


@pytest.mark.parametrize(
    "text",
    [
        "{a},{b},5.5\n{b},{c},-2\n{a},{c},1\n",
        "{a}, {b}, 5.5\n{b}, {c}, -2\n{a}, {c}, 1\n",
        "{a} {b} 5,5\n{b}  {c}\t-2\n{a} {c} 1\n",
        "{a}|{b}|5.5\n{b}|{c}|\u22122\n{a}|{c}|1e0\n",
        "sep=;\nVon;Nach;Gewicht\n{a};{b};5,5\n;;\n{b};{c};-2\n{a};{c};1\n",
        "My network,,\n,,\nFROM,TO,Weight (kg)\n{a},{b},5.5\n{b},{c},-2\n{a},{c},1\n,,\n",
        "Edges of 2024\nnode 1\tnode 2\tw\n{a}\t{b}\t5,5\n{b}\t{c}\t-2\n{a}\t{c}\t1\n",
        '"source","target","weight"\n"{a}","{b}","5,5"\n"{b}", "{c}","-2"\n"{a}","{c}","1"\n',
        "weight,source,target\n5.5,{a},{b}\n-2,{b},{c}\n1,{a},{c}\n",
        ",source,target,weight\n0,{a},{b},5.5\n1,{b},{c},-2\n2,{a},{c},1\n",
        "Source,Target,Type,Id,Weight,Label\n{a},{b},U,0,5.5,\n{b},{c},U,1,-2,x\n{a},{c},U,2,1\n",
        ",source,target,cost,\n,{a},{b},5.5,\n,{b},{c},-2,\n,{a},{c},1,\n",
        "# made by hand\n{a},{b},5.5\n# checked\n{b},{c},-2\n{a},{c},1\n{c},{a},1\n",
        ",0,1,2\n0,{a},{b},5.5\n1,{b},{c},-2\n2,{a},{c},1\n3,{c},{a},1\n",
        "0,1,2\n{a},{b},5.5\n{b},{c},-2.0\n{a},{c},1.0\n",
        ",{a},{b},{c}\n{a},0,5.5,1\n{b},5.5,0,-2\n{c},1,-2,0\n",
        "Costs\nname;{c};{a};{b}\n{a};1;0;5,5\n{b};-2;5,5;0\n{c};0;1;-2\n",
    ],
)
@pytest.mark.parametrize(
    "names", [(1, 2, 3), (7, 2**53 + 1, 2**62), ("Zoë", "東京", "مصر"), ("007", "7", "07")]
)
def test_every_way_of_saving_gives_the_same_graph(text, names):
    problem = read_problem(text.format(**dict(zip("abc", names, strict=True))).encode())
    assert (problem.labels, problem.edges.to_list()) == (list(names), EDGES)


@pytest.mark.parametrize(
    "text",
    [
        "Graph of 2024\n3 3\n1 2 5.5 # heavy\n2 3 -2\n1 3 1\n",
        "3;3;\n1;2;5,5\n2;3;-2\n1;3;1\n",
        "3 3\n1\t2\t5.5\n2 3\t-2\n1\t3\t1\n",
        "1.000e+00 2.000e+00 5.5e+00\n2.000e+00 3.000e+00 -2e+00\n1.000e+00 3.000e+00 1e+00\n",
        "0 5,5 1\n0 0 -2\n0 0 0\n",
        "0,1,2\n0,5.5,1\n5.5,0,-2\n1,-2,0\n",
        "a,b,c\n0,5.5,1\n5.5,0,-2\n1,-2,0\n",
        ",A,B,C\na,0,5.5,1\nb,5.5,0,-2\nc,1,-2,0\n",
        "Zoe\u0308,b,5.5\nb,c,-2\nZo\u00eb,c,1\n",
    ],
)
def test_other_layouts_of_the_same_graph(text):
    assert read_problem(text.encode()).edges.to_list() == EDGES


@pytest.mark.parametrize(
    ("text", "labels", "edges"),
    [
        ("u,v\nv,w\n", ["u", "v", "w"], 2),
        ("u,v\na,b\nc,d\n", ["a", "b", "c", "d"], 2),
        ("v1,v2\nv3,v1\n", ["v1", "v2", "v3"], 2),
        ("x,y\n1,2\n", [1, 2], 1),
        ("#go,#rust\n#rust,c\n", ["#go", "#rust", "c"], 2),
        ('"Smith, J",New York\nNew York,a;b\n', ["Smith, J", "New York", "a;b"], 2),
        ("sp|P1,sp|P2,3\nsp|P2,x,4\nx,sp|P2,4\n", ["sp|P1", "sp|P2", "x"], 2),
        ("source,target,year\na,b,1999\n", ["a", "b"], 1),
        ("from,to\nto,be\nbe,from\n", ["to", "be", "from"], 2),
        ("a,A\nA,b\n", ["a", "A", "b"], 2),
    ],
)
def test_names_that_look_like_something_else(text, labels, edges):
    problem = read_problem(text.encode())
    assert (problem.labels, len(problem.edges)) == (labels, edges)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1\t2\t1,200\n2\t3\t5\n", "line 1: '1,200' could hold decimals or thousands"),
        ("a;b;5\nb;c;1.200\n", "line 2: '1.200' could hold decimals or thousands"),
        ("1;2;0,5\n2;3;1.25\n", "line 1 .* comma and line 2 .* point"),
        ("Alku,Loppu\na,b\nb,c\n", "line 1: .* a header or an edge"),
        ("a,b\nb,c,2\nc,d,3\n", "line 1: .* an edge without a weight"),
        ("a b x\nb c 2\nc d 3\n", "line 1: .* names a vertex"),
        ("a,b,1\nb,c\nc,d,3\nd,e,1\n", "line 2: expected 3 values"),
        ("from,to\na,b\nfrom,to\nb,c\n", "line 3: the header is repeated"),
        ("a,b,1\nb,,2\n", "line 2: .* missing"),
        ("a,b,1\n#b,c,2\nc,a,1\n", "line 2: .* a name or begin a comment"),
        ("1,2\n#N/A,3\n3,1\n2,4\n", "line 2: '#N/A'"),
        ("1,2\n2,3x\n3,1\n", "line 2: '3x' is no whole number"),
        ("0.5,1,2\n1.5,3,2\n", "line 1: '0.5' looks like a weight"),
        ("Anna,Bob,1\nBob,ANNA,1\n", "line 2: 'ANNA' differs .* letter case"),
        ("source,target,cost,length\na,b,1,2\n", "any of .*cost.*length.*: name one column"),
        ("0,1,2\n1,2,5\n2,3,1\n3,4,2\n", "line 1: 0,1,2 could be an edge or the header"),
        (",0,1\n0,10,20\n1,20,30\n", "give format, matrix .* csv"),
        ("a,b,1,2\nb,c,1,2\n", "line 1: more than three columns"),
        ("nan,5.5,1,0\n5.5,0,2,3\n1,2,0,4\n0,3,4,0\n", "line 1: "),
    ],
)
def test_what_could_be_misread_is_refused(text, message):
    with pytest.raises(InvalidInputError, match=message):
        read_problem(text.encode())


@pytest.mark.parametrize(
    ("text", "edges", "note"),
    [
        ("0,1\n1,2\n2,3\n", [(0, 1, 1), (1, 2, 1), (2, 3, 1)], "taken as an edge"),
        ("0,1\n2,3\n", [(0, 1, 1), (2, 3, 1)], "taken as an edge"),
        ("0 1 2\n1 2 3\n", [(0, 1, 2), (1, 2, 3)], "taken as an edge"),
        ("0,1,2\n1,0,2\n", [(0, 1, 2)], "taken as an edge"),
        ("0,1,2\n1,2,0.5\n2,3,1\n", [(0, 1, 2), (1, 2, 0.5), (2, 3, 1)], "taken as an edge"),
        ("source,target,weight\n0,1,2\n1,2,3\n", [(0, 1, 2), (1, 2, 3)], "'weight'"),
        ("0,1\n10,20\n20,30\n", [(10, 20, 1), (20, 30, 1)], "no edge"),
        ("0,1\na,b\nc,d\n", [("a", "b", 1), ("c", "d", 1)], "no edge"),
        ("0,1,2\n0,1,7\n1,2,3\n", [(0, 1, 7), (1, 2, 3)], "no edge"),
        ("0,1,2\n1,0,7\n1,2,3\n", [(0, 1, 7), (1, 2, 3)], "no edge"),
        ("0,1,2\n0.0,2.0,0.5\n1.0,2.0,3.0\n", [(0, 2, 0.5), (1, 2, 3)], "no edge"),
        (",0,1\n0,10,20\n1,20,30\n2,30,40\n", [(10, 20, 1), (20, 30, 1), (30, 40, 1)], "header"),
        (
            ",0,1,2\n0,0.0,1.0,5.0\n1,1.0,2.0,3.0\n2,0.0,2.0,1.0\n",
            [(0, 1, 5), (0, 2, 1), (1, 2, 3)],
            "header",
        ),
    ],
)
def test_a_first_row_that_counts_the_columns_is_told_from_an_edge(text, edges, note):
    problem = read_problem(text.encode())
    names = problem.labels or range(problem.n)
    assert [(names[i], names[j], weight) for i, j, weight in problem.edges.to_list()] == edges
    assert note in " ".join(problem.source.notes)


def test_naming_the_format_keeps_odd_names():
    assert read_problem(b"1,2\n2,3x\n3,1\n", format="csv").labels == ["1", "2", "3x", "3"]


def test_another_encoding_is_refused_in_a_name_and_harmless_in_a_comment():
    with pytest.raises(InvalidInputError, match=r"line 2: .* save the file as UTF-8"):
        read_problem("a,b,1\nb,Köln,2\n".encode("cp1252"))
    assert read_problem("# Köln\n2 1\n1 2 1\n".encode("cp1252")).n == 2
