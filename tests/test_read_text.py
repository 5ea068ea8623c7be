"""Delimited text gives the clean table's values, or an error that names the remedy."""

import gzip

import numpy as np
import pytest
from file_reading import read_columns, read_content

from bandwise import BandwiseError
from bandwise._readers import delimited

NAN = np.nan
X = [1.5, 2.25, 30, -4.125]


@pytest.fixture(params=["default blocks", "one-line blocks"])
def block_size(request, monkeypatch):
    """With one-line blocks, Arrow tokenizes the regular lines of even a small file."""
    if request.param == "one-line blocks":
        monkeypatch.setattr(delimited, "MIN_BLOCK_BYTES", 1)


def format_rows(values, template="r{index},{value}\n"):
    return "".join(template.format(index=index, value=value) for index, value in enumerate(values))


LAYOUTS = {
    "clean": "k,x\na,1.5\nb,2.25\nc,30\nd,-4.125\n",
    "tabs": "k\tx\na b\t1.5\nb, c\t2.25\nc\t30\nd\t-4.125",
    "pipes": "k|x\na|1.5\nb|2.25\nc|30\nd|-4.125\n",
    "aligned": "  k      x\n  a    1.5\n  b   2.25\n  c     30\n  d -4.125\n",
    "savetxt": "# y x\n7 1.5\n9 2.25\n8 30\n3 -4.125\n",
    "row names": '"x" "y"\n"1" 1.5 7\n"2" 2.25 9\n"3" 30 8\n"4" -4.125 3\n',
    "row names and commas": '"y","x"\n"1",7,1.5\n"2",9,2.25\n"3",8,30\n"4",3,-4.125\n',
    "bare row names and commas": "x,k\n1,1.5,a\n2,2.25,b\n3,30,c\n4,-4.125,d\n",
    "row names of one column": '"x"\n"1",1.5\n"2",2.25\n"3",30\n"4",-4.125\n',
    "months as names": "k,2024-01,x\na,7,1.5\nb,9,2.25\nc,8,30\nd,3,-4.125\n",
    "accounts": "k,x\na,1.50\nb,2.25\nc,30\nd,(4.125)\n",
    "decimal commas": "a;b;x\np;q;1,5\np;q;2,25\np;q;30\np;q;-4,125\n",
    "quoted decimal commas": 'k,x\na,"1,5"\nb,"2,25"\nc,30\nd,"-4,125"\n',
    "spaces and decimal commas": "y x\n7,5 1,5\n9,5 2,25\n8,1 30\n3,2 -4,125\n",
    "one column": "x\n1.5\n2.25\n\n30\n-4.125\n",
    "one column of decimal commas": "x\n1,5\n2,25\n30,0\n-4,125\n",
    "title": "Report, 2024\n\nk;x;z\na;1,5;u\nb;2,25;u\nc;30;u\nd;-4,125;u\n",
    "padded title": "T,,,\nYear,2024,,\nk,x,y,z\na,1.5,1,1\nb,2.25,5,1\nc,30,1,4\nd,-4.125,1,2",
    "title of one column": "Speeds of 2024\nx\n1.5\n2.25\n30\n-4.125\n",
    "quoted title": '"Big" fish\nk,x\na,1.5\nb,2.25\nc,30\nd,-4.125\n',
    "units": "k,x\n,m/s^2\na,1.5\nb,2.25\nc,30\nd,-4.125\n",
    "declared separator": "sep=:\nk:x\na:1.5\nb:2.25\nc:30\nd:-4.125\n",
    "padding": 'k , x \n "a" , 1.5 \nb,\xa02.25\n   \nc, "30" \n,\nd,-4.125\n',
    "line ends": "k,x\r\na,1.5\nb,2.25\rc,30\r\nd,-4.125\r\n",
    "line break in text": 'k,x\r\n"a\nb",1.5\r\nb,2.25\r\nc,30\r\nd,-4.125\r\n',
    "spellings": "k,x\na,+1.5\nb,225e-2\nc,30.\nd,\u22124.125\n",
    "money": "k,x\na,$1.50\nb,$2.25\nc,$30\nd,-$4.125\n",
    "totals": "k,x\na,1.5\nb,2.25\nc,30\nd,-4.125\nTotal,29.625\n\nSource: a survey\n",
    "empty rows below": "k,x\na,1.5\nb,2.25\nc,30\nd,-4.125\n,\n,\n",
    "row count": "x\n1.5\n2.25\n30\n-4.125\n(4 rows)\n",
    "header again": "k,x\na,1.5\nb,2.25\nk,x\n# so far so good\nc,30\nd,-4.125\n",
    "hash in a label": "k,x\n#1,1.5\n#2,2.25\n#3,30\n#4,-4.125\n",
    "trailing separators": "k,x\na,1.5,\nb,2.25,\nc,30,\nd,-4.125,\n",
    "json lines": '{"x": 1.5}\n{"k": 1, "x": "2.25"}\n\n{"x": 30}\r\n{"x": -4.125}',
    "json array": '[\n {"x": 1.5}, {"x": 2.25},\n {"x": 30}, {"x": -4.125}\n]',
    "comments": "# n = 4\nx,y\n# 0.05, 0.07\n#9,9\n1.5,1\n2.25,5\n30,1\n-4.125,3\n# 0.1 s\n",
    "long preamble": '# a, b; 5 "c\n' * 1200 + "x y\n1.5 7\n2.25 9\n30 8\n-4.125 3\n",
    "hash in the header": "#,k,x\n1,a,1.5\n2,b,2.25\n3,c,30\n4,d,-4.125\n",
    "comment like a header": "# a, b, c\n,y,x\n1,7,1.5\n2,9,2.25\n3,8,30\n4,3,-4.125\n",
    "indented comment": "k,x\na,1.5\nb,2.25\n\t# lot 1,2\nc,30\nd,-4.125\n",
    "rdb": "#\nk\tx\n5s\t8n\na\t1.5\nb\t2.25\nc\t30\nd\t-4.125\n",
    "optional last column": "y x note\n7 1.5\n9 2.25 new\n8 30\n3 -4.125\n",
    "second table": "k,x,y\na,1.5,7\nb,2.25,9\nc,30,8\nd,-4.125,3\n\nid,fit\n" + "8,4\n" * 9,
    "second table of equal width": "k,x,y\na,1.5,7\nb,2.25,9\nc,30,8\nd,-4.125,3\n\nu,v,w\nz,8,4\n",
    "total labeled All": "k,x\na,1.5\nb,2.25\nc,30\nd,-4.125\nAll,7.4\n",
    "total with a noun": "k,x\na,1.5\nb,2.25\nc,30\nd,-4.125\nTotal sales,29.625\n",
    "subtotals": "k,x\na,1.5\nb,2.25\nEast Total,3.75\nc,30\nd,-4.125\nWest Total,25.875\n",
    "total in a numeric column": "id,x\n1,1.5\n2,2.25\nTotal,3.75\n3,30\n4,-4.125\n",
}


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_gives_clean_values(text):
    assert read_content(text, "X")[0]["x"].tolist() == X


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_header_is_inferred_without_column_names(text):
    assert read_content(text)[0]["x"].tolist() == X


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encoding_is_detected(encoding):
    text = "Ort;Größe\nKöln;1\xa0234,5\nMünster;2,5\n".encode(encoding)
    assert read_content(text, "GRÖSSE")[0]["Größe"].tolist() == [1234.5, 2.5]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("ascii_row_count", [0, 1])
def test_short_accented_labels_are_not_utf16(encoding, ascii_row_count):
    text = "k,x\n" + "a,1\n" * ascii_row_count + format_rows(range(200), "é,{value}.5\n")
    assert len(read_content(text.encode(encoding), "x", by="k", label="é")[0]["x"]) == 200


def test_utf8_after_long_ascii_prefix_is_utf8():
    text = "k,x\n" + f"{'a' * 30},1\n" * 10_000 + "é,2\n"
    assert read_content(text, "x", by="k", label="é")[0]["x"].tolist() == [2]


def test_named_encoding_applies_inside_gzip():
    content = gzip.compress("вес\n1.5\n2\n".encode("cp1251"))
    assert read_content(content, "вес", encoding="cp1251")[0]["вес"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ('x\n"1,234.5"\n"12,345"\n', {}, [1234.5, 12345]),
        ('x,y\n"1,234",0.5\n"12,34,567",2\n', {}, [1234, 1234567]),
        ("x;y\n1.234;0,5\n950;2\n", {}, [1234, 950]),
        ("x;y\n1.234;0.5\n950;2\n", {}, [1.234, 950]),
        ("x;y\n1'234.5;a\n1 000;b\n", {}, [1234.5, 1000]),
        ('x\n$5.25\n($52.84)\n"$ (1,052.50)"\n', {}, [5.25, -52.84, -1052.5]),
        ("x;y\n(1.052,5 €);a\n7 €;b\n", {}, [-1052.5, 7]),
        ("x\n(52)\n7\n", {}, [-52, 7]),
        ("x\n1.234\n2.345\n", {}, [1.234, 2.345]),
        ("x\n1,234\n2,345\n", {"decimal": ","}, [1.234, 2.345]),
        ("x\n1,234\n2,345\n", {"decimal": "."}, [1234, 2345]),
        ("x;y\n12,5 %;a\n7 %;b\n", {}, [12.5, 7]),
        (
            "k,x\na,NA\nb,1\nc,n/a\nd,\ne,#DIV/0!\nf,null\ng,2\n",
            {},
            [NAN, 1, NAN, NAN, NAN, NAN, 2],
        ),
        ("x\n1\n-999.0\nlost\n2\n", {"na": ("-999", "lost")}, [1, NAN, NAN, 2]),
        ("k,y,x\na,1,2\nb,3\nc,4,5\n", {}, [2, NAN, 5]),
        ("k,x\nAverage,1\nGood,2\nAverage,5\n", {}, [1, 2, 5]),
        ("film,x\nAlien,1\nTotal Recall,5\n", {}, [1, 5]),
        ("k,x,y\na,1,7\nb,2,9\nc,4\n", {}, [1, 2, 4]),
        ("k,x\na,1\nTotal,5\n", {"footer": 0}, [1, 5]),
        ("x,y\n9,9\nx,y\n1,2\n3,4\n5,6\n", {"skip": 2, "footer": 1}, [1, 3]),
        ('k\tx\n"Weird" Al\t1\nb\t2\n', {"quote": ""}, [1, 2]),
        ("k\tx\na\t: \nb\t1\nc\t***\nd\t---\ne\t2\n", {}, [NAN, 1, NAN, NAN, 2]),
        ("x\n1.038\n960\n", {"decimal": ","}, [1038, 960]),
        ("x\n1.038\n960\n0.5\n", {}, [1.038, 960, 0.5]),
        ("x\n1.038\n0\n2.500\n", {}, [1.038, 0, 2.5]),
        ("x\n50%\n0\n25%\n", {}, [50, 0, 25]),
        ('x,k\n1,"a\n2,b"\n3,c\n', {"quote": '"'}, [1, 3]),
    ],
)
def test_cells_give_expected_values(text, flags, expected):
    np.testing.assert_array_equal(read_content(text, "x", **flags)[0]["x"], expected)


ERRORS = [
    ("", "empty"),
    ("x,y\n", "empty below its header"),
    ("x\n1,234\n2,345\n", "'1,234'.*--decimal"),
    ("x;y\n1.234;a\n2.345;b\n", "'1.234'.*--decimal"),
    ("x;y\n1,5;a\n2,5;b\n3.5;c\n", "'3.5' does not have the decimal mark"),
    ("1,5\n2,25\n", "--delimiter"),
    ("x\n1\n2\nabc\n", "'abc' is not a number.*--na"),
    ("x\n1\n2\n<5\n3\n", "'<5' is not a number"),
    ("x\n$1\n$2\n€3\n", "'€3' has a symbol"),
    ("x\n01/02/2024\n03/04/2024\n", "--date-order dmy or --date-order mdy"),
    ("x\n2024-02-28\n2024-02-30\n", "'2024-02-30' is not a date"),
    ("x,y\n1,2\n3,4\n5,6,7\n8,9\n", "line 4 .* 3 fields"),
    ("x,y\n1,5,2,5\n3,5,4,5\n", "2 names, but the rows have 4"),
    ("x y z\n1 2 3\n4 5\n6 7 8\n", "line 3 .* 2 fields"),
    ('x,k\n1,a\n2,"b\n3,c\n4,"d\n', "Line 3 has a quotation mark"),
    ("x,x\n1,2\n", "Give the number of one: 1 or 2"),
    ("a,b\n1,2\n", "no column 'x'. The columns are: 'a', 'b'"),
    ("x,b\nred,2\n", "holds text, such as 'red'.*numeric columns are: 'b'"),
    ('{"x": 1}\n{"x": 2\n{"x": 3}\n', "cannot be read.*JSON"),
    ("k,x\na,1,5\nb,2,25\n", "2 names, but the rows have 3"),
    ("x\n1\n2\n(3\n4\n", "is not a number"),
    ("[1.5, 2, 3]", "JSON array of bare values.*records"),
    ("[\n [1.5, 2],\n [3, 4]\n]", "JSON array of bare values"),
    ('{"x": {"0": 1.5, "1": 2}}', "one JSON object.*records"),
    ('{"n": 2, "x": [1.5, 2]}', "one JSON object"),
    (b"\x93NUMPY\x01\x00", "NumPy array.*savetxt"),
    (b"PK\x03\x04\x14\x00", "not a zip file"),
    (gzip.compress(b"x\n1\n2\n" * 99, mtime=0)[:-9], "cannot be read"),
    ("x\n1\n2\n10_20\n3\n", "'10_20' is not a number"),
    ("x\n1\n2\n+-5\n3\n", "'\\+-5' is not a number"),
    ("x\n1\n2\n0x1F\n3\n", "'0x1F' is not a number"),
    ("x\n960\n1.038\n870\n", "'1.038'.*--decimal"),
    ("x\n50.1%\n0.501\n40%\n", "'0.501' lacks the symbol '%'"),
    ("x\n0.4\n50.1%\n0.501\n", "'50.1%' has a symbol"),
    ('k\tx\na\t1\n"\t2\nb\t3\n"\t4\nc\t5\n', "Line 3 .*joins several rows.*--quote ''"),
    ('j\tk\tx\na\tb\t1\n"\t"\t2\nb\tc\t3\n', "Line 3 .*joins several rows or fields"),
    ('x\tk\n1\ta\nNA\t"\n4\t"\n5\tb\n', "Line 3 .*joins several rows"),
    ("k,x\n" + "a,1\n" * 5 + "\nTable 2\nu,v\nb,2\n", "line 9 is the header.*--footer"),
    (bytes(range(256)) * 9, "not text.*--encoding"),
    ("x sun hours\n1 2\n3 4\n", "3 names, but no row has that many fields"),
    (",".join(map(str, range(200_000))), "over 100,000 fields.*separate line"),
    (",".join(["1.5"] * 2000), "one row of 2,000 fields"),
    ('[{"x": 1}, {"x": 2}', "not closed"),
]


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize(("text", "expected_message"), ERRORS, ids=[case[1] for case in ERRORS])
def test_ambiguous_or_invalid_file_raises_error(text, expected_message):
    with pytest.raises(BandwiseError, match=f"data.csv.*{expected_message}"):
        read_content(text, "x")


def test_lf_comment_above_crlf_rows_loses_no_row(tmp_path):
    rows = format_rows(range(30_000), "north,{value}.5\r\n")
    (tmp_path / "a.csv").write_bytes(f"# note\nk,x\r\n{rows}".encode())
    (tmp_path / "b.csv").write_text("k,x\nsouth,-1.5\n")
    values = read_columns([str(tmp_path / "*.csv")], "x")[0]["x"]
    np.testing.assert_array_equal(values, [*np.arange(30_000) + 0.5, -1.5])


def test_comments_above_aligned_columns_are_not_a_table():
    comments = "# Updated 2018, version 2; see 1, 2, 3\n" * 30 + "#     decimal   average\n"
    values, notes = read_content(comments + "1958   3   315.71\n1958   4   317.45\n", "3")
    assert values["column3"].tolist() == [315.71, 317.45]
    assert "and 30 more above the table" in notes


def test_consecutive_years_are_a_header():
    text = "unit,geo\\time\t2018 \t2017 \t2016 \nYR,AL\t: \t79.7 \t79.8\nYR,AM\t78.1\t78.5\t:\n"
    values = read_content(text)[0]
    np.testing.assert_equal(
        values, {"2018": [NAN, 78.1], "2017": [79.7, 78.5], "2016": [79.8, NAN]}
    )


@pytest.mark.parametrize("row_count", [20, 8000])
@pytest.mark.parametrize("template", ["r{index},{value}\n", "{value},r{index}\n"])
@pytest.mark.parametrize("label", ["Total", "All", "Total Sales"])
def test_total_among_rows_is_skipped_with_note(row_count, template, label):
    x = np.random.default_rng(0).integers(1, 90, row_count).tolist()
    lines = format_rows(x, template).splitlines(keepends=True)
    middle = row_count // 2
    lines.insert(middle, template.replace("r{index}", label).format(value=sum(x[:middle])))
    header = template.replace("r{index}", "k").format(value="x")
    values, notes = read_content(header + "".join(lines), "x")
    assert values["x"].tolist() == x
    assert f"skipped line {middle + 2:,} " in notes
    assert len(read_content(header + "".join(lines), "x", footer=0)[0]["x"]) == row_count + 1


def test_unlabeled_final_sum_is_skipped_with_note():
    values, notes = read_content("x\n" + format_rows([*range(1, 11), 55], "{value}\n"))
    assert values["x"].tolist() == list(range(1, 11))
    assert "whose 55 in column 'x' is the sum" in notes
    powers = [2**exponent for exponent in range(25)]
    assert read_content("x\n" + format_rows(powers, "{value}\n"))[0]["x"].tolist() == powers


@pytest.mark.parametrize(("x", "label"), [(range(-1, -12, -1), "Summe"), (range(-5, 7), "")])
def test_final_sum_may_have_negative_terms(x, label):
    values, notes = read_content("k,x\n" + format_rows(x) + f"{label},{sum(x)}\n", "x")
    assert values["x"].tolist() == list(x)
    assert "as a total" in notes


def test_four_digit_year_gets_no_century():
    days = read_content("x\n1/1/0001\n31/1/24\n", "x")[0]["x"]
    assert [day.year for day in days.tolist()] == [1, 2024]


def test_frequent_total_label_is_a_category():
    text = "firm,x\n" + "Shell,70\nTotal,50\nEni,14\n" * 20
    values, notes = read_content(text, "x")
    assert values["x"].tolist() == [70, 50, 14] * 20
    assert "as data" in notes


@pytest.mark.parametrize(
    ("low", "high", "code", "is_missing"),
    [
        (310, 410, -99.99, True),
        (0, 1e6, -999, True),
        (-20, 40, 9999, True),
        (1, 5, 99, True),
        (0, 90, 99, False),
        (-800, 800, -999, False),
        (0, 1, 12345, False),
    ],
)
def test_far_missing_value_code_is_removed_with_note(low, high, code, is_missing):
    x = np.linspace(low, high, 41).tolist()
    text = "k,x\n" + format_rows([code, *x, code])
    values, notes = read_content(text, "x")
    assert values["x"].tolist() == ([None, *x, None] if is_missing else [code, *x, code])
    assert (f"{code} in column 'x' (2 cells)" in notes) == is_missing
    values, notes = read_content(text, "x", na=("",))
    assert values["x"].tolist() == [code, *x, code]
    assert (f"--na {code}" in notes) == is_missing


@pytest.mark.parametrize(("first_year", "last_year"), [(1955, 1984), (1925, 2005), (1995, 2030)])
def test_two_digit_years_span_the_shortest_range(first_year, last_year):
    years = range(first_year, last_year + 1)
    text = "x\n" + "".join(f"1/2/{year % 100:02}\n" for year in years)
    values, notes = read_content(text, "x", date_order="mdy")
    assert [day.year for day in values["x"].tolist()] == list(years)
    assert f"{first_year} to {last_year}" in notes


def test_late_whole_number_makes_thousands_ambiguous():
    for usual, late in (("1.038\n", "960\n"), ("960\n", "1.038\n")):
        with pytest.raises(BandwiseError, match=r"'1\.038'.*--decimal"):
            read_content("x\n" + usual * 9000 + late, "x")


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize("name", ["a*.csv", "[a]1.csv", "it's $x?.csv", "a\\1*.csv", "x=9.gz"])
def test_names_are_not_patterns(name):
    column = "a'\"); (?P<$1\\"
    text = f"k\t{column}\nu\t1\nv\t2\n"
    assert read_content(text, column, name=name)[0][column].tolist() == [1, 2]


def test_missing_header_gives_numbered_columns():
    values, notes = read_content("1.5,7\n2.25,9\n")
    assert (values["column1"].tolist(), values["column2"].tolist()) == ([1.5, 2.25], [7, 9])
    assert "no header" in notes
    assert read_content("181\n190\n", "1")[0]["column1"].tolist() == [181, 190]
    assert read_content("1,5\n2,25\n", decimal=",")[0]["column1"].tolist() == [1.5, 2.25]
    assert read_content("1,5\n2,25\n", delimiter=",")[0]["column2"].tolist() == [5, 25]


def test_numeric_header_is_matched_or_raises_error():
    text = "land,2019,2020\na,1.5,7\nb,2.25,9\n"
    assert read_content(text, "2020")[0]["2020"].tolist() == [7, 9]
    assert list(read_content(text, header=True)[0]) == ["2019", "2020"]
    assert read_content("id,2019\n1,7\n2,9\n3,4\n")[0]["2019"].tolist() == [7, 9, 4]
    for numbered in (text, "0,1\n1.5,2.5\n3.5,4\n", ",0\n0,1.5\n1,2.5\n"):
        with pytest.raises(BandwiseError, match="--header or --no-header"):
            read_content(numbered)


def test_skipped_lines_are_in_notes():
    notes = read_content("Fish\nk,x\n,mm\na,1\n# pause\nb,2\nTotal,3\n", "x")[1]
    assert all(f"line {line} " in notes for line in (1, 3, 5, 7))


@pytest.mark.parametrize(
    ("cells", "flags"),
    [
        (["2024-01-31 18:30:05", "2024-02-01"], {}),
        (["2024-01-31T19:30:05+01:00", "2024-01-31T18:30-0530"], {}),
        (["2024/1/31 6:30:05 PM", "2024/2/1 12:00 am"], {}),
        (["31/01/2024 18:30:05", "01/02/2024"], {}),
        (["1/31/24 18:30:05", "2/1/24"], {}),
        (["31.01.2024 18:30:05.000", "1.2.2024"], {}),
        (["31-JAN-24 18:30:05", "1 February 2024"], {}),
        (["Jan 31, 2024 18:30:05", "Feb 1, 2024"], {}),
        (["24-01-31 18:30:05", "24-02-01"], {"date_order": "ymd"}),
    ],
)
def test_date_formats_give_same_instants(cells, flags):
    dates = read_content("\n".join(["x", *cells]), "x", **flags)[0]["x"]
    assert dates.tolist() == np.array(["2024-01-31T18:30:05", "2024-02-01"], "M8[us]").tolist()


def test_month_is_read_as_first_day():
    months = read_content("x,k\n2024-01,a\n2023/12,b\n", "x")[0]["x"]
    assert months.tolist() == np.array(["2024-01", "2023-12"], "M8[D]").tolist()


def test_times_above_numbers_are_names():
    assert list(read_content("k,2024-01,30 days\na,1.5,7\nb,2,9\n")[0]) == ["2024-01", "30 days"]


def test_header_determines_delimiter_after_duration():
    assert read_content("t,x\n1 days 01:50:17,4\n0 days 00:07:09,7\n", "x")[0]["x"].tolist() == [
        4,
        7,
    ]


def test_grade_in_last_row_is_data():
    values, notes = read_content("x,grade\n1,Good\n2,Poor\n5,Average\n", "x")
    assert values["x"].tolist() == [1, 2, 5]
    assert "--footer 1" in notes


def test_durations_may_include_days():
    text = "trip time\n1 days 01:50:17\n-1 days +23:00:00\n3 days\n0 days 00:00:01.500000\n"
    times = read_content(text + '"1 day, 0:00:02"\n', "trip time")[0]["trip time"]
    assert (times / np.timedelta64(1, "s")).tolist() == [93017, -3600, 259200, 1.5, 86402]


def test_times_of_day_are_durations():
    times = read_content("x\n18:30:05\n1:15 pm\n", "x")[0]["x"]
    assert (times / np.timedelta64(1, "s")).tolist() == [66605, 47700]


@pytest.mark.parametrize(
    ("usual", "late", "expected"),
    [
        ("7,a", "1.5,a", 1.5),
        ("7;a", "1,5;a", 1.5),
        ("7;a", "1.5;a", 1.5),
        ('"1,250",a', '"1,250.5",a', 1250.5),
        (",abc", "1.5,a", 1.5),
        (f"{2**60},a", "1.5,a", 1.5),
        ("01/02/2024,a", "13/02/2024,a", np.datetime64("2024-02-13")),
    ],
)
def test_late_cell_determines_format(usual, late, expected):
    header = "x;k" if ";" in usual else "x,k"
    padded = [usual + "aaaaaaa"] * 30_000
    values = read_content("\n".join([header, *padded, late, *padded[:60]]), "x")[0]["x"]
    assert len(values) == 30_061
    assert values[30_000] == expected


def test_irregular_line_in_large_file_loses_no_row():
    rows = b"1.5,some words\n" * 20_000
    for middle in (b"x,k\n", b"# note\n", b"  \n", b"\r\n"):
        assert read_content(b"x,k\n" + rows + middle + rows, "x")[0]["x"].tolist() == [1.5] * 40_000
    assert len(read_content(b"x,k\n" + rows + b"2,caf\xe9\n" + rows, "x")[0]["x"]) == 40_001
    with pytest.raises(BandwiseError, match="line 20,002: 'oops'"):
        read_content(b"x,k\n" + rows + b"oops,a\n" + rows, "x")


def test_large_integers_are_exact():
    values = read_content(f"x,k\n{2**60 + 1},a\n,b\n{2**60 + 2},c\n", "x")[0]["x"]
    assert values.tolist() == [2**60 + 1, None, 2**60 + 2]


def test_group_labels_are_normalized(monkeypatch):
    text = "g,x\n b ,1\n,2\ne\u0301,3\nb,4\n\xe9,5\n"
    for label, expected in (("b", [1, 4]), ("", [2]), ("\xe9", [3, 5])):
        assert read_content(text, "x", by="g", label=label)[0]["x"].tolist() == expected
    text = "g,x\nNA,1\n,2\nEU,4\n"
    assert read_content(text, "x", by="g", label="NA")[0]["x"].tolist() == [1]
    assert read_content(text, "x", by="g", na=("NA",))[0]["x"].tolist() == [1, 2]
    monkeypatch.setattr("bandwise._readers.partition.MAX_GROUP_COUNT", 10)
    with pytest.raises(BandwiseError, match="too many for --by"):
        read_content("g,x\n" + "".join(f"{k},1\n" for k in range(11)), "x", by="g")


def test_files_are_matched_by_column_name(tmp_path):
    for name, text in {
        "a": "x,y\n1,9\n",
        "b": "x,y\n",
        "c": "Y;X\n9;2,5\n",
        "d": "x,y\n,1\n",
    }.items():
        (tmp_path / f"{name}.csv").write_text(text)
    pattern = [str(tmp_path / "*.csv")]
    np.testing.assert_array_equal(read_columns(pattern, "x")[0]["x"], [1, 2.5, NAN])
    for text, expected_message in (
        ("y\n1\n", "no column 'x'"),
        ("x\n2024-01-31\n", "dates in"),
        ("", "empty"),
    ):
        (tmp_path / "e.csv").write_text(text)
        with pytest.raises(BandwiseError, match=expected_message) as error:
            read_columns(pattern, "x")
        assert "e.csv" in str(error.value)


NUMBERED = "id,x\n" + "".join(f"{k},{x}\n" for k, x in enumerate(X * 3))
NAMED = "who,x\n" + "".join(f"p{k},{x}\n" for k, x in enumerate(X * 3))


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize(
    ("table", "footer"),
    [
        (NUMBERED, "Mean,7.4\nSD,13\n,88.9"),
        (NUMBERED.replace(",", ", "), "Mean, 7.4\nSD, 13\n, 88.9"),
        ("x,id\n" + "".join(f"{x},{k}\n" for k, x in enumerate(X * 3)), "7.4,Mean\n13,SD\n88.9,"),
        (NUMBERED, "N,12\nMin,-4.125\nMax,30"),
        (NAMED, "Average,7.4\n,3\nStd. Dev.,13\nSE,4\nMin,-4\nMax,30\nN,12\nSource: us"),
        (NAMED, "count,12\nmean,7\nstd,13\nmin,-4\n25%,0\n50%,2\n75%,9\nmax,30"),
        (NAMED, "\nMin,-4.125\nMax,30"),
        (NAMED, "Summary:\nMedian:,2\nVariance,170"),
        ("x\n" + "".join(f"{x}\n" for x in X * 3), "Mean\n7.4\nSD\n13"),
    ],
)
def test_summary_block_is_skipped_with_notes(table, footer):
    values, notes = read_content(table + footer, "x")
    assert values["x"].tolist() == X * 3
    assert notes.count("below the table") == len(footer.strip().splitlines())


@pytest.mark.usefixtures("block_size")
@pytest.mark.parametrize(
    ("footer", "extra_values", "expected_note"),
    [
        ("Max,30", [30], "--footer 1"),
        ("SD,8\nSE,9", [8, 9], "--footer 2"),
        ("Max,8\n,9\nSource: us", [8, 9], "--footer 3"),
        ("Mean,8\nGini,9", [8, 9], "--footer N"),
        ("Max,8\n\nTotal,97", [8], "--footer 2"),
        ("Max,8\nAnn,9", [8, 9], ""),
        ("SD,8\nTX,7\nSD,9", [8, 7, 9], ""),
        (",8", [8], ""),
    ],
)
def test_ambiguous_summary_rows_are_data(footer, extra_values, expected_note):
    values, notes = read_content(NAMED + footer, "x")
    assert values["x"].tolist() == X * 3 + extra_values
    assert expected_note in notes if expected_note else not notes


@pytest.mark.usefixtures("block_size")
def test_ambiguous_footer_start_raises_error():
    text = NAMED + "Max,30\nMean,7.4\n"
    with pytest.raises(BandwiseError, match=r"'Max, 30'.*--footer 2.*--footer 1"):
        read_content(text, "x")
    assert read_content(text, "x", footer=1)[0]["x"].tolist() == [*X * 3, 30]
