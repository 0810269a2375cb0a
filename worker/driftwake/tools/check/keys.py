"""Checks the binary keys from which ids were taken with no `key_format` to go by."""

from collections.abc import Iterator, Sequence

from driftwake.formats.config import KEY, FormatConfig
from driftwake.formats.keys import SIZES, binary_id, is_binary, looks_framed
from driftwake.records import Feature, Label, Side
from driftwake.runtime.sample import Sample
from driftwake.tools.check.findings import Finding, ok, warning


def check_keys(sample: Sample, formats: FormatConfig) -> Iterator[Finding]:
    """Say how each input's binary keys are read, and warn where their bytes alone do not tell."""
    sides: tuple[Sequence[tuple[int, Feature | Label]], ...] = sample.features, sample.labels
    for side, records in zip(Side, sides, strict=True):
        ids = {record.key: record.id for _, record in records if record.key}
        may_be_id = formats.id_field_of(side) in (None, KEY)
        if may_be_id and formats.key_format_of(side) == "auto" and any(map(is_binary, ids)):
            yield from _check_side(ids, f"The keys of the {side.name.lower()}", formats.key_setting_of(side))


def _check_side(ids: dict[bytes, str], keys: str, setting: str) -> Iterator[Finding]:
    as_text = [key for key, id in ids.items() if id.encode() == key]
    unpacked = [key for key, id in ids.items() if id == str(binary_id(key))]
    if not (as_text or unpacked):  # The ids are in the values, or the registry has given them.
        return
    sizes = set(map(len, ids))
    fixed = next((name for name, size in SIZES.items() if sizes == {size}), None)
    framed = all(map(looks_framed, ids))
    if fixed is None:
        if framed:
            yield warning(
                "key_format",
                f"{keys} look Confluent-framed but are not read so, and give ids such as "
                f"{ids[(as_text or unpacked)[0]]!r}. Set schema_registry_url, and {setting} to registry.",
            )
        return
    otherwise = "; if they are Confluent-framed, set it to registry, with schema_registry_url" if framed else ""
    if len(unpacked) == len(ids):
        told = f"{keys} are read as {fixed}, with ids such as {ids[unpacked[0]]}."
        yield ok("key_format", f"{told} To have every one read so, set {setting} to {fixed}{otherwise}.")
    else:
        yield warning(
            "key_format",
            f"{keys} are binary with {SIZES[fixed]} bytes, but {len(ids) - len(unpacked):,} of {len(ids):,} are not "
            f"read as {fixed}, and may find no partner. Set {setting} to {fixed}{otherwise}.",
        )
