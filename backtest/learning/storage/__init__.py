"""Stored models, and all that tells whether one may be used again."""
