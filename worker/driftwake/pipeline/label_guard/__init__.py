"""The label guard: floods and silences of the labels, judged against their own past.

It runs at every label. So its usual paths compare where they could call `min` or `max`, which takes ten times as long.
"""
