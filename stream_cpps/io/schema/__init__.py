"""Column roles of a raw table."""
