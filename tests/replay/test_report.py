"""report.html."""

from html.parser import HTMLParser

from msgspec import convert, structs

from driftwake.formats.config import FormatConfig
from driftwake.records import DriftEvent, RegionFeature
from driftwake.replay.evaluation import ClassScores
from driftwake.replay.history import MAX_EPISODES, MAX_WINDOWS, Episode
from driftwake.replay.report import render_report
from driftwake.replay.sources import Source
from driftwake.replay.summary import Confusion, Summary
from tests.replay.tables import as_csv, two_classes


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    def of_class(self, name):
        return [attributes for _, attributes in self.tags if attributes.get("class") == name]


def test_an_episode_is_shaded_where_accuracy_fell_and_says_what_moved(replay):
    result = replay(as_csv(two_classes(4000, drift_at=2500, column="amount")))
    page, [episode] = Page(result.report), result.summary["episodes"]
    assert 2500 <= episode["start"] < 3000
    assert "amount" in episode["event"]["summary"] and episode["event"]["summary"] in page.text
    [band], [line] = page.of_class("band"), [one for one in page.of_class("diwe") if "points" in one]
    points = [tuple(map(float, point.split(","))) for point in line["points"].split()]
    lowest_x, _ = max(points, key=lambda point: point[1])
    assert abs(float(band["x"]) - lowest_x) < (points[-1][0] - points[0][0]) / 10
    for level, count in result.summary["flags"].items():
        assert sum(window["flags"][level] for window in result.summary["windows"]) == count > 0


def test_users_text_stays_text_in_the_page_and_the_terminal_and_nothing_is_fetched(replay):
    names, column = ("<script>a()</script>", "[/b]\x1b[2J"), '"><img src=x>'
    table = as_csv(two_classes(3000, drift_at=2000, names=names, column=column)) + "<iframe>,1,a\n"
    result = replay(table, "--positive-class", names[1])
    page = Page(result.report)
    assert result.summary["episodes"]
    assert all(text in page.text for text in (names[0], column, "<iframe>"))
    assert not {"script", "img", "iframe", "link"} & {tag for tag, _ in page.tags}
    assert all(one.get("href", "#").startswith("#") and "src" not in one for _, one in page.tags)
    assert "url(" not in result.report and "@import" not in result.report
    assert r"recall of [/b]\x1b[2J" in result.stdout and "\x1b" not in result.stdout


def test_the_largest_report_is_under_5_mb(replay, tmp_path):
    small = convert(replay(as_csv(two_classes(200))).summary, Summary)
    names = [f"{number}" + '"' * 1000 for number in range(1000)]
    features = [RegionFeature(names[0], names[0], 0.5, category=names[0])] * 6
    event = DriftEvent("ended", 0, 1, names[0] * 6, 0, 0, 1, {}, names[:5], 0.5, 0.5, features, "", 0)
    window = structs.replace(small.windows[0], flags={"below_alpha": 9, "confirmed": 9})
    largest = structs.replace(
        small,
        classes=dict.fromkeys(names, ClassScores(10**9, 0.5, 0.5, 0.5, 0.5)),
        confusion=[Confusion(label, said, 10**6) for label in names[:100] for said in names[:100]],
        episodes=[Episode(0, 1, 0, event)] * MAX_EPISODES,
        windows=[window] * MAX_WINDOWS,
        warnings=names,
    )
    columns = dict.fromkeys(names, "number")
    source = Source(tmp_path, 1, list, 0, 0, FormatConfig(), True, [], "label", columns)
    summaries = [structs.replace(largest, learner=name) for name in ("blend", "diwe", "diwe-paper", "dela")]
    assert len(render_report(source, summaries).encode()) < 5_000_000
