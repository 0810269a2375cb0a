"""Reasons: the features that raised the score of an alert."""
