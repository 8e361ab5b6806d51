"""A slow reference engine: the oracle for the compiled one. It does not import stream_cpps."""
