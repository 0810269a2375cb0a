"""The detector of `label_changed`: real concept drift, a change in the label given the features."""
