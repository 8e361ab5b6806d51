"""Compiled kernels. They perform no I/O."""
