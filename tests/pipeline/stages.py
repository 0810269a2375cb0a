"""Stores and batches for the tests of one stage alone."""

from driftwake.pipeline.batches import ExampleBatch
from driftwake.state.manifest import Manifest
from driftwake.state.registry import StoreRegistry


def new_stores():
    return StoreRegistry(Manifest(0, 1))


def restored_stores(entries):
    return StoreRegistry.restore(dict(entries))


def examples(features, labels, first=0, contexts=None):
    """Examples in the order of their features. Each one's id and times are its order."""
    orders = list(range(first, first + len(labels)))
    return ExampleBatch(
        ids=list(map(str, orders)),
        keys=[b"k%d" % order for order in orders],
        features=features,
        labels=labels,
        contexts=contexts or [b""] * len(labels),
        feature_timestamps=orders,
        timestamps=orders,
        orders=orders,
        oldest_waiting=[None] * len(labels),
        scores=[None] * len(labels),
    )
