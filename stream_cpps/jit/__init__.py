"""All Numba extension code. It contains no finance."""
