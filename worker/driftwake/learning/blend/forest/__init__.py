"""A random forest on a sliding window: the blend's base learner for thresholds and small categories."""
