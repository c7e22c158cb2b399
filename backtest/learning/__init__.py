"""Features, labels, training, inference and storage for strategies that learn."""
