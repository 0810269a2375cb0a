"""Free text: what is taken for it, its tokens, and learning from it in any script."""

import numpy as np
import pytest

from driftwake.learning.categories import find_strings
from driftwake.learning.config import LearnerConfig
from driftwake.learning.derived import MAX_TOKENS
from driftwake.learning.feature_table import FeatureTable
from driftwake.learning.model import Model
from driftwake.learning.text import LONGEST_TEXT, Tokenizer
from tests.learning.helpers import accuracy, prequential_call, run_calls

ALPHABETS = {
    "latin": ("abcdefghijklmnopqrstuvwxyzéß", " "),
    "cyrillic": ("абвгдежзиклмнопрстуфхцчшэюя", " "),
    "arabic": ("ابتثجحخدذرزسشصضطظعغفقكلمنهوي", " "),
    "devanagari": ("कखगघचछजझटठडतथदधनपफबािीुूेो", " "),
    "chinese": ("的一是不了人我在有他这为之大来以个中上们到说国和地也子时道出", ""),
    "thai": ("กขคงจฉชซญดตถทนบปผพฟมยรลวสหอ", ""),
}


def tokens(value, name="note", **settings):
    found = Tokenizer(**settings).tokenize(find_strings(FeatureTable.of([{name: value}])))
    return set(found.hashes[: found.starts[-1]].tolist())


def messages(script="latin", rows=1200, classes=6):
    """Texts that never repeat: five common words, and among them one of the class's own three."""
    (letters, space), random = ALPHABETS[script], np.random.default_rng(0)
    words = ["".join(random.choice(list(letters), 4)) for _ in range(3 * classes + 100)]
    examples = []
    for label in random.integers(classes, size=rows).tolist():
        chosen = [words[3 * label + random.integers(3)], *random.choice(words[3 * classes :], 5)]
        examples.append(({"note": space.join(random.permutation(chosen))}, str(label)))
    return examples


@pytest.mark.parametrize(
    "value", ["card lost", "refund", "Где моя карта?", "カードをなくした", "บัตรหาย", "error 500 in /pay"]
)
def test_words_are_text(value):
    assert tokens(value)


@pytest.mark.parametrize(
    "value", ["", "JFK", "N14228", "order-17", "2026-01-01 10:00:00", "10.0.0.1", "550e8400-e29b-41d4", "shop 17"]
)
def test_ids_codes_and_dates_are_not(value):
    assert not tokens(value)


def test_a_setting_overrules_that_for_its_feature_alone():
    assert tokens("AB-17/x", always=["note"]) and not tokens("AB-17/x", "other", always=["note"])
    assert not tokens("card lost", never=["note"]) and tokens("card lost", "other", never=["note"])


def test_a_feature_cannot_be_both():
    with pytest.raises(ValueError, match="text and not_text both name 'note'"):
        LearnerConfig(text=["note"], not_text=["note"])


def test_case_width_composition_and_spacing_do_not_matter():
    assert tokens("Café STRASSE 1") == tokens("  cafe\u0301\tｓｔｒａße\n１")


def test_order_spelling_and_the_feature_do():
    assert tokens("not good") != tokens("good not")
    assert tokens("transferred money") & tokens("transfering cash")
    assert not tokens("card lost") & tokens("card lost", "subject")


@pytest.mark.parametrize(
    "value", ["語" * 100_000, "a " * 100_000, "ﷺ" * 5000, "\ud800 lone \0 half", "😀" * 9000 + "a b"]
)
def test_any_string_gives_a_bounded_number_of_tokens(value):
    assert 0 < len(tokens(value, always=["note"])) <= MAX_TOKENS


@pytest.mark.parametrize("script", ALPHABETS)
def test_the_blend_learns_from_text_with_no_setting(script):
    assert accuracy(Model(LearnerConfig()), messages(script), last=300) > 0.95


def test_not_text_leaves_it_a_category():
    assert accuracy(Model(LearnerConfig(not_text=["note"])), messages(), last=300) < 0.3


def test_text_reads_the_parts_of_a_code():
    parts = np.random.default_rng(0).integers([4, 10**6], size=(800, 2)).tolist()
    examples = [({"sku": f"{kind}-{serial}"}, str(kind)) for kind, serial in parts]
    assert accuracy(Model(LearnerConfig()), examples, last=200) < 0.4
    assert accuracy(Model(LearnerConfig(text=["sku"])), examples, last=200) > 0.95


def test_hundreds_of_classes_are_learned():
    assert accuracy(Model(LearnerConfig()), messages(rows=7000, classes=200), last=500) > 0.9


def test_batching_and_restores_change_nothing():
    config, examples = LearnerConfig(), messages(rows=400)
    whole, model = run_calls(Model(config), examples, [prequential_call(range(400), 9)])
    calls = [prequential_call(range(start, start + 50), 9) for start in range(0, 400, 50)]
    parts, restored = run_calls(Model(config), examples, calls, lambda one: Model.restore(one.snapshot(), config))
    assert (parts, restored.snapshot()) == (whole, model.snapshot())


def test_a_huge_value_is_judged_by_the_part_that_is_read():
    strings = find_strings(FeatureTable.of([{"attachment": "a1" * LONGEST_TEXT + " two words"}]))
    assert not len(Tokenizer().tokenize(strings).hashes)
