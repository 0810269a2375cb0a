"""The detector of `input_changed`: data drift in the features and the predictions, found with no labels."""
