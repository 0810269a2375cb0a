"""Accuracy of each learner and its peers, and under delayed labels, class imbalance, units, noise and partitions.

python -m benchmarks.accuracy DATA [--parts sets delays ...] [--models blend river ...]
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import starmap
from math import isnan
from pathlib import Path
from statistics import fmean, geometric_mean

import numpy as np
from confluent_kafka import murmur2
from sklearn.metrics import average_precision_score

from benchmarks import business as tables
from benchmarks.ablation import ablate
from benchmarks.data import Run, Stream, best_peer, load_peers, load_stream, print_table, run_learner, run_river

MODELS = ("blend", "diwe", "dela", "diwe-paper", "river")
_SCORE_NAMES = ("log loss", "accuracy", "ROC AUC", "average precision")

_runs: dict[tuple[str, str, int], Run] = {}


def run(stream: Stream, model: str, delay: int = 0) -> Run:
    """A cached prequential run. The parts share their runs, so a stream's name must be unique."""
    key = stream.name, model, delay
    if key not in _runs:
        _runs[key] = run_river(stream, delay) if model == "river" else run_learner(stream, model, delay)
    return _runs[key]


def peer_sets(folder: Path) -> list[str]:
    """The data sets that have peers' results with no label delay."""
    return [name for name, delay in load_peers(folder) if delay == 0]


def sets(folder: Path, models: list[str]) -> None:
    """Test-then-train accuracy, in percent."""
    peers = load_peers(folder)

    def rows() -> Iterator[list[str]]:
        table = []
        for name in peer_sets(folder):
            stream, (peer, best) = load_stream(folder, name), best_peer(peers[name, 0])
            table.append([*(run(stream, model).accuracy for model in models), best])
            yield [name, *(f"{score:.2f}" for score in table[-1]), peer]
        yield ["mean", *(f"{fmean(column):.2f}" for column in zip(*table, strict=True)), ""]

    print_table(["set", *models, "best peer", "which"], rows())


def delays(folder: Path, models: list[str]) -> None:
    """Accuracy with late labels: of all rows, and in brackets of those after the first label came."""

    def cell(result: Run, delay: int) -> str:
        after_first_label = Run(result.truths[delay + 1 :], result.labels[delay + 1 :])
        return f"{result.accuracy:.2f} ({after_first_label.accuracy:.2f})"

    def rows() -> Iterator[list[object]]:
        for (name, delay), peers in load_peers(folder).items():
            if delay:
                stream, (peer, best) = load_stream(folder, name), best_peer(peers)
                yield [name, delay, *(cell(run(stream, model, delay), delay) for model in models), f"{best:.2f}", peer]

    print_table(["set", "delay", *models, "best peer", "which"], rows())


def calibration_error(result: Run, bins: int = 15) -> float:
    """Expected calibration error: the mean difference of confidence and accuracy, over equal-width confidence bins."""
    predicted = [row for row, label in enumerate(result.labels) if label is not None]
    confidence = np.array([max(result.probabilities[row].values()) for row in predicted])
    right = np.array([result.labels[row] == result.truths[row] for row in predicted])
    indices = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(indices, confidence - right)).sum() / len(predicted))


def calibration(folder: Path, models: list[str]) -> None:
    """Expected calibration error, over 15 bins."""
    print_table(
        ["set", "delay", *models],
        (
            [name, delay, *(f"{calibration_error(run(stream, model, delay)):.3f}" for model in models)]
            for name in ("elec", "weather")
            for stream in [load_stream(folder, name)]
            for delay in (0, 100)
        ),
    )


def downsampled(stream: Stream, share: float) -> Stream:
    """A two-class stream whose minority class, renamed 1, is randomly downsampled to `share` of the rows."""
    smaller = min(set(stream.labels), key=stream.labels.count)
    rare = np.array(stream.labels) == smaller
    keep_probability = share / (1 - share) * (~rare).sum() / rare.sum()
    kept = np.flatnonzero(~rare | (np.random.default_rng(1).random(len(rare)) < keep_probability)).tolist()
    return Stream(stream.name, [stream.rows[row] for row in kept], [str(int(rare[row])) for row in kept])


def rare_clusters(share: float, rows: int = 30_000) -> Stream:
    """A stream of ten normal features in which class 1 is `share` of the rows.

    Class 1 lies in three clusters, each off centre in three features; one of them moves halfway through.
    """
    random = np.random.default_rng(1)
    values, rare = random.normal(size=(rows, 10)), random.random(rows) < share
    centres = np.zeros((4, 10))
    for centre in centres:
        centre[random.choice(10, 3, replace=False)] = random.choice([-2.0, 2.0], 3)
    cluster = random.integers(3, size=rows)
    cluster[(cluster == 0) & (np.arange(rows) >= rows // 2)] = 3
    values[rare] = np.where(centres[cluster] == 0, values, centres[cluster] + values / 2)[rare]
    features = [{f"x{column}": value for column, value in enumerate(row)} for row in values.tolist()]
    return Stream("generated pockets", features, [str(int(one)) for one in rare])


def rare_streams(folder: Path) -> Iterator[Stream]:
    """Imbalanced streams, with 1% and 0.3% of their rows in class 1."""
    sources = [load_stream(folder, name) for name in ("elec", "weather", "phishing")]
    for share in (0.01, 0.003):
        for stream in [*(downsampled(source, share) for source in sources), rare_clusters(share)]:
            yield Stream(f"{stream.name}, {share:.1%}", stream.rows, stream.labels)


def average_precision(result: Run) -> float:
    """The area under the precision-recall curve of class 1."""
    scores = [proba.get("1", 0.0) for proba in result.probabilities]
    return float(average_precision_score([truth == "1" for truth in result.truths], scores))


def rare(folder: Path, models: list[str]) -> None:
    """Average precision for a rare class."""
    print_table(
        ["stream", "rare rows", *models],
        (
            [one.name, one.labels.count("1"), *(f"{average_precision(run(one, model)):.3f}" for model in models)]
            for one in rare_streams(folder)
        ),
    )


def converted(stream: Stream, name: str, convert: Callable[[float], float]) -> Stream:
    """The stream with `convert` applied to every number."""
    rows = [{key: convert(x) if isinstance(x, float) else x for key, x in row.items()} for row in stream.rows]
    return Stream(f"{stream.name}, {name}", rows, stream.labels)


def units(folder: Path, models: list[str]) -> None:
    """Accuracy with every number in other units."""

    def streams() -> Iterator[Stream]:
        for name in ("weather", "sea-sudden", "agrawal-sudden"):
            yield (plain := load_stream(folder, name))
            yield converted(plain, "× 10⁶", lambda x: x * 1e6)
            yield converted(plain, "+ 10⁹", lambda x: x + 1e9)

    print_table(["set", *models], ([one.name, *(f"{run(one, m).accuracy:.2f}" for m in models)] for one in streams()))


def with_noise(stream: Stream) -> Stream:
    """The stream with 20 uniform noise features and a column of unique ids."""
    noise = np.random.default_rng(1).uniform(0, 10, (len(stream), 20)).tolist()
    rows = [
        row | {f"noise{column}": value for column, value in enumerate(noise[number])} | {"id": f"order-{number}"}
        for number, row in enumerate(stream.rows)
    ]
    return Stream(f"{stream.name}, with noise", rows, stream.labels)


def noise(folder: Path, models: list[str]) -> None:
    """Accuracy on sea-sudden, and with 20 noise features and a column of unique ids added."""
    plain = load_stream(folder, "sea-sudden")
    scores = ((model, run(plain, model).accuracy, run(with_noise(plain), model).accuracy) for model in models)
    print_table(
        ["model", "plain", "with noise", "loss"],
        ([model, f"{before:.2f}", f"{after:.2f}", f"{before - after:.2f}"] for model, before, after in scores),
    )


def partitioned_accuracy(stream: Stream, model: str, partitions: int, labelled: float) -> float:
    """Accuracy in percent with one model for each partition.

    Rows are routed by their number, as `replay` does. All are scored, and a random share `labelled` of them is learned.
    """
    indices = np.array([murmur2(str(row).encode(), partitions) for row in range(len(stream))])
    has_label = np.random.default_rng(1).random(len(stream)) < labelled
    right = 0.0
    for partition in range(partitions):
        rows = np.flatnonzero(indices == partition).tolist()
        part = Stream(stream.name, [stream.rows[row] for row in rows], [stream.labels[row] for row in rows])
        right += len(rows) * run_learner(part, model, has_label=has_label[rows].tolist()).accuracy
    return right / len(stream)


def partitions(folder: Path, models: list[str]) -> None:
    """Accuracy when each partition learns alone."""
    learners = [model for model in models if model != "river"]
    print_table(
        ["set", "labelled", "partitions", *learners],
        (
            [name, f"{share:.0%}", count, *(f"{partitioned_accuracy(stream, m, count, share):.2f}" for m in learners)]
            for name in ("elec", "weather")
            for stream in [load_stream(folder, name)]
            for share in (0.05, 1)
            for count in (1, 6, 24)
        ),
    )


def business(folder: Path, models: list[str]) -> None:
    """`driftwake replay` on the business tables: scores of the last 70% of rows, and the best peer's in brackets."""
    folder = tables.business_folder(folder)

    def rows(learner: str) -> Iterator[list[str]]:
        ratios = []
        for name, peer in tables.best_peers(folder).items():
            scores = tables.score(tables.replay(tables.read_table(folder, name), learner))
            ratio = scores.log_loss / peer.scores.log_loss
            ratios += [] if isnan(scores.roc_auc) else [ratio]
            cells = [
                "" if isnan(own) else f"{own:.4f} ({its:.4f})" for own, its in zip(scores, peer.scores, strict=True)
            ]
            yield [name, f"{ratio:.3f}", *cells, peer.name]
        if ratios:
            yield ["geometric mean, of those with two classes", f"{geometric_mean(ratios):.3f}", *[""] * 5]

    for learner in (model for model in models if model != "river"):
        print_table([learner, "log loss over the peer's", *_SCORE_NAMES, "best peer"], rows(learner))


def shuffled(folder: Path, models: list[str]) -> None:
    """The business tables with their labels in a random order, and in brackets the scores of chance."""
    folder = tables.business_folder(folder)

    def rows(learner: str) -> Iterator[list[str]]:
        for name in tables.best_peers(folder):
            result = tables.replay(tables.shuffled(tables.read_table(folder, name)), learner)
            pairs = zip(tables.score(result), tables.chance(result.truths), strict=True)
            yield [name, *("" if isnan(own) else f"{own:.4f} ({chance:.4f})" for own, chance in pairs)]

    for learner in (model for model in models if model != "river"):
        print_table([learner, *_SCORE_NAMES], rows(learner))


def ablation(folder: Path, models: list[str]) -> None:
    """The blend without each part, or with one more: the change in accuracy, and the part's share of the CPU time."""
    if "blend" not in models:
        return
    results = {name: ablate(load_stream(folder, name), lambda one: one.accuracy) for name in peer_sets(folder)}

    def row(variant: str, share: str) -> list[str]:
        changes = {name: variants[variant][0] - whole for name, (whole, variants) in results.items()}
        most = max(changes, key=lambda name: abs(changes[name]))
        return [variant, f"{fmean(changes.values()):+.2f}", f"{most} {changes[most]:+.2f}", share]

    shares = _time_shares(variants for _, variants in results.values())
    print_table(["blend", "mean change", "largest change", "time"], starmap(row, shares.items()))


def business_ablation(folder: Path, models: list[str]) -> None:
    """The same on the business tables: the change in log loss."""
    if "blend" not in models:
        return
    folder = tables.business_folder(folder)
    streams = (tables.as_stream(name, tables.read_table(folder, name)) for name in tables.best_peers(folder))
    results = {stream.name: ablate(stream, lambda one: tables.score(one).log_loss) for stream in streams}
    print_table(
        ["blend", *results, "time"],
        (
            [variant, *(f"{variants[variant][0] / whole - 1:+.1%}" for whole, variants in results.values()), share]
            for variant, share in _time_shares(variants for _, variants in results.values()).items()
        ),
    )


def _time_shares(ablations: Iterable[dict[str, tuple[float, float]]]) -> dict[str, str]:
    """For each variant: the CPU time of its base learner, as a share of that of all the default ones."""
    seconds: Counter[str] = Counter()
    for variants in ablations:
        seconds.update({variant: spent for variant, (_, spent) in variants.items()})
    whole = sum(spent for variant, spent in seconds.items() if variant.startswith("without"))
    return {variant: f"{spent / whole:.0%}" if spent else "" for variant, spent in seconds.items()}


_ON_STREAMS = sets, delays, calibration, rare, units, noise, partitions, ablation
PARTS = {part.__name__: part for part in (business, shuffled, business_ablation, *_ON_STREAMS)}


def main() -> None:
    """Print the chosen parts as Markdown tables."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="a folder of NAME.csv.gz streams, peers.csv and business/")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, help="default: all for the sets; blend and river for the other parts"
    )
    arguments = parser.parse_args()
    if not (arguments.data / "peers.csv").is_file():
        parser.error(f"{arguments.data} holds no peers.csv")
    for name in arguments.parts:
        print(f"## {name}\n\n{PARTS[name].__doc__}\n", flush=True)
        PARTS[name](arguments.data, arguments.models or list(MODELS if name == "sets" else ("blend", "river")))


if __name__ == "__main__":
    main()
