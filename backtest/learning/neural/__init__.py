"""Torch networks as models: their strategy, trainer and inference."""
