"""Grid search: rank settings in-sample, and report them out-of-sample."""
