"""Limits that the readers, the feeds and the kernels share."""

MIN_TIMESTAMP = -(2**63)  # earlier than every valid time
# Wide enough for any market, and narrow enough that no squared return overflows.
MIN_PRICE, MAX_PRICE = 1e-30, 1e30
MAX_SYMBOL_COUNT = 100_000  # with a model at one time
MAX_NAME_COUNT = 2_000_000  # symbols ever seen
MAX_SYMBOL_LENGTH = 256
