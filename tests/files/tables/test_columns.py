"""The roles of a table's columns, and the inference of their types."""

import pytest

from driftwake.errors import UsageError
from driftwake.records import Feature, Rejection


def table(delimiter=",", **columns):
    rows = zip(*([name, *cells] for name, cells in columns.items()), strict=True)
    return "".join(
        delimiter.join(f'"{cell}"' for cell in row) + f"{delimiter}{'a' if number else 'label'}\n"
        for number, row in enumerate(rows)
    )


def test_numbers_are_read_however_they_are_written(read):
    written = {
        "plain": (["1e3", "+2", "-.5"], [1000, 2, -0.5]),
        "missing": (["N/A", "#DIV/0!", "3"], [None, None, 3]),
        "infinite": (["inf", "NaN", "3"], [None, None, 3]),
        "thousands": (["1,234.5", "12,345,678", "9"], [1234.5, 12_345_678, 9]),
        "spaced": (["1 234", "1'000", "12\u00a0000"], [1234, 1000, 12_000]),
        "accounts": (["(12.5)", "3.5-", "−4"], [-12.5, -3.5, -4]),
        "money": (["$1,200.50", "-$3", "$4"], [1200.5, -3, 4]),
        "percent": (["12%", "0.5%", "100 %"], [12, 0.5, 100]),
        "weight": (["12 kg", "3kg", ""], [12, 3, None]),
    }
    found = read(table(**{name: cells for name, (cells, _) in written.items()}))
    assert {name: found.column(name) for name in written} == {name: want for name, (_, want) in written.items()}


def test_an_ambiguous_column_takes_the_decimal_mark_of_the_others(read):
    found = read(table(";", clear=["1,5", "1.234,5", "1,5E-03"], ambiguous=["1.234", "2,345", "7"]))
    assert (found.column("clear"), found.column("ambiguous")) == ([1.5, 1234.5, 0.0015], [1234, 2.345, 7])


def test_an_ambiguous_decimal_mark_is_refused_until_it_is_given(read):
    content = table(x=["1,234", "5"])
    with pytest.raises(UsageError, match=r"'1,234' in column 'x', row 0.*--decimal"):
        read(content)
    assert read(content, decimal=",").column("x") == [1.234, 5]
    assert read(content, decimal=".").column("x") == [1234, 5]


def test_one_late_word_in_a_column_of_numbers_rejects_only_its_row(read):
    found = read(table(x=[*map(str, range(5000)), "oops", "1"]))
    assert found.column("x") == [*range(5000), 1]
    [rejection] = found.only(Rejection)
    assert (rejection.reason, rejection.offset) == ("not_a_number", 5000)
    assert "oops" in rejection.detail


def test_many_words_among_numbers_are_refused_unless_the_column_is_categorical(read):
    content = table(x=["1", "2", "3", "4", "5", "few", "few", "many"])
    with pytest.raises(UsageError, match=r"'x' is mostly numbers.*'few' in row 5.*--categorical"):
        read(content)
    assert read(content, categorical="x").column("x")[4:6] == ["5", "few"]


def test_mixed_units_are_categories_with_a_warning(read):
    found = read(table(seat=["12A", "12B", "3C", "4A", "7D", "9F"]))
    assert found.table.kinds == {"seat": "category"}
    assert "mixes units" in found.table.notes[0]


def test_cells_that_begin_with_a_letter_are_codes_booleans_dates_or_missing(read):
    found = read(table(code=["N14", "N6AA"], flag=["true", "False"], day=["Jan 5, 2024", "May 6, 2024"], x=["NA", "2"]))
    assert found.table.kinds == {"code": "category", "flag": "boolean", "x": "number"}
    assert found.column("x") == [None, 2]


def test_dates_are_no_feature_with_a_warning(read):
    found = read(table(day=["2024-01-02", "2024-01-03"], x=["1", "2"]))
    assert found.table.kinds == {"x": "number"}
    assert "--time" in found.table.notes[0]


@pytest.mark.parametrize(
    ("header", "settings", "label", "features"),
    [
        ("a,Label,b", {}, "2", ["a", "b"]),
        ("a,b,c", {}, "3", ["a", "b"]),
        ("a,b,c", {"label": "A"}, "1", ["b", "c"]),
        ("a,b,c", {"exclude": "b"}, "3", ["a"]),
        ("a,b,c", {"include": "*,c"}, "3", ["a", "b"]),
        ("a,b,c", {"key": "a"}, "3", ["a", "b"]),
        ("a,b,c", {"id": "a"}, "3", ["b"]),
    ],
)
def test_the_label_is_found_and_is_never_a_feature(read, header, settings, label, features):
    found = read(f"{header}\n1,2,3\n", **settings)
    assert (found.labels, list(found.table.kinds)) == ([label], features)


def test_a_passed_through_column_is_kept_apart_from_the_features(read):
    [feature] = read("x,ref,label\n1,R-1,a\n", exclude="ref", passthrough="ref").only(Feature)
    assert (feature.features, feature.passthrough) == ({"x": 1}, {"ref": "R-1"})


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"label": "lable"}, "no column 'lable' for --label. Did you mean 'label'?"),
        ({"id": "zzz"}, "Its columns are 'x', 'y', 'label'"),
        ({"id": "label"}, "cannot be the label and the id"),
        ({"exclude": "x,y"}, "no column left"),
        ({"label_time": "x"}, "--label-time needs --time"),
        ({"time": "x"}, "no evident unit of time"),
    ],
)
def test_a_wrong_column_is_refused_with_the_cause(read, settings, cause):
    with pytest.raises(UsageError) as caught:
        read("x,y,label\n1,2,a\n", **settings)
    assert cause in str(caught.value)


def test_ambiguous_dates_are_refused_until_the_format_is_given(read):
    content = table(when=["01/02/2024", "03/02/2024"], x=["1", "2"])
    with pytest.raises(UsageError, match="day or the month first"):
        read(content, time="when")
    assert read(content, time="when", time_format="%d/%m/%Y").only(Feature)[0].timestamp == 1_706_745_600_000


def test_a_late_thirteenth_settles_day_and_month(read):
    found = read(table(when=["01/02/2024"] * 500 + ["13/02/2024"], x=["1"] * 501), time="when")
    assert found.only(Feature)[0].timestamp == 1_706_745_600_000


def test_a_number_that_only_rises_is_warned_of_and_one_that_starts_with_an_outlier_is_not(read):
    plain = [row * 7 % 50 for row in range(200)]
    found = read(table(order=range(200), amount=[99_999_999_999, *plain[1:]], age=plain, constant=[1] * 200))
    [rising] = found.table.notes
    assert rising.startswith("column 'order' only rises")


def test_with_label_value_each_row_of_a_labels_file_is_that_label(read):
    found = read("id,amount\na,5\nb,900\n", labels="id,amount\nb,900\n", label_value="it's fraud")
    assert (found.labels, found.column("amount"), found.table.notes) == (["it's fraud"], [5, 900], [])
    assert read("id,amount\na,5\n", labels="id\na\n", label_value="fraud").labels == ["fraud"]
    assert "label_value is for a file of --labels" in read(table(x=[1]), label_value="fraud").table.notes[0]


def test_a_duration_with_no_time_column_is_explained(read):
    assert "--label-delay is 7,200,000 rows" in read(table(x=[1, 2]), label_delay="2h").table.notes[0]


def test_a_column_named_in_text_is_read_as_strings_whatever_it_looks_like(read):
    cells = {"code": ["007", "1.50", ""], "day": ["2024-01-31"] * 3, "x": ["1", "2", "3"]}
    found = read(table(**cells), text="code,day", not_text="x")
    assert [found.column(name) for name in cells] == [["007", "1.50", None], cells["day"], [1, 2, 3]]
    assert found.table.notes == []


@pytest.mark.parametrize("setting", ["text", "not_text"])
@pytest.mark.parametrize("name", ["bdoy", "b*", "label", "left_out"])
def test_a_name_in_text_or_not_text_that_is_no_feature_is_warned_of(read, setting, name):
    found = read(table(body=["a b"], left_out=["c d"]), exclude="left_out", **{setting: name})
    assert found.table.notes == [f"{setting} names {name!r}, which matches no feature column"]
