"""Files as people save them give the rows of the clean file, or a message with the place."""

import bz2
import csv
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse import csr_array

from kernelopt import KerneloptError
from kernelopt.base.arrays import dense
from kernelopt.cli import readers
from kernelopt.cli.readers import Layout, Request

CLEAN = "a,b,kind\n1.5,20,x\n-0.25,3000,y\n4,5,x\n6,7,y\n"
X, Y = [[1.5, 20], [-0.25, 3000], [4, 5], [6, 7]], ["x", "y", "x", "y"]


def parse(text, /, **wishes):
    data = readers.parse(text if isinstance(text, bytes) else text.encode(), Request(**wishes))
    return dense(data.X).tolist(), None if data.y is None else data.y.tolist()


def layout_of(text, /, **wishes):
    return readers.parse(text.encode(), Request(**wishes)).layout


def npz(**arrays):
    stream = io.BytesIO()
    np.savez_compressed(stream, **arrays)
    return stream.getvalue()


@given(st.data())
def test_any_way_of_saving_a_table_gives_its_values(data):
    def pick(*options):
        return data.draw(st.sampled_from(options))

    width = pick(1, 2, 5)
    row = st.lists(st.floats(-1e30, 1e30), min_size=width, max_size=width)
    values = [[0.5] * width, *data.draw(st.lists(row, min_size=3, max_size=6))]
    labels = [("groß", "café, crème")[n % 2] for n in range(len(values))]
    separator, mark, pad = pick(",", ";", "\t", "|"), pick(".", ","), pick("", " ")
    rows = [
        [*(repr(value).replace(".", mark) + pad for value in row), label + pad]
        for row, label in zip(values, labels, strict=True)
    ]
    rows.insert(pick(1, len(rows)), pick([], [" "], [""] * (width + 1)))
    if pick(True, False):
        rows = [*pick([], [["Results"], []]), [*(f"x {n}{pad}" for n in range(width)), "y"], *rows]
    stream = io.StringIO()
    quoting, end = pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL), pick("\n", "\r\n", "\r")
    csv.writer(stream, delimiter=separator, quoting=quoting, lineterminator=end).writerows(rows)
    encoding = pick("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252")
    assert parse(stream.getvalue().encode(encoding)) == (values, labels)


def test_any_text_gives_finite_rows_or_our_own_error():
    outcomes = []

    @settings(max_examples=400, derandomize=True)
    @given(
        st.sampled_from(["", CLEAN, "x 1:2\n"]),
        st.lists(
            st.sampled_from([*',;\t\n\n\n" #:.-', "1", "2,5", "a", "NA", "1:2", "qid:1", "é"])
        ),
        st.sampled_from([{}, {"header": 0}, {"header": 2}, {"text": True}, {"format": "libsvm"}]),
        st.sampled_from([{}, {"target": "a"}, {"layout": layout_of(CLEAN), "targets": "optional"}]),
    )
    def read(start, pieces, how, what):
        try:
            rows, y = parse(start + "".join(pieces), **how, **what)
        except KerneloptError:
            outcomes.append("refused")
            return
        outcomes.append("read")
        assert rows
        assert y is None or len(y) == len(rows)
        assert "text" in how or np.isfinite(rows).all()

    read()
    assert outcomes.count("read") >= 10
    assert outcomes.count("refused") >= 10


@pytest.mark.parametrize(
    "text",
    [
        "Wines, 2024\nRows,4\n\n" + CLEAN,
        "Wines,,\n,,\n" + CLEAN,
        "Sizes,,Result\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# made by a script\n# " + CLEAN + "# the end\n",
        "# " + CLEAN.replace(",", "   "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("3000", '"3,000"').replace("-", "\u2212"),
        CLEAN.replace(",", ";").replace(".", ",").replace("3000", "3.000"),
        "".join(f"{n or ''},{line}\n" for n, line in enumerate(CLEAN.split())),
        '"a" "b" "kind"\n"1" 1.5 20 "x"\n"2" -0.25 3000 "y"\n"3" 4 5 "x"\n"4" 6 7 "y"\n',
        "a\tb\tkind\nAnn\t1.5\t20\tx\nBo\t-0.25\t3000\ty\nCy\t4\t5\tx\nDi\t6\t7\ty\n",
        "      a    b kind\n1  1.50   20    x\n2 -0.25 3000    y\n3  4.00    5    x\n4     6 7 y\n",
        CLEAN.replace(",", " ,\t").replace("x", '"x" '),
        CLEAN.replace(",", "\t\t"),
        "".join(f"| {x.replace(',', ' | ')} |\n" for x in CLEAN.split()).replace(
            "\n", "\n|---|\n", 1
        ),
    ],
)
def test_variants_of_one_table(text):
    assert parse(text) == (X, Y)
    assert layout_of(text).columns == ("a", "b")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16-be", "utf-32"])
def test_unicode_and_western_windows(encoding):
    letters = bytes(range(0xA1, 0x100)).decode("cp1252").replace("\xad", "€")
    words = ["Müller", "créé", "ação", "ÉTÉ", "aíb", *letters]
    for label in words if encoding == "cp1252" else [*words[:5], "≥5", "→", "нет", "赤"]:
        notes = []
        assert parse(CLEAN.replace("x", label).encode(encoding), notes=notes)[1][0] == label
        assert ["cp1252" in note for note in notes] == [True] * (encoding == "cp1252")


@pytest.mark.parametrize(("label", "encoding"), [("нет", "cp1251"), ("żółty", "cp1250")])
def test_another_code_page_is_given_by_name(label, encoding):
    data, notes = CLEAN.replace("x", label).encode(encoding), []
    assert parse(data, encoding=encoding, notes=notes)[1][0] == label
    assert not notes
    parse(data, notes=notes)
    assert "--encoding" in notes[0]


def test_whatever_is_skipped_is_reported():
    notes, text = [], "Title\nwho,a,kind\nAnn,1,x\n# gone\nBo,2,y\n,3,y\n"
    assert parse(text, target="KIND", notes=notes) == ([[1], [2], [3]], ["x", "y", "y"])
    assert [note.split(": ")[1] for note in notes] == ["line 1.", "column 'who'.", "line 4."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("4,", ","), "line 4, column 'a': the value is missing"),
        (CLEAN.replace("20", "NA"), "line 2, column 'b': the value is missing"),
        (CLEAN.replace("7,y", "7,"), "line 5, column 'kind': the value is missing"),
        (CLEAN.replace("3000", "1e999"), "line 3, column 'b': '1e999' is infinite"),
        (CLEAN.replace("3000", "3_000"), "line 3, column 'b': '3_000' is not a number"),
        (CLEAN.replace("4,5", "4"), "line 4, column 3: the row has 2 fields"),
        (CLEAN.replace("4,5", "4,5,6"), "line 4, column 4: the row has 4 fields"),
        (CLEAN.replace("5,x", '5,"x'), "line 4, column 3: a quote opens"),
        (CLEAN.replace("4,", '"4,5",'), "line 4, column 'a': .* with a decimal point"),
        (CLEAN.replace("a,", ""), "line 1, column 3: the header has 2 names"),
        ("a,y\n1,5,x\n1,25,y\n2,5,x\n", "the header has 2 names"),
        (CLEAN.replace("4,", "?,"), "--impute"),
        ("a,b,y\nred,1,0\nblue,2,1\nred,3,1\n", "line 2, column 'a': .*--categorical"),
        (npz(X=[[1.0], [np.nan]], y=[1, 2]), "--impute"),
        ("15 0:1 1:4 2:6\n45 0:2 1:6 2:18\n", "--kernel precomputed"),
        (b"PAR1\x15 and no more", "not a readable parquet"),
        (CLEAN.replace("a,b", "a,a"), "columns 1 and 2"),
        (CLEAN.replace("kind\n", "kind\ncm,kg,text\n"), "lines 1, 2 could each be the header"),
        ("a;y\n1,234;0\n5;1\n", "line 2, column 'a': '1,234' could be 1234 or 1.234"),
        ("a;y\n1.234;0\n5;1\n", "could be 1.234 or 1234"),
        ("1,2,oops,1\n3,4,5,0\n6,7,8,1\n", "line 1, column 3: 'oops'"),
        ("0,1,2\n5,6,1\n7,8,0\n", "line 1 could be a header of numbers"),
        ("400,410,kind\n" + "1,2,x\n3,4,y\n" * 9, "line 1 could be a header of numbers"),
        ("a,y\n1,5\n2,six\n3,7\n", "line 3, column 'y': 'six' is not a number"),
        (CLEAN.replace("4,", "4\0,"), "damaged"),
        ("a,b,y\n", "no data rows"),
        (" \n", "empty"),
        ("1\n2\n", "no column of features"),
        ("1 1:2\n\n0 1:x\n", "line 3, entry '1:x'"),
        ("1 1:2\n0 1:nan\n", "line 2, entry '1:nan'"),
        ("1 1:2\n0 2:1 1:1\n", "line 2, entry '1:1': .* must rise"),
        ("1 1:2\n0 1:1\n0 1: 2\n", "line 3, entry '1:'"),
        ("1 1:2\n2:1\n", "line 2, the label: the value is missing"),
        ("1,2 1:2\n0 1:1\n", "line 1: the label '1,2'"),
        ("1 1:2\n0 1000000000000:1\n", "line 2, .* limit of 30,000,000"),
        ("1 1:2\n0 30000001:1\n", "line 2, .* limit of 30,000,000"),
        (npz(X=np.array([[{}]]), y=[1]), "pickled"),
        (npz(X=[[1.0], [np.nan]], y=[1, 2]), "NaN at row 1, column 0"),
        (npz(X=[[1.0]], labels=[1]), "no array 'y'.* X, labels"),
        (npz(X=[[1.0]], y=[1])[:-9], "not a readable"),
        (npz(data=[1], indices=[5], indptr=[0, 1], shape=[1, 2], y=[1]), "indices"),
        (npz(data=[1], indices=[5], indptr=[0, 1], shape=[1, 10**12], y=[1]), "limit"),
    ],
)
def test_faults_are_located(text, message):
    with pytest.raises(KerneloptError, match=message):
        parse(text)


def test_options_settle_what_is_ambiguous():
    assert parse("a;y\n1,234;0\n", decimal="comma") == ([[1.234]], [0])
    assert parse("a;y\n1,234;0\n", decimal="point") == ([[1234]], [0])
    assert parse("0,1,2\n5,6,1\n", header=1) == ([[5, 6]], [1])
    assert parse("0,1,2\n5,6,1\n", header=0, target="1", ignore=("3",)) == ([[1], [6]], [0, 5])
    assert parse("a,y\n1,007\n2,010\n")[1] == ["007", "010"]


def test_later_files_are_matched_by_name_or_else_by_position():
    later = {"layout": layout_of(CLEAN), "targets": "optional"}
    assert parse("Kind ,note,B,A\nx,hello,2,1\n", **later) == ([[1, 2]], ["x"])
    assert parse("b,a,kind\n2,1,\n", **later) == parse("1,2\n", **later) == ([[1, 2]], None)
    assert parse("1,2,x\n", **later) == ([[1, 2]], ["x"])
    assert parse("x,1,2\n", layout=layout_of("y,a,b\nx,1,2\n", target="y")) == ([[1, 2]], ["x"])
    with pytest.raises(KerneloptError, match="lacks the model's column 'b'"):
        parse("a,c,kind\n1,2,x\n", **later)
    with pytest.raises(KerneloptError, match="has 4 columns, and the model takes 2"):
        parse("1,2,3,4\n", **later)


def test_a_column_of_text_for_a_string_kernel():
    text = 'kind,message\nham,"Hi; you,\nthere"\nspam,Win now\nham,See you\nspam,Win it\n'
    rows, y = parse(text, text=True, target="kind")
    assert (rows[:2], y[:2]) == (["Hi; you,\nthere", "Win now"], ["ham", "spam"])


@given(
    st.lists(st.dictionaries(st.integers(1, 9), st.floats(-1e9, 1e9)), max_size=6),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["", " qid:3"]),
    st.sampled_from(["\n", " \r\n", " # a comment: 1:2\n\n"]),
    st.sampled_from([0, 1]),
)
def test_any_way_of_saving_libsvm_rows_gives_their_values(rows, space, query, end, first):
    rows = [{1: 1.0, 9: 2.0}, *rows]
    text = "\ufeff# made by hand\n" + "".join(
        space.join([f"{(-1) ** n:+}{query}", *(f"{i - 1 + first}:{row[i]}" for i in sorted(row))])
        + end
        for n, row in enumerate(rows)
    )
    expected = [[row.get(i, 0) for i in range(1, 10)] for row in rows]
    assert parse(text) == (expected, [(-1) ** n for n in range(len(rows))])


def test_a_later_libsvm_file_counts_as_the_first_did():
    assert parse("1:5\n", layout=layout_of("a 0:1\n"), targets="optional") == ([[0, 5]], None)
    with pytest.raises(KerneloptError, match="line 2 has the index 0"):
        parse("a 1:1\nb 0:1\n", layout=layout_of("a 1:1\n"))


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress])
def test_every_format_compressed_or_not(pack, tmp_path):
    sparse = csr_array(X)
    for content in (
        CLEAN.encode(),
        b"x 1:1.5 2:20\ny 1:-.25 2:3e3\nx 1:4 2:5\ny 1:6 2:7",
        npz(X=X, y=Y),
        npz(
            y=Y, **{name: getattr(sparse, name) for name in ("data", "indices", "indptr", "shape")}
        ),
    ):
        (tmp_path / "data").write_bytes(pack(content))
        data = readers.read(str(tmp_path / "data"), Request())
        assert (dense(data.X).tolist(), data.y.tolist()) == (X, Y)
    (tmp_path / "data").write_bytes(gzip.compress(CLEAN.encode())[:-9])
    with pytest.raises(KerneloptError, match="truncated"):
        readers.read(str(tmp_path / "data"), Request())


MESSAGES = ["lunch at noon", '"be kind', 'a 5" disk', "free cash", '"Fine" she wrote', "win"]


@pytest.mark.parametrize("chosen", [range(6), (0, 1, 3, 5), (0, 3, 4, 5), (0, 1, 2, 3)])
@pytest.mark.parametrize("separator", ["\t", ",", " ; "])
def test_text_that_was_written_without_quoting(chosen, separator):
    messages, labels = [MESSAGES[n] for n in chosen], (["ham", "spam"] * 3)[: len(chosen)]
    text = "".join(f"{y}{separator}{x}  \n" for x, y in zip(messages, labels, strict=True))
    for told in (False, True):
        assert parse(text, text=True, target="1", header=0, no_quoting=told) == (messages, labels)


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("quote", ['""', '\\"'])
def test_quoted_text_is_unquoted(separator, quote):
    messages = [*MESSAGES, "Dear all,\nthanks, and bye\n---\nAnn"]
    rows = [
        f'"{"ab"[n % 2]}"{separator}"{x.replace(chr(34), quote)}"' for n, x in enumerate(messages)
    ]
    assert parse("\n".join(rows), text=True, target="1", header=0)[0] == messages


def test_libsvm_labels_are_numbers():
    assert parse("01 1:1\n1 1:2\n+1 1:3\n1.0 1:3\n02 1:4\n00 1:4\n")[1] == [1, 1, 1, 1, 2, 0]


@pytest.mark.parametrize(
    ("text", "wishes", "row", "noted"),
    [
        ("1 1:5 2:6", {}, [5, 6], False),
        ("1 0:5 1:6", {}, [5, 6], True),
        ("1 1:5 2:6", {"first_index": 0}, [0, 5, 6], False),
        ("1 1:5 2:6", {"layout": Layout(2)}, [5, 6], False),
        ("1 1:5 2:6", {"layout": Layout(3)}, [5, 6], True),
        ("1 1:5 2:6", {"layout": Layout(3, first_index=0)}, [0, 5, 6], True),
        ("1 0:5 1:6", {"layout": Layout(2, first_index=1), "first_index": 0}, [5, 6], False),
    ],
)
def test_a_doubtful_first_index_gets_a_note(text, wishes, row, noted):
    notes = []
    assert parse(text, notes=notes, **wishes)[0] == [row]
    assert ["index" in note for note in notes] == [True] * noted


def test_a_precomputed_kernel_on_some_rows_in_any_order():
    training = "25 0:3 1:1 2:0 3:1\n45 0:2 1:6 2:18 3:0\n"
    assert parse(training, precomputed=True) == ([[1, 0], [0, 18]], [25, 45])
    later = {"precomputed": True, "layout": layout_of(training, precomputed=True)}
    for serial in ("?", "0", "77.5"):
        assert parse(f"15 0:{serial} 1:2 2:5 3:1\n", **later)[0] == [[1, 5]]
    with pytest.raises(KerneloptError, match="needs kernel values to 3"):
        parse("15 0:? 1:2 2:5\n", **later)
    with pytest.raises(KerneloptError, match="line 2 must start with 0:N"):
        parse(training.replace("0:2", "0:4"), precomputed=True)
    for plain in ("1 1:2 2:1\n0 1:1 2:3\n", "1 0:2 1:1\n0 0:1 1:3\n"):  # no serial numbers
        assert parse(plain, precomputed=True)[0] == [[2, 1], [1, 3]]


def test_parquet_and_excel(monkeypatch):
    pytest.importorskip("pyarrow")
    pytest.importorskip("openpyxl")
    values = np.random.default_rng(0).normal(size=(4, 2)).astype(np.float32)
    frame = pd.DataFrame(values, columns=["0", "1"]).assign(flag=[True, False] * 2, kind=Y)
    parquet = frame.set_index(pd.Index([7, 9, 4, 2], name="id")).to_parquet()
    assert parse(parquet) == (frame.iloc[:, :3].to_numpy(float).tolist(), Y)
    assert readers.parse(parquet, Request(aside={"id": "id"})).aside["id"].tolist() == list("7942")
    stream, notes = io.BytesIO(), []
    with pd.ExcelWriter(stream) as book:
        clean = pd.read_csv(io.StringIO(CLEAN))
        clean.to_excel(book, sheet_name="first", index=False, startrow=2, startcol=1)
        book.sheets["first"]["A1"] = "Results"
        clean.assign(b=[1, None, 2, 3]).to_excel(book, sheet_name="gaps", startrow=1)
    assert parse(stream.getvalue(), notes=notes) == (X, Y)
    assert "--sheet" in notes[0]
    with pytest.raises(KerneloptError, match="line 4, column 'b': the value is missing"):
        parse(stream.getvalue(), sheet="gaps")
    with pytest.raises(KerneloptError, match="sheets are first, gaps"):
        parse(stream.getvalue(), sheet="third")
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(KerneloptError, match=r"pip install .*\[tables\]"):
        parse(stream.getvalue())


def test_categories_and_gaps_keep_their_places():
    text = "who,size,a,zip,y\n" + "".join(
        f"p{n},{'SML'[n % 3]},{n if n else 'NA'},0{n % 2},{n % 2}\n" for n in range(40)
    )
    data = readers.parse(text.encode(), Request(categorical=("auto", "zip"), impute=True))
    assert (data.layout.columns, data.layout.categorical) == (("size", "a", "zip"), (0, 2))
    assert (data.X[1].tolist(), np.isnan(data.X[0, 1])) == (["M", 1, "01"], True)
