"""Writes a proposal as commented TOML. Whatever comes from a topic stays text, in a value and in a comment."""

import re
from collections.abc import Iterator, Mapping, Sequence
from textwrap import wrap

from driftwake.ops.logs import printable
from driftwake.tools.check.findings import Finding
from driftwake.tools.init.proposal import Proposal, Values

MARK = "UNSURE"
_WIDTH = 110
_NEEDS_ESCAPE = re.compile(r'["\\]')


def render(proposal: Proposal, sections: Mapping[str, Sequence[str]], findings: Sequence[Finding]) -> str:
    """The file's text. `sections` are the names of the settings, by heading. `findings` are those of the checks."""
    lines = list(_comment("Written by `driftwake init` from a sample of the inputs. `driftwake check` tests a change."))
    if proposal.doubts:
        lines += _comment(f"Read each {MARK}. To take one of its alternatives, put that in place of the setting.")
    for finding in findings:
        lines += _comment(f"Check's {finding.level}: {finding.message}")
    for heading, names in sections.items():
        if body := [line for name in names for line in _setting(proposal, name)]:
            lines += ["", f"# --- {heading}", *body]
    return "\n".join(lines) + "\n"


def _setting(proposal: Proposal, name: str) -> Iterator[str]:
    values = proposal.values
    yield from _comment(proposal.reasons.get(name, ""))
    for doubt in (one for one in proposal.doubts if one.setting == name):
        yield from _comment(f"{MARK}{'' if name in values else f' of {name}'}: {doubt.message}")
        for alternative in doubt.alternatives:
            for number, line in enumerate(spell(alternative)):
                yield f"#   {'and' if number else 'or '}  {line}"
    if name in values:
        yield f"{name} = {toml(values[name])}"
    for hint in (one for one in proposal.hints if one.setting == name):
        yield from _comment(hint.message)
        if hint.example is not None:
            yield f"# {name} = {toml(hint.example)}"


def spell(alternative: Values) -> list[str]:
    """An alternative as a line for each of its settings."""
    return [f"no {name}" if value is None else f"{name} = {toml(value)}" for name, value in alternative.items()]


def _comment(text: str) -> Iterator[str]:
    return (f"# {line}" for line in wrap(printable(text), _WIDTH, break_long_words=False, break_on_hyphens=False))


def toml(value: object) -> str:
    r"""A value in TOML, on one line and with only printable characters.

    >>> print(toml({"a.b": ['say "hi"\n', 0.5, True]}))
    { "a.b" = ["say \"hi\"\u000A", 0.5, true] }
    """
    if isinstance(value, str):
        escaped = _NEEDS_ESCAPE.sub(r"\\\g<0>", value)
        return '"' + "".join(letter if letter.isprintable() else _escape(letter) for letter in escaped) + '"'
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{toml(name)} = {toml(item)}" for name, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return str(value).lower()


def _escape(letter: str) -> str:
    return f"\\u{ord(letter):04X}" if ord(letter) < 0x10000 else f"\\U{ord(letter):08X}"
