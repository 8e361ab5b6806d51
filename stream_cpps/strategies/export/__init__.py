"""Export of fitted strategies."""
