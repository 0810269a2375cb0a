"""Free text: which string values are text, and their hashed words and n-grams, in any script."""

import unicodedata
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.categories import Strings, code_points
from driftwake.learning.derived import KIND_MASK, MAX_TOKENS, Tokens
from driftwake.learning.hashing import combine, hash_name
from driftwake.learning.jit import inline_kernel, kernel, noalloc_kernel

LONGEST_TEXT = 4096
"""The characters of a value that are read."""
CHARACTER_GRAM = 4
"""The length of the character n-grams within a word. They match its other forms and its misspellings."""
SHORTEST_LONE_WORD = 4

WORD, WORD_PAIR, GRAM = range(3)
"""The kinds of token."""

_UNKNOWN, _SPACE, _SYMBOL, _DIGIT, _LETTER, _UNSPACED = range(6)
"""The kinds of character. `_UNSPACED` is a letter of a script that puts no space between words."""
_UNSPACED_ALPHABETS = ("THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN", "HALFWIDTH")
_character_kinds = np.zeros(0x110000, np.uint8)
"""By code point, filled in as characters are met."""


class Tokenizer:
    """Turns the values that are text into tokens: words, pairs of words, and character n-grams.

    A value is text if it has two words, or is one word of letters alone, or is in a script without spaces. So an id, a
    code or a date is not. `always` and `never` name the features for which that is overruled.
    """

    def __init__(self, always: Iterable[str] = (), never: Iterable[str] = ()) -> None:
        self._overruled = [(hash_name(name), True) for name in always] + [(hash_name(name), False) for name in never]

    def tokenize(self, strings: Strings) -> Tokens:
        is_text = np.zeros(len(strings.values), np.bool_)
        values = [value[:LONGEST_TEXT] for value in strings.values]
        _recognize(*_characters(values)[1:], is_text)
        for name, verdict in self._overruled:
            is_text[strings.names == name] = verdict
        chosen = np.flatnonzero(is_text)
        texts = [_fold(values[index]) for index in chosen.tolist()]
        return Tokens(*_tokenize(*_characters(texts), strings.names[chosen], chosen.searchsorted(strings.starts)))


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _characters(values: list[str]) -> tuple[NDArray[np.uint32], NDArray[np.uint8], NDArray[np.int64]]:
    """The code points of the values, the kind of each, and where each value starts."""
    points, bounds = code_points(values)
    kinds = _character_kinds[points]
    if not kinds.all():
        for point in np.unique(points[kinds == _UNKNOWN]).tolist():
            _character_kinds[point] = _kind_of(chr(point))
        kinds = _character_kinds[points]
    return points, kinds, bounds


def _kind_of(character: str) -> int:
    category = unicodedata.category(character)
    if category[0] in "LM" or character in "\u200c\u200d":  # The two joiners stand within Persian and Indic words.
        wide = unicodedata.east_asian_width(character) == "W"
        return _UNSPACED if wide or unicodedata.name(character, "").startswith(_UNSPACED_ALPHABETS) else _LETTER
    if category[0] == "N":
        return _DIGIT
    return _SPACE if character.isspace() or category in ("Cc", "Cf") else _SYMBOL


@noalloc_kernel
def _recognize(kinds: NDArray[np.uint8], bounds: NDArray[np.int64], is_text: NDArray[np.bool_]) -> None:
    for value in range(len(is_text)):
        words, letters, unspaced, counted = 0, 0, 0, False
        for kind in kinds[bounds[value] : bounds[value + 1]]:
            is_letter = kind >= _LETTER
            words += is_letter and not counted
            counted = kind != _SPACE and (counted or is_letter)
            letters += is_letter
            unspaced += kind == _UNSPACED
        lone_word = letters == bounds[value + 1] - bounds[value] and letters >= SHORTEST_LONE_WORD
        is_text[value] = words > 1 or unspaced > 1 or lone_word


@kernel
def _tokenize(
    points: NDArray[np.uint32],
    kinds: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    names: NDArray[np.uint64],
    first_texts: NDArray[np.int64],
) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
    starts, hashes = np.zeros(len(first_texts), np.int64), np.empty(3 * len(points), np.uint64)
    for record in range(len(first_texts) - 1):
        start = end = starts[record]
        for text in range(first_texts[record], first_texts[record + 1]):
            first, last = bounds[text], bounds[text + 1]
            end += _split(points[first:last], kinds[first:last], names[text], hashes[end:])
        kept = start
        if end > start:
            hashes[start:end].sort()
        for at in range(start, end):
            if (at == start or hashes[at] != hashes[kept - 1]) and kept - start < MAX_TOKENS:
                hashes[kept] = hashes[at]
                kept += 1
        starts[record + 1] = kept
    return starts, hashes


@noalloc_kernel
def _split(points: NDArray[np.uint32], kinds: NDArray[np.uint8], name: np.uint64, tokens: NDArray[np.uint64]) -> int:
    """Write the tokens of one text, at most three for each character, and return how many.

    In a script without spaces each character is a word, and its n-gram is that of the last three. A symbol is a word
    that is in no pair.
    """
    count, at, previous, before_that = 0, 0, name, name
    while at < len(points):
        start, kind = at, kinds[at]
        at += 1
        if kind == _SPACE:
            continue
        spaced = _DIGIT <= kind <= _LETTER
        while spaced and at < len(points) and _DIGIT <= kinds[at] <= _LETTER:
            at += 1
        word = name
        for point in points[start:at]:
            word = combine(word, point)
        count = _add(tokens, count, word, WORD)
        if kind == _SYMBOL:
            continue
        pair = combine(previous, word)
        count = _add(tokens, count, pair, WORD_PAIR)
        if not spaced:
            count = _add(tokens, count, combine(before_that, pair), GRAM)
        # The word has a space on either side, so that its n-grams tell a beginning from an end.
        for first in range(start - 1, at + 2 - CHARACTER_GRAM):
            gram = name
            for inner in range(first, first + CHARACTER_GRAM):
                gram = combine(gram, points[inner] if start <= inner < at else np.uint32(0))
            count = _add(tokens, count, gram, GRAM)
        previous, before_that = word, previous
    return count


@inline_kernel
def _add(tokens: NDArray[np.uint64], count: int, token: np.uint64, kind: int) -> int:
    tokens[count] = (combine(token, kind) & ~KIND_MASK) | np.uint64(kind)
    return count + 1
