"""The model of one partition: feature encoding, the learners and the drift watcher."""
