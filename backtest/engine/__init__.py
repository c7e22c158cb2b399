"""The strategy protocol, driving it against the broker, and the metrics of the outcome."""
