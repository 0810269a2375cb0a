"""The examples in the manual run as they are printed."""

import re
from pathlib import Path

import pytest

from driftwake.testing import Driver

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    found = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    assert found
    return found


def test_the_drivers_example_runs():
    for code in blocks("testing.md", "python"):
        exec(code, {})


@pytest.mark.parametrize("settings", blocks("labels.md", "toml"), ids=["fraud", "clicks", "review"])
def test_each_case_of_labels_holds_examples_to_their_timeout(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (config := tmp_path / "settings.toml").write_text(settings)
    driver = Driver(config=config, learner="diwe")
    for id in range(100):
        driver.send_feature(id, {"x": id})
        driver.send_label(id, "yes")
    assert driver.status().model_version == 0
    driver.advance_time("61d")
    assert driver.status().model_version > 0


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_between_pages_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles], anchor
