"""Whether a result can be believed: folds, baselines and significance."""
