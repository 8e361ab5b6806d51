"""Count missed trades from a venue's trade ids."""

from collections import defaultdict, deque

from stream_cpps.feeds.counters import FeedCounters

MAX_SKIPPED_RANGES = 10_000  # per symbol


class ExchangeCounters(FeedCounters):
    """A trade that was received and skipped on purpose is not `missed`."""

    def __init__(self) -> None:
        super().__init__()
        self._skipped_ids: defaultdict[str, deque[range]] = defaultdict(
            lambda: deque(maxlen=MAX_SKIPPED_RANGES)
        )

    def record_skipped_trade(self, symbol: str, trade_id: int) -> None:
        self.counts["non_market"] += 1
        ranges = self._skipped_ids[symbol]
        start = ranges.pop().start if ranges and ranges[-1].stop == trade_id else trade_id
        ranges.append(range(start, trade_id + 1))

    def report_seq_gap(self, symbol: str, last_seq: int, seq: int) -> None:
        missed_count, ranges = seq - last_seq - 1, self._skipped_ids[symbol]
        while ranges and ranges[0].stop <= seq:
            skipped = ranges.popleft()
            missed_count -= len(range(max(skipped.start, last_seq + 1), skipped.stop))
        if missed_count > 0:
            message = f"Missed trades of {symbol!r} between trade ids {last_seq} and {seq}."
            self.report_error("missed", message, missed_count)
