"""Many runs of one job: sweeps, searches and walk-forwards, and the workers that share them out."""
