"""DiwE: Liu, Lu and Zhang, "Diverse Instance-Weighting Ensemble Based on Region Drift Disagreement"."""
