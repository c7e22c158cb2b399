"""Download one-minute bars. Nothing else in the package uses the network."""
