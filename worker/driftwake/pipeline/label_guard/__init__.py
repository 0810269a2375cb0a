"""The label guard: floods and silences of the labels, judged against their own past."""
