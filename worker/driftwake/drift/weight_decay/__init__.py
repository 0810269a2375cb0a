"""The weight-decay detector, which raises `below_alpha` flags."""
