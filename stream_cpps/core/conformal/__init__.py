"""Score windows, and the controllers that select a quantile from them."""
