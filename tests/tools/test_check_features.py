"""What `driftwake check` says of strings, for each learner."""

import pytest

from driftwake.formats.config import FormatConfig
from driftwake.formats.selection import Selection
from driftwake.learning.config import LearnerConfig
from driftwake.records import Feature
from driftwake.runtime.sample import Sample
from driftwake.tools.check.features import check_features, describe_features


def fields(n):
    return {
        "amount": n * 7 % 10,
        "country": ["Norway", "Sweden", "United Kingdom"][n % 3],
        "customer": f"c{n * 7 % 100}",
        "token": f"t{n}",
        "ticket.body": f"my order {n} is late",
        "title": f"注文が届きません{n}",
    }


def checked(fields=fields, count=600, **settings):
    """The summaries by name, and the findings."""
    sample = Sample(
        [1, 1],
        features=[(0, Feature(id=str(n), features=fields(n), timestamp=n, offset=n, key=None)) for n in range(count)],
    )
    config = LearnerConfig(**settings)
    summaries = describe_features(sample, config)
    findings = list(check_features(sample, summaries, Selection(FormatConfig()), config))
    return {one.name: one for one in summaries}, findings


def test_the_blend_gives_columns_to_categories_and_none_to_ids_and_text():
    summaries, _ = checked()
    assert {name: (one.learned_as, one.columns) for name, one in summaries.items()} == {
        "amount": ("number", 1),
        "country": ("category", 3),
        "customer": ("id", 0),
        "token": ("id", 0),
        "ticket.body": ("text", 0),
        "title": ("text", 0),
    }


def test_the_released_kind_of_every_string_stays_category():
    assert [one.kind for one in checked()[0].values()] == ["number", *["category"] * 5]


def test_the_blend_warns_of_unique_ids_but_not_of_free_text_or_ids_that_repeat():
    [finding] = checked()[1]
    assert finding.subject == "unique_text" and ": token." in finding.message


@pytest.mark.parametrize("learner", ["diwe", "dela"])
def test_other_learners_take_all_strings_as_categories(learner):
    summaries, [finding] = checked(learner=learner, text=["title"])
    assert {one.learned_as for one in summaries.values()} == {"number", "category"}
    assert summaries["customer"].columns == 48
    assert finding.subject == "unique_text" and ": token, ticket.body, title." in finding.message


def test_text_and_not_text_overrule_what_the_values_look_like():
    summaries, [finding] = checked(text=["token"], not_text=["ticket.body"])
    assert (summaries["token"].learned_as, summaries["ticket.body"].learned_as) == ("text", "id")
    assert ": ticket.body." in finding.message


def test_a_few_sentences_are_text_too():
    assert checked(count=10)[0]["ticket.body"].learned_as == "text"


def test_digits_that_are_named_in_text_are_not_warned_of():
    def codes(n):
        return {"code": str(n % 7)}

    assert [one.subject for one in checked(codes)[1]] == ["numbers_as_text"]
    assert checked(codes, text=["code"])[1] == []


@pytest.mark.parametrize("setting", ["text", "not_text"])
@pytest.mark.parametrize("name", ["titel", "ticket", "ticket.*"])
def test_a_name_that_is_not_exactly_a_features_is_warned_of(setting, name):
    [message] = [one.message for one in checked(**{setting: [name]})[1] if one.subject == "unmatched"]
    assert message.startswith(f"{setting} names {name!r}")


def test_numbers_that_are_named_in_text_stay_numbers_and_are_warned_of():
    summaries, findings = checked(text=["amount"])
    assert summaries["amount"].learned_as == "number"
    assert any(one.subject == "numbers_in_text" and ": amount." in one.message for one in findings)
