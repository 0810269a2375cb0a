"""A Kafka worker that learns from late labels and says which instances drifted."""
