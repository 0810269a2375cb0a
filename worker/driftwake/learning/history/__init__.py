"""History features: what the stream has shown so far of each category of a record."""
