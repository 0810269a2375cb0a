"""`driftwake check` on settings that name a field which no record has."""

import pytest

from driftwake.formats.decoding import Decoder
from driftwake.records import Side
from driftwake.runtime.settings import WorkerSettings
from driftwake.settings import Settings
from driftwake.tools.check.decoding import check_decoding
from driftwake.tools.check.features import check_features, describe_features
from driftwake.tools.check.passthrough import check_passthrough
from driftwake.tools.check.scores import check_scores
from driftwake.tools.init.topic_sample import decode
from tests.tools.checking import features, labels
from tests.tools.init_topics import topic

NAMING = [
    *("feature_id_field", "label_id_field", "label_field", "feature_time_field", "label_time_field", "features_field"),
    *("include", "exclude", "categorical", "decimals", "passthrough", "score_field", "text", "not_text"),
]


def fields(n):
    return {"amount": n * 7 % 10, "rare": "yes" if n == 5 else None, "card": {"country": "NO", "bank": None}}


def problems(**given):
    settings = Settings.given({"format": "json", "positive_class": "1", **given}).compose(WorkerSettings)
    decoder, learner = Decoder(settings.formats, warn=lambda _: None), settings.task.learner
    records = features(60, fields, headers={"trace": "t"}), labels(range(60))
    sample = decode(list(map(topic, Side, "fl", records)), decoder)
    findings = [
        *check_decoding(sample, ("f", "l")),
        *check_features(sample, describe_features(sample, learner), decoder.selection, learner),
        *check_passthrough(sample, settings.formats),
        *check_scores(sample, decoder.scores, settings.task),
    ]
    return " ".join(finding.message for finding in findings if finding.level != "ok")


@pytest.mark.parametrize("setting", NAMING)
def test_no_setting_passes_with_a_field_that_no_record_has(setting):
    assert "'amuont'" in problems(**{setting: "amuont:2" if setting == "decimals" else "amuont"})


@pytest.mark.parametrize("source", ["card.contry", "card.*", "@header.tarce", "@key.id", "features.amuont"])
def test_every_kind_of_source_in_passthrough_is_checked(source):
    assert problems(passthrough=["amount", source]).startswith(f"passthrough names {source!r}")


def test_a_misspelt_passthrough_gets_the_nearest_name():
    assert problems(passthrough="amuont").endswith("Did you mean 'amount'?")


def test_a_passthrough_with_a_value_in_any_record_passes():
    assert problems(passthrough="amount,features.amount,rare,card,id,@key,@header.trace") == ""


def test_an_alternative_that_works_does_not_hide_one_that_is_misspelt(check):
    scored = features(60, lambda n: {"x": n % 3, "p" if n % 9 else "q": 0.5})
    flags = "--label-field", '["label", "lable"]', "--score-field", '["p", "q"]', "--positive-class", 1
    assert check(scored, labels(range(60)), *flags)["unmatched"].startswith("warning: label_field names 'lable'")
