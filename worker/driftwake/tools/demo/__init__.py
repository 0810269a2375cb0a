"""`driftwake demo`: card payments whose fraud changes, and the real worker's alerts on them."""
