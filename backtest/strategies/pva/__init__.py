"""PVA: a transformer encoder whose embeddings feed two sets of boosted trees."""
