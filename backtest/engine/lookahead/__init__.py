"""The look-ahead check."""
