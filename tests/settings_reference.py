"""Writes docs/settings.md from the settings themselves: `make settings-doc`."""

import textwrap
from pathlib import Path

from driftwake.kafka.connection import RESERVED
from driftwake.settings import SECTIONS, SETTINGS

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

INTRODUCTION = """\
# Settings

<!-- Written by `make settings-doc`. Edit the docstrings of the config classes, or tests/settings_reference.py. -->

A setting has one name and three spellings. A flag wins over a variable, and a variable over the file.

| where | example |
|---|---|
| flag | `--label-timeout 2h` |
| variable | `DRIFTWAKE_LABEL_TIMEOUT=2h`; an empty one counts as unset |
| TOML file, named by `--config` or `DRIFTWAKE_CONFIG` | `label_timeout = "2h"` |

```toml
bootstrap_servers = "localhost:9092"
name = "orders"
label_timeout = "2h"
exclude = ["customer.email", "debug.*"]

[kafka_properties]
"compression.type" = "zstd"
```

One file serves every command: each reads the sections that its `--help` shows. An unknown name is an error that
suggests the nearest. A command exits with 0 when done, 2 for bad usage, settings or input, and 1 for a failure at
run time.

| kind | written as |
|---|---|
| duration | `100ms`, `90s`, `5m`, `1.5h` or `7d`. A bare number is milliseconds. |
| switch | `--outcomes` or `--no-outcomes`; `true` or `false` elsewhere |
| list | `a,b`, a repeated flag, or an array: TOML in the file, JSON in a variable |
| name=value | a repeated flag, a TOML table, or in a variable `a=1,b=2` or JSON. The sources are merged by name. |
| secret | a variable or the file, never a flag. Each has a twin ending in `_file`. See [Security](security.md). |
"""


def reference():
    parts = [INTRODUCTION]
    for section, title in SECTIONS.items():
        rows = [_row(setting) for setting in SETTINGS.values() if setting.section is section]
        parts.append(f"## {title}\n\n| setting | kind | default | meaning |\n|---|---|---|---|\n{''.join(rows)}")
    reserved = textwrap.fill(", ".join(f"`{name}`" for name in sorted(RESERVED)) + ".", 120)
    parts.append(
        "## Reserved Kafka properties\n\n"
        "`kafka_properties` refuses these, since a setting above gives them or the guarantees rest on them:\n\n"
        f"{reserved}\n"
    )
    return "\n".join(parts)


def _row(setting):
    kind = "secret" if setting.secret else ", ".join(f"`{choice}`" for choice in setting.choices) or setting.kind
    default = "" if setting.default is None else f"`{setting.default}`".replace(",", "`, `")
    meaning = setting.help.replace("|", r"\|").replace("*", r"\*")
    return f"| `{setting.name}` | {kind} | {default} | {meaning} |\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
