"""Faster ways to run the torch definitions on a CPU. Tests hold each equal to its definition."""
