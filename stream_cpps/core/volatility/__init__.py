"""Models of the scale of the next forecast error."""
