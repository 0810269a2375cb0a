"""A replay's recent alerts, and the label guard's episodes, in the summary, the terminal and the report."""

from collections import Counter

import pytest

from driftwake.replay import alerts
from tests.replay.pages import Page
from tests.replay.tables import as_csv, payments

FLAGS = "--id", "id", "--time", "time", "--exclude", "risk"
FRAUD = *FLAGS, "--positive-class", "fraud", "--threshold", 0.3


@pytest.mark.parametrize(
    "flags", [["--partitions", 2], ["--partitions", 2, "--topology", "shared", "--join-sample", 0.6]], ids=str
)
def test_recent_alerts_are_the_last_ones_and_the_last_with_a_label(replay, flags):
    result = replay(as_csv(payments(1500)), *FRAUD, "--label-delay", "1h", "--outcomes", *flags, learner="blend")
    raised = [one for one in result.records("predictions") if one["label"] == "fraud"]
    labels, found = {one["id"]: one["label"] for one in result.records("outcomes")}, result.summary["alerts"]
    wanted = [one for one in raised[:-2] if labels.get(one["id"])][-4:] + raised[-2:]
    assert found["count"] == len(raised) and not all(labels.get(one["id"]) for one in raised[-12:])
    assert [(one["id"], one["score"], one["threshold"], one["reasons"], one["label"]) for one in found["recent"]] == [
        (one["id"], one["probabilities"]["fraud"], 0.3, one["reasons"], labels.get(one["id"])) for one in wanted[::-1]
    ]
    among = Counter(reason["name"] for one in raised for reason in one["reasons"])
    first = Counter(one["reasons"][0]["name"] for one in raised if one["reasons"])
    assert {one["name"]: (one["alerts"], one["first"]) for one in found["reasons"]} == {
        name: (count, first[name]) for name, count in among.items()
    }
    words = Page(result.report).words
    for alert in found["recent"]:
        assert alert["id"] in words and "{name} {contribution:+.2f}".format(**alert["reasons"][0]) in words
    assert f"amount ({among['amount'] / len(raised):.0%})" in result.stdout


def test_only_so_many_alerts_wait_for_a_label(replay, monkeypatch):
    table, flags = as_csv(payments(1000)), (*FRAUD, "--default-label", "ok", "--label-timeout", "1d")
    shown = replay(table, *flags).summary["alerts"]["recent"]
    assert [one["label"] is None for one in shown] == [True] * 2 + [False] * 4
    monkeypatch.setattr(alerts, "MOST_WAITING", 3)
    monkeypatch.setattr("driftwake.replay.driver._MOST_RECORDS", 50)
    assert {one["label"] for one in replay(table, *flags).summary["alerts"]["recent"]} == {None}


def test_a_flood_and_a_silence_of_labels_are_named_at_the_top_and_drawn(replay):
    rows = payments(4000)
    for row in rows[2000:2400]:
        row["label"] = ""
    for row in rows[3200:3500]:
        row["label"] = "fraud"
    result = replay(as_csv(rows), *FRAUD, "--label-delay", "10m", "--no-confirmed-flags")
    page, summary = Page(result.report), result.summary
    for cause in "label_flood", "label_silence":
        episode = next(one for one in summary["episodes"] if one["event"]["cause"] == cause)
        assert page.of_class(f"headline {cause}") and page.of_class(f"box {cause}")
        assert page.words.index(episode["started_summary"]) < page.words.index("Choose a threshold")
        assert f": {episode['started_summary']} [{cause}, until" in result.stdout
    assert "Drift at" not in result.stdout and "0drift episodes" in page.words


def test_users_text_in_alerts_and_thresholds_stays_text(replay, tmp_path):
    name, fraud = '"><script>a()</script>' + "w" * 500, "<img src='x'>[/b]\x1b[2J"
    rows = [
        {"id": f'<iframe a="{n}">', name: row["amount"], "<link>": row["risk"] if n % 3 else ""}
        | {"label": fraud if row["label"] == "fraud" else "<base>"}
        for n, row in enumerate(payments(800))
    ]
    (path := tmp_path / "<script>'\".csv").write_text(as_csv(rows), "utf-8")
    result = replay(path, "--id", "id", "--positive-class", fraud, "--alert-rate", 0.1, "--score-field", "<link>")
    page, recent = Page(result.report), result.summary["alerts"]["recent"]
    assert recent[0]["reasons"][0]["name"] == name
    assert all(text in page.text for text in (name[:30], fraud[:13], recent[0]["id"], "<link>", path.name))
    assert not {"script", "img", "iframe", "link", "base"} & {tag for tag, _ in page.tags}
    assert name not in page.text and "\x1b" not in result.stdout + result.report
