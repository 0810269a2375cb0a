"""The join that one changelog partition holds, read within a bound on memory."""

from functools import cached_property
from itertools import takewhile

from driftwake.errors import RESET
from driftwake.kafka.range_scan import OffsetRanges
from driftwake.pipeline.join_state import FEATURE_STORE, JOIN
from driftwake.pipeline.pending_serde import PendingFeatureSerde
from driftwake.state.changelog import ChangelogTable, Digest, store_of, take_store, take_values
from driftwake.state.folder import JOIN_STORES
from driftwake.state.journal import LogStore
from driftwake.state.manifest import MANIFEST_KEY, Manifest, read_manifest
from driftwake.state.store import reading_records
from driftwake.tools.admin import Deployment
from driftwake.tools.changelog_reader import read_records
from driftwake.tools.check.store_sample import StoreSample
from driftwake.tools.key_set import KeySet

_NAMES_STORE = "names"


class StoredJoin:
    """A partition's manifest, and a sample of each of the join's keyed stores. That of a small store is all of it."""

    def __init__(self, deployment: Deployment, ranges: OffsetRanges) -> None:
        """Read the one partition of `ranges`."""
        self._deployment, self._ranges = deployment, ranges
        self._unsampled, self._keys = ChangelogTable(), KeySet()
        self._samples = {store: StoreSample() for store in JOIN_STORES}
        for _, key, value in read_records(deployment, ranges):
            self._keys.apply(key, value)
            if (sample := self._samples.get(store := store_of(key))) is not None:
                sample.apply(key, value)
            elif store == _NAMES_STORE or key.startswith(MANIFEST_KEY):
                self._unsampled.apply(key, value)

    @property
    def empty(self) -> bool:
        """Whether the partition holds nothing at all."""
        return not self._keys

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self._unsampled.entries)

    def count_due(self, label_timeout: int) -> tuple[int, bool]:
        """How many waiting features have waited for longer than `label_timeout`, and whether that is exact.

        It uses up the samples. Raises StateError if a store that was read whole does not match its digest.
        """
        if self._samples[FEATURE_STORE].depleted:
            self._sample_features_again()
        digests = {store: self.manifest.stores.get(store, Digest()) for store in (_NAMES_STORE, *JOIN_STORES)}
        names = take_store(self._unsampled.entries, _NAMES_STORE, digests[_NAMES_STORE], RESET)
        serde = PendingFeatureSerde(LogStore(_NAMES_STORE, names, digests[_NAMES_STORE]), names)
        values = {store: self._take(store, digests[store]) for store in JOIN_STORES}[FEATURE_STORE]
        time = self.manifest.section(JOIN).stream_time
        waits_from = (time.waits_from(one.since, one.timestamp) for one in map(serde.deserialize, values))
        with reading_records():
            due = sum(1 for _ in takewhile(lambda start: start < time.now - label_timeout, waits_from))
        return round(due * digests[FEATURE_STORE].count / max(len(values), 1)), self._samples[FEATURE_STORE].whole

    def _sample_features_again(self) -> None:
        """Now that it is known which of them still wait, those that have left need take no room."""
        sample = self._samples[FEATURE_STORE] = StoreSample()
        for _, key, value in read_records(self._deployment, self._ranges):
            if store_of(key) == FEATURE_STORE and key in self._keys:
                sample.apply(key, value)

    def _take(self, store: str, digest: Digest) -> list[bytes]:
        """A store's sampled values, oldest first."""
        sample = self._samples[store]
        return take_store(sample.entries, store, digest, RESET) if sample.whole else take_values(sample.entries, store)
