"""The task: a deterministic state machine that merges, joins, learns and scores. It knows nothing of Kafka."""
