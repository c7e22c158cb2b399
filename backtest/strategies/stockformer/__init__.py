"""Multitask-Stockformer: on one symbol with its features as the nodes, or on a panel of symbols."""
