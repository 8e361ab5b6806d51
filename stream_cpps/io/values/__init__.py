"""Cell text to numbers and timestamps."""
