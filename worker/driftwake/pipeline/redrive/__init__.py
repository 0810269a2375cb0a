"""Re-driving: how a task takes dead letters that now pass."""
