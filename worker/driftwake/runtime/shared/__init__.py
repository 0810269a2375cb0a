"""The worker of the shared topology."""
