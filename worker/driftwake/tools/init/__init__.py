"""`driftwake init`: proposes settings from a sample of the inputs, and writes nothing to Kafka."""
