"""Runs the tasks over a file, with no broker, and reports on the result."""
