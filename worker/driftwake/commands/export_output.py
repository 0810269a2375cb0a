"""What `export` and `replay --export` say of the model file that they write."""

from pathlib import Path

import structlog

from driftwake.commands.terminal import counted, say
from driftwake.files.model_file import ModelFile, write_model_file

log = structlog.get_logger()

_SHOWN_PARTITIONS = 10


def write_and_show(file: Path, contents: ModelFile, *, quiet: bool = False) -> None:
    """Write a model file, and say what it holds. With `quiet`, only warnings are given, in the log."""
    size, several = write_model_file(file, contents), contents.partitions > 1
    if missing := sorted({*range(contents.partitions)} - {one.partition for one in contents.models if one.version}):
        shown = ", ".join(map(str, missing[:_SHOWN_PARTITIONS])) + ", ..." * (len(missing) > _SHOWN_PARTITIONS)
        log.warning(f"These partitions have committed nothing learned, and will give no probabilities: {shown}.")
    partitioners = contents.routing.partitioners
    if several and len(partitioners) != 1:
        cause = "There are too few keys to tell" if partitioners else "No known partitioner fits"
        log.warning(
            f"{cause} how the features' producers place keys, so a loaded model may refuse a key. "
            "Give `driftwake export` a --partitioner, or choose a model with partition(number)."
        )
    if quiet:
        return
    models = f"the {contents.learner.learner} model" + f"s of {counted(len(contents.models), 'partition')}" * several
    examples = counted(sum(one.version for one in contents.models), "example")
    say(f"Exported {models} to {file} ({size / 1e6:,.1f} MB): {examples} learned.")
    if several and len(partitioners) == 1:
        say(f"A prediction needs its record's key, which goes to a partition by {partitioners[0]}.")
