"""The only place where an order is filled or money moves: arrays in, record arrays out."""
