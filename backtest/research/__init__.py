"""Whether a result can be believed: baselines, significance, and causes other than skill."""
