"""Gradient-boosted trees over a bounded sample of the whole stream: the blend's long memory."""
