"""report.html."""

from collections import Counter

import pytest
from msgspec import convert, structs
from sklearn.metrics import accuracy_score, average_precision_score

from driftwake.formats.config import FormatConfig
from driftwake.pipeline.expected_accuracy import BLIND_SPOT
from driftwake.records import ALL_CAUSES, CAUSES, DriftEvent, RegionFeature
from driftwake.replay.episodes import MAX_EPISODES, Episode
from driftwake.replay.evaluation import ClassScores
from driftwake.replay.history import MAX_WINDOWS
from driftwake.replay.report import render_report
from driftwake.replay.sources import Source
from driftwake.replay.summary import Confusion, Summary
from tests.pipeline.payments import scored_payments
from tests.replay.pages import Page
from tests.replay.tables import as_csv, two_classes


def test_each_cause_is_shown_with_its_episode_and_the_users_model_beside_ours(replay):
    rows = [one.features | {"risk": one.score, "label": truth} for one, truth, _ in scored_payments()]
    result = replay(as_csv(rows), "--score-field", "risk", "--positive-class", "fraud", "--label-delay", 100)
    page, summary = Page(result.report), result.summary
    episodes = [next(one for one in summary["episodes"] if one["event"]["cause"] == cause) for cause in CAUSES]
    assert len(page.of_class("band")) == len(summary["episodes"])
    for episode in episodes:
        assert episode["event"]["summary"] in page.text and episode["event"]["summary"] in result.stdout
    changed, _, broken = (episode["event"] for episode in episodes)
    assert (
        f"Rate of fraud in the segment: {changed['rate_before']:.2%} before, {changed['rate_since']:.2%} since"
        in page.words
    )
    assert f"Share of records: 0.00% before, {broken['rate_since']:.2%} since" in page.words

    points = page.points("diwe")[10:]
    lowest_x, _ = max(points, key=lambda point: point[1])
    assert abs(float(page.of_class("band")[0]["x"]) - lowest_x) < (points[-1][0] - points[0][0]) / 10
    for level, count in summary["flags"].items():
        assert sum(window["flags"][level] for window in summary["windows"]) == count > 0
    flags = Counter(flag["cause"] for flag in result.records("flags"))
    assert [own["flags"] for own in summary["causes"].values()] == [flags[cause] for cause in ALL_CAUSES]

    truth, scores = [row["label"] == "fraud" for row in rows], [row["risk"] for row in rows]
    user = summary["comparison"]["user"]
    assert user["accuracy"] == pytest.approx(accuracy_score(truth, [score >= 0.5 for score in scores]))
    assert user["average_precision"] == pytest.approx(average_precision_score(truth, scores), abs=0.005)
    assert summary["expected_accuracy"] == pytest.approx(summary["accuracy"], abs=0.02)
    for text in page.text, result.stdout:
        assert (
            f"{user['accuracy']:.2%}" in text and f"{summary['expected_accuracy']:.2%}" in text and BLIND_SPOT in text
        )
    assert page.points("user") and page.points("expected")


def test_a_last_window_of_one_example_draws_no_spike(replay):
    rows = two_classes(300)
    result = replay(as_csv([*rows, {"x": 0, "noise": 0.5, "label": "high"}]))
    assert result.summary["windows"][-1]["scores"]["accuracy"] == 0
    heights = [y for _, y in Page(result.report).points("diwe")]
    assert max(heights) - min(heights) < 100


def test_users_text_stays_text_in_the_page_and_the_terminal_and_nothing_is_fetched(replay):
    names, column = ("<script>a()</script>", "[/b]\x1b[2J"), '"><img src=x>'
    rows = [row | {"<link>": row["noise"]} for row in two_classes(3000, drift_at=2000, names=names, column=column)]
    result = replay(as_csv(rows) + "<iframe>,1,a,0.5\n", "--positive-class", names[1], "--score-field", "<link>")
    page = Page(result.report)
    assert result.summary["episodes"]
    assert all(text in page.text for text in (names[0], column, "<iframe>", "<link>"))
    assert not {"script", "img", "iframe", "link"} & {tag for tag, _ in page.tags}
    assert all(one.get("href", "#").startswith("#") and "src" not in one for _, one in page.tags)
    assert "url(" not in result.report and "@import" not in result.report
    assert r"recall of [/b]\x1b[2J" in result.stdout and "\x1b" not in result.stdout


def test_the_largest_report_is_under_5_mb(replay, tmp_path):
    small = convert(replay(as_csv(two_classes(200))).summary, Summary)
    names = [f"{number}" + '"' * 1000 for number in range(1000)]
    features = [RegionFeature(names[0], names[0], 0.5, category=names[0])] * 6
    event = DriftEvent(
        "ended", 0, 1, names[0] * 6, 0, 0, 1, {}, names[:5], 0.5, 0.5, features, "", 0, None, names[0], 0.1, 0.9
    )
    window = structs.replace(
        small.windows[0], flags={"below_alpha": 9, "confirmed": 9}, confirmed=dict.fromkeys(CAUSES[:2], 4)
    )
    largest = structs.replace(
        small,
        classes=dict.fromkeys(names, ClassScores(10**9, 0.5, 0.5, 0.5, 0.5)),
        confusion=[Confusion(label, said, 10**6) for label in names[:100] for said in names[:100]],
        episodes=[Episode(0, 1, 0, event, 0, 1, event.summary)] * MAX_EPISODES,
        windows=[window] * MAX_WINDOWS,
        prediction_windows=small.prediction_windows[:1] * MAX_WINDOWS,
        labelled=1,
        warnings=names,
    )
    columns = dict.fromkeys(names, "number")
    source = Source(tmp_path, 1, list, 0, 0, FormatConfig(), True, [], "label", columns)
    summaries = [structs.replace(largest, learner=name) for name in ("blend", "diwe", "diwe-paper", "dela")]
    assert len(render_report(source, summaries).encode()) < 5_000_000
