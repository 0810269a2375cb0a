"""Free text: which string values are text, and their hashed words and n-grams, in any script."""

import unicodedata
from collections.abc import Iterable
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from driftwake.learning.categories import Strings, code_points
from driftwake.learning.derived import KIND_MASK, MAX_TOKENS, Tokens
from driftwake.learning.hashing import combine, hash_name
from driftwake.learning.jit import inline_kernel, noalloc_kernel

LONGEST_TEXT = 4096
"""The characters of a value that are read."""
CHARACTER_GRAM = 4
"""The length of the character n-grams within a word. They match its other forms and its misspellings."""
SHORTEST_LONE_WORD = 4

WORD, WORD_PAIR, GRAM = map(np.uint64, range(3))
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
        _recognize(_kinds(strings.points), strings.bounds, is_text)
        for name, verdict in self._overruled:
            is_text[strings.names == name] = verdict
        chosen = is_text.nonzero()[0]
        if not len(chosen):
            return Tokens(np.zeros(len(strings.starts), np.int64), np.zeros(0, np.uint64))
        texts = compress(strings.values, is_text.tobytes())
        points, bounds = code_points([unicodedata.normalize("NFKC", text[:LONGEST_TEXT]).casefold() for text in texts])
        hashes, starts = np.empty(3 * len(points), np.uint64), np.zeros(len(bounds), np.int64)
        _split(points, _kinds(points), bounds, strings.names[chosen], hashes, starts)
        return _distinct(starts[chosen.searchsorted(strings.starts)], hashes[: starts[-1]])


def _distinct(starts: NDArray[np.int64], hashes: NDArray[np.uint64]) -> Tokens:
    """The lowest `MAX_TOKENS` distinct hashes of each record, sorted."""
    kept = np.ones(len(hashes) + 1, np.bool_)
    for start, stop in pairwise(starts.tolist()):
        hashes[start:stop].sort()
    kept[1:-1] = hashes[1:] != hashes[:-1]
    kept[starts] = True
    for record in np.flatnonzero(starts[1:] - starts[:-1] > MAX_TOKENS):
        own = kept[starts[record] : starts[record + 1]]
        own &= own.cumsum() <= MAX_TOKENS
    at = np.flatnonzero(kept[:-1])
    return Tokens(at.searchsorted(starts), hashes[at])


def _kinds(points: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """The kind of each character."""
    kinds = _character_kinds.take(points)
    if not kinds.all():
        for point in np.unique(points[kinds == _UNKNOWN]).tolist():
            _character_kinds[point] = _kind_of(chr(point))
        kinds = _character_kinds.take(points)
    return kinds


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
        length = min(bounds[value + 1] - bounds[value], LONGEST_TEXT)
        for at in range(bounds[value], bounds[value] + length):
            is_letter = kinds[at] >= _LETTER
            words += is_letter & (not counted)
            counted = (kinds[at] != _SPACE) & (counted | is_letter)
            letters += is_letter
            unspaced += kinds[at] == _UNSPACED
        is_text[value] = (words > 1) | (unspaced > 1) | ((letters == length) & (letters >= SHORTEST_LONE_WORD))


@noalloc_kernel
def _split(
    points: NDArray[np.uint32],
    kinds: NDArray[np.uint8],
    bounds: NDArray[np.int64],
    names: NDArray[np.uint64],
    tokens: NDArray[np.uint64],
    starts: NDArray[np.int64],
) -> None:
    """Write the tokens of some texts, at most three for each character, and where those of each text start.

    In a script without spaces each character is a word, and its n-gram is that of the last three. A symbol is a word
    that is in no pair.
    """
    count = 0
    for text in range(len(names)):
        at, end, name = bounds[text], bounds[text + 1], names[text]
        previous = before_that = name
        while at < end:
            start, kind = at, kinds[at]
            at += 1
            if kind == _SPACE:
                continue
            spaced = _DIGIT <= kind <= _LETTER
            while spaced and at < end and _DIGIT <= kinds[at] <= _LETTER:
                at += 1
            word = name
            for inner in range(start, at):
                word = combine(word, np.uint64(points[inner]))
            tokens[count] = _token(word, WORD)
            count += 1
            if kind == _SYMBOL:
                continue
            pair = combine(previous, word)
            tokens[count] = _token(pair, WORD_PAIR)
            count += 1
            if not spaced:
                tokens[count] = _token(combine(before_that, pair), GRAM)
                count += 1
            # The word has a space on either side, so that its n-grams tell a beginning from an end.
            for first in range(start - 1, at + 2 - CHARACTER_GRAM):
                gram = name
                for inner in range(first, first + CHARACTER_GRAM):
                    gram = combine(gram, np.uint64(points[inner] if start <= inner < at else 0))
                tokens[count] = _token(gram, GRAM)
                count += 1
            previous, before_that = word, previous
        starts[text + 1] = count


@inline_kernel
def _token(hashed: np.uint64, kind: np.uint64) -> np.uint64:
    return (combine(hashed, kind) & ~KIND_MASK) | kind
