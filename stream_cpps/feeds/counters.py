"""Feed counters, with rate-limited warnings."""

import logging
import math
from collections import Counter
from time import monotonic

log = logging.getLogger("stream_cpps")

LOG_INTERVAL = 10  # minimum seconds between two warnings of one counter


class FeedCounters:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.muted = False  # during journal replay, whose errors were already reported
        self._logged_at: dict[str, float] = {}

    def report_error(self, name: str, message: str, count: int = 1) -> None:
        """Add `count` to the counter `name`, and log `message` at most once per `LOG_INTERVAL`."""
        if self.muted:
            return
        self.counts[name] += count
        if monotonic() - self._logged_at.get(name, -math.inf) >= LOG_INTERVAL:
            self._logged_at[name] = monotonic()
            log.warning("%.500s (%s so far: %d)", message, name, self.counts[name])

    def report_seq_gap(self, symbol: str, last_seq: int, seq: int) -> None:
        message = f"Sequence gap: {symbol!r} went from seq {last_seq} to {seq}."
        self.report_error("missed", message, seq - last_seq - 1)
