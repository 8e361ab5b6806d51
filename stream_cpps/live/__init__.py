"""The crash-safe service: a write-ahead log of the input, and at-least-once event delivery."""
