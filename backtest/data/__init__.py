"""Read, check, resample and simulate bars; instruments."""
