"""Run files, `run`, `Result` and the run folder."""
