"""Reinforcement learning: Gymnasium environments on the broker, and strategies that learn in them."""
