"""What must hold of a deployment's topics after an upgrade, read as a `read_committed` consumer reads them."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.upgrade_traffic import Traffic
from tests import brokers

Record = dict[str, Any]

HEADER = [
    "features",
    "labels",
    "predicted by the old, learned by the new",
    "accuracy just after",
    "with no upgrade",
    "same label from then on",
]
_JUST_AFTER = 50
"""Predictions of each partition."""
_TOLERANCE = 0.03


def stored_formats(bootstrap: str, name: str) -> dict[int, list[int]]:
    """For each partition, the format of every manifest that was committed and is not yet compacted."""
    formats = defaultdict(list)
    for message in brokers.read_topic(bootstrap, f"{name}.state"):
        if message.key() == b"head":
            formats[message.partition()].append(int.from_bytes(message.value().removeprefix(b"driftwake")[:2]))
    return formats


def check_outputs(bootstrap: str, name: str, traffic: Traffic, statuses: list[Record], control: Path) -> list[object]:
    """Check everything, and give the figures of `HEADER`. `control` holds the files of the old release's replay."""
    predictions, outcomes, flags = (
        [json.loads(message.value()) for message in brokers.read_topic(bootstrap, f"{name}.{suffix}")]
        for suffix in ("predictions", "outcomes", "drift-flags")
    )
    by_id = {one["id"]: one for one in predictions}
    assert sorted(one["id"] for one in predictions) == sorted(traffic.truth), "a feature was not predicted once"
    assert sorted(one["id"] for one in outcomes) == sorted(traffic.labelled), "a label was not learned once"
    for one in outcomes:
        assert (one["status"], one["label"]) == ("learned", traffic.truth[one["id"]]), one
        assert (one["prediction"], one["probabilities"]) == (
            by_id[one["id"]]["label"],
            by_id[one["id"]]["probabilities"],
        )
    assert not brokers.read_topic(bootstrap, f"{name}.dead-letter"), "there are dead letters"
    for formats in stored_formats(bootstrap, name).values():
        assert formats == sorted(formats) and formats[-1] == 2, "the old release wrote after the new one"

    carried, just_after, labels = 0, [], brokers.read_topic(bootstrap, f"{name}.labels")
    for status in statuses:
        own = [one for one in predictions if one["partition"] == status["partition"]]
        labelled = [by_id[one.key().decode()] for one in labels if one.partition() == status["partition"]]
        _check_partition(status, own, labelled, traffic.truth)
        new = [one for one in own if _is_new(one)]
        assert 0 < len(new) < len(own) and new == own[-len(new) :], "the releases did not follow each other"
        carried += sum(not _is_new(one) for one in labelled[new[0]["label_offset"] :])
        just_after += new[:_JUST_AFTER]
    assert carried, "no feature waited through the upgrade"

    replayed = {one["id"]: one for one in _lines(control / "predictions.jsonl")}
    assert all(one == replayed[one["id"]] for one in predictions if not _is_new(one)), "the control is another run"
    assert _below_alpha(flags) == _below_alpha(_lines(control / "flags.jsonl")) != [], "the detector did not go on"
    accuracy = _accuracy(just_after, traffic.truth)
    without = _accuracy([replayed[one["id"]] for one in just_after], traffic.truth)
    assert accuracy >= without - _TOLERANCE, f"accuracy is {accuracy:.1%} after the upgrade, and {without:.1%} without"
    same = fmean(one["label"] == replayed[one["id"]]["label"] for one in predictions if _is_new(one))
    counts, shares = (len(predictions), len(outcomes), carried), (accuracy, without, same)
    return [*(f"{one:,}" for one in counts), *(f"{one:.1%}" for one in shares)]


def _check_partition(status: Record, predictions: list[Record], labelled: list[Record], truth: dict[str, str]) -> None:
    """`labelled` has the prediction of each label's feature, in the order of the labels."""
    for one in predictions:
        learned = sum(other["offset"] < one["offset"] for other in labelled[: one["label_offset"]])
        assert one["model_version"] == learned, f"{one} is not by a model of all the {learned} examples before it"
    counts, scores = status["counts"], status["scores"]
    assert counts["features"] == counts["predicted"] == len(predictions), status
    assert counts["labels"] == counts["learned"] == status["model_version"] == scores["labelled"] == len(labelled)
    assert status["waiting_features"] == len(predictions) - len(labelled), status
    assert abs(scores["accuracy"] - _accuracy(labelled, truth)) < 1e-9, status


def _is_new(prediction: Record) -> bool:
    """The first release's predictions lack this field."""
    return "episode" in prediction


def _accuracy(predictions: list[Record], truth: dict[str, str]) -> float:
    return fmean(one["label"] == truth[one["id"]] for one in predictions)


def _below_alpha(flags: list[Record]) -> list[tuple[str, str]]:
    return sorted((one["id"], one["trigger_id"]) for one in flags if one["level"] == "below_alpha")


def _lines(file: Path) -> list[Record]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]
