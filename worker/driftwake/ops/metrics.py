"""Every metric, defined once. No label takes its values from users' data."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

_COMMIT_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_LATENCY_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)


class Metrics:
    """The worker's Prometheus metrics, registered in `registry`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"driftwake_{name}", description, labels, registry=registry)

        def gauge(name: str, description: str, *labels: str) -> Gauge:
            return Gauge(f"driftwake_{name}", description, labels, registry=registry)

        def histogram(name: str, description: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"driftwake_{name}", description, buckets=buckets, registry=registry)

        self.records_in = counter("records_in_total", "Input records processed and committed.", "side")
        self.records_out = counter("records_out_total", "Output records committed.", "kind")
        self.lag = gauge("lag_records", "Input offsets not yet processed.", "partition", "side")
        self.input_gaps = counter("input_gaps_total", "Times that input was deleted before it was read.")
        self.tombstones = counter("tombstones_total", "Input records skipped: tombstones, and unused change events.")
        self.dead_letters = counter("dead_letters_total", "Input records that could not be used.", "reason")

        self.commit_time = histogram("commit_seconds", "Time taken to commit a transaction.", _COMMIT_BUCKETS)
        self.latency = histogram(
            "end_to_end_seconds", "Age at commit of the oldest feature that a transaction predicted.", _LATENCY_BUCKETS
        )
        self.aborts = counter("aborts_total", "Transactions given up; their work is done again.")
        self.rebalances = counter("rebalances_total", "Assignments received from the consumer group.")
        self.registry_failures = counter("registry_failures_total", "Failed attempts to reach the Schema Registry.")
        self.settings_differ = gauge("settings_differ", "Settings of this worker that differ from others.", "against")

        self.waiting = gauge("waiting_records", "Records that wait in the join.", "partition", "side")
        self.stream_time = gauge("stream_time_seconds", "Stream time, by which timeouts run.", "partition")
        self.stalled = gauge("stream_time_stalled_records", "Features taken since stream time moved.", "partition")
        self.examples = counter("examples_total", "Predicted features, by how they left the join.", "outcome")
        self.orphans = counter("orphan_labels_total", "Labels that found no feature.")
        self.unused_labels = counter("unused_labels_total", "Labels that were counted and not learned.", "reason")

        self.join_memory = gauge("join_memory_bytes", "Estimated memory of the records that wait in this worker.")
        self.join_memory_limit = gauge(
            "join_memory_limit_bytes", "The join_memory_bytes past which the worker may stop."
        )
        self.disk = gauge("state_disk_bytes", "Size of the partition's store in state_dir.", "partition")
        self.disk_free = Gauge("driftwake_state_disk_free_bytes", "Free space for state_dir.", registry=None)
        """Registered only where there is a `state_dir`."""
        self.rebuilds = counter("state_rebuilds_total", "Stores in state_dir rebuilt from the changelog.", "reason")

        self.flags = counter("flags_total", "Drift flags raised.", "level")
        self.confirmed = counter("confirmed_flags_total", "Confirmed drift flags raised.", "cause")
        self.episodes = counter("episodes_total", "Drift episodes that started or ended.", "kind")
        self.started = counter("started_episodes_total", "Drift episodes that started.", "cause")
        self.open_episodes = gauge("open_episodes", "Drift episodes that have not ended.", "partition", "cause")

        self.alerts = counter("alerts_total", "Predictions of positive_class committed.")
        self.alert_results = counter(
            "alert_results_total", "Labelled examples, by whether each was an alert and was positive.", "result"
        )
        self.threshold = gauge("alert_threshold", "The probability from which a prediction is an alert.", "partition")

        self.accuracy = gauge("accuracy_ratio", "Accuracy over the last 1,000 labelled examples.", "partition")
        self.baseline = gauge(
            "baseline_accuracy_ratio", "Accuracy of a naive rule over the same examples.", "partition", "baseline"
        )
        scored = "partition", "span"
        self.roc_auc = gauge("roc_auc", "ROC AUC of the published probabilities.", *scored)
        self.average_precision = gauge("average_precision_ratio", "Average precision over the same examples.", *scored)
        self.log_loss = gauge("log_loss", "Log loss over the same examples.", *scored)
        self.positive_rate = gauge(
            "positive_ratio", "The positive class's share of them, which is the average precision of guessing.", *scored
        )
        self.scored = gauge("scored_examples", "The number of those examples.", *scored)
        self.target = gauge(
            "ranking_target", "1 for what ROC AUC and average precision are of, else 0.", *scored, "target"
        )
        self.expected = gauge(
            "expected_accuracy_ratio",
            "Expected accuracy of about the last 1,000 predictions. It cannot see a change of label.",
            "partition",
        )
        self.expected_error = gauge(
            "expected_accuracy_error_ratio",
            "Expected less real accuracy, over about the last 1,000 labelled predictions.",
            "partition",
        )
        self.caveats = gauge(
            "expected_accuracy_caveat", "1 while this is a reason not to trust it, else 0.", "partition", "caveat"
        )
        compared = "partition", "model"
        self.compared_accuracy = gauge(
            "compared_accuracy_ratio", "Accuracy over about the last 1,000 labelled examples with a score.", *compared
        )
        self.compared_precision = gauge("compared_precision_ratio", "Precision over the same examples.", *compared)
        self.compared_recall = gauge("compared_recall_ratio", "Recall over the same examples.", *compared)
        self.compared_log_loss = gauge("compared_log_loss", "Log loss over the same examples.", *compared)
        self.compared_roc_auc = gauge("compared_roc_auc", "ROC AUC over the recent examples with a score.", *compared)
        self.compared_average_precision = gauge(
            "compared_average_precision_ratio", "Average precision over the same examples.", *compared
        )

        self.model_version = gauge("model_examples", "Examples that the model has learned in its life.", "partition")
        self.model_size = gauge("model_bytes", "Stored size of the model and the drift detector.", "partition")

        self.unjoined = gauge(
            "repartition_lag_records", "Records forwarded and not yet taken by the shared task.", "partition", "side"
        )
        self.awaited = gauge(
            "awaited_partitions", "Input partitions that have held the shared task back for over 30 s.", "partition"
        )
        self.replica_position = gauge(
            "replica_position", "The shared task's position that this worker predicts from.", "partition"
        )
        self.replica_version = gauge("replica_examples", "Examples in this worker's copy of the model.", "partition")
        self.replica_restores = counter("replica_restores_total", "Replicas restored from the checkpoint.")

        self.partitions = gauge("partitions", "Partitions that this worker holds.", "state")
        self.restore = gauge("restore_progress_ratio", "Share of the stored state read so far.", "partition")
        self.ready = gauge("ready", "1 when /readyz passes, else 0.")
        self.loop_age = gauge("loop_age_seconds", "Time since the worker's loop last turned.")
