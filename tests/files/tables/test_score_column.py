"""`score_field` in tables, and in a warm start."""

import duckdb
import pytest

from driftwake.errors import UsageError
from driftwake.records import Feature
from driftwake.testing import Driver


def scored(found):
    return [(feature.features, feature.score) for feature in found.only(Feature)]


@pytest.mark.parametrize(
    ("content", "name", "settings"),
    [
        ("x,p,label\n1,0.25,a\n", "t.csv", {}),
        ("x,P,label\n1,2.5e-1,a\n", "t.csv", {}),
        ("x;p;label\n1;0,25;a\n", "t.csv", {}),
        ("x,p,label\n1,0.25,a\n", "t.csv", {"exclude": "p"}),
        ("x,p,label\n1,0.25,a\n", "t.csv", {"include": "x,p", "categorical": "p"}),
        ("x,p,label\n1,0.25,a\n", "t.csv", {"score_field": "features.p"}),
        ("x,p' --,label\n1,0.25,a\n", "t.csv", {"score_field": "p' --"}),
        ("id,x,p\n7,1,0.25\n", "t.csv", {"labels": "id,label\n7,a\n"}),
        ('{"x": 1, "model": {"p": 0.25}, "label": "a"}\n', "t.jsonl", {"score_field": "model.p"}),
    ],
)
def test_the_column_gives_the_score_and_is_no_feature(read, content, name, settings):
    found = read(content, name, **{"score_field": "p"} | settings)
    assert (scored(found), found.table.notes) == ([({"x": 1}, 0.25)], [])


def test_a_nested_parquet_column_gives_the_score(read, tmp_path):
    duckdb.sql("SELECT 1 AS x, {'p': 0.25::FLOAT} AS model, 'a' AS label").write_parquet(str(tmp_path / "source"))
    found = read((tmp_path / "source").read_bytes(), "t.parquet", score_field="model.p")
    assert scored(found) == [({"x": 1}, 0.25)]


def test_bad_and_empty_cells_are_missing_with_warnings_and_reject_no_row(read):
    cells = ["0", "85", "", "NA", "high", "-0.1", "1"]
    found = read("x,p,label\n" + "".join(f"1,{cell},a\n" for cell in cells), score_field="p")
    assert [score for _, score in scored(found)] == [0.0, None, None, None, None, None, 1.0]
    invalid, missing = found.table.notes
    assert "3 of the 5 scores in column 'p'" in invalid and "'85' in row 1" in invalid
    assert "2 of the 7 rows have no score in column 'p'" in missing


def test_a_score_stays_with_its_row_when_rows_are_sorted_and_rejected(read):
    text = "id,at,x,p,label\na,3,3,0.3,u\n,2,2,0.2,u\nc,1,1,0.1,u\n"
    found = read(text, id="id", time="at", time_format="ms", score_field="p", passthrough="p")
    assert scored(found) == [({"x": 1}, 0.1), ({"x": 3}, 0.3)]
    assert [feature.passthrough for feature in found.only(Feature)] == [{"p": 0.1}, {"p": 0.3}]


def test_an_absent_column_is_refused_with_the_nearest(read):
    with pytest.raises(UsageError, match=r"no column 'scores' for --score-field. Did you mean 'score'\?"):
        read("x,score,label\n1,0.5,a\n", score_field="scores")


def test_a_last_column_of_scores_is_not_taken_for_the_label(read):
    with pytest.raises(UsageError, match="'p' cannot be the label and the score too"):
        read("x,fraud,p\n1,a,0.5\n", score_field="p")


def test_a_warm_start_learns_the_same_with_the_column_as_without(tmp_path):
    def probabilities(header, row, **settings):
        (path := tmp_path / "start.csv").write_text(header + "".join(map(row, range(40))))
        driver = Driver(learner="diwe", warm_start=path, positive_class="1", **settings)
        driver.send_feature("a", {"x": 3, "p": 1})
        return driver.predictions[0].probabilities

    with_column = "x,p,label\n", lambda n: f"{n % 7},{n % 2},{n % 2}\n"
    without = "x,label\n", lambda n: f"{n % 7},{n % 2}\n"
    assert probabilities(*with_column, score_field="p") == probabilities(*without, score_field="p")
    assert probabilities(*with_column, score_field="p") != probabilities(*with_column)
