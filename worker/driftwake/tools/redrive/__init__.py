"""`driftwake redrive`: tries the dead letters again, and hands those that pass to the workers."""
