"""The shared topology: sources that read any partitions, one task that joins and learns, and replicas of its model."""
