"""The recent events that the dashboard shows, in bounded memory."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from struct import Struct

from stream_cpps.config.settings import Settings
from stream_cpps.events import Alarm, Event, Interval, Rejected, Risk, Selection

WINDOW = 250  # steps per symbol, for the chart and the rolling coverage
MAX_ALARMS = 100

# time, price, lower, upper, matured_return, outcome: 41 bytes, where an `Interval` takes about 330
_STEP = Struct("qddddB")
_WINDOW_BYTES = WINDOW * _STEP.size
_MAX_BYTES = _WINDOW_BYTES + 16 * _STEP.size  # so that trimming is amortised
_MISSED, _COVERED, _NOT_MATURED = range(3)

type Step = tuple[int, float, float, float, float, bool | None]


class EventHistory:
    """Keeps intervals and VaR exceptions of the first level and horizon in `settings`."""

    def __init__(self, settings: Settings) -> None:
        self.confidence, self.horizon = settings.confidences[0], settings.horizons[0]
        self._has_one_pair = len(settings.alphas) == len(settings.horizons) == 1
        self._steps: defaultdict[str, bytearray] = defaultdict(bytearray)
        self.selection: Selection | None = None
        self.alarms: deque[Alarm] = deque(maxlen=MAX_ALARMS)
        self.alarm_count = self.rejected_count = 0
        self.risk_confidence = settings.risk.confidence[0]
        self.risk_horizon = settings.risk.horizon[0]
        self.exception_count = self.matured_risk_count = 0

    def record_events(self, events: Iterable[Event]) -> None:
        """Cost: O(1) per event. This is on the service's critical path, so it is one flat loop."""
        steps_by_symbol, pack, has_one_pair = self._steps, _STEP.pack, self._has_one_pair
        for event in events:
            if type(event) is Interval:
                if has_one_pair or self._is_first_pair(event):
                    matured_return, covered = event.matured_return, event.matured_covered
                    steps = steps_by_symbol[event.symbol]
                    steps += pack(
                        event.time, event.price, event.lower, event.upper,
                        math.nan if matured_return is None else matured_return,
                        _NOT_MATURED if covered is None else covered,
                    )  # fmt: skip
                    if len(steps) > _MAX_BYTES:
                        del steps[:-_WINDOW_BYTES]
            elif type(event) is Risk:
                if event.horizon == self.risk_horizon and event.confidence == self.risk_confidence:
                    self.exception_count += event.matured_exception is True
                    self.matured_risk_count += event.matured_exception is not None
            elif type(event) is Selection:
                self.selection = event
            elif type(event) is Alarm:
                self.alarms.append(event)
                self.alarm_count += 1
            elif type(event) is Rejected:
                self.rejected_count += 1

    def _is_first_pair(self, interval: Interval) -> bool:
        return interval.horizon == self.horizon and interval.confidence == self.confidence

    def count_outcomes(self, symbol: str) -> tuple[int, int]:
        """Return how many intervals in the window were covered, and how many have matured."""
        outcomes = self._steps.get(symbol, b"")[:: -_STEP.size][:WINDOW]  # each last byte
        covered_count = outcomes.count(_COVERED)
        return covered_count, covered_count + outcomes.count(_MISSED)

    def get_steps(self, symbol: str) -> list[Step]:
        """Return the window, oldest first, with times in ms since the epoch."""
        records = _STEP.iter_unpack(self._steps.get(symbol, b"")[-_WINDOW_BYTES:])
        return [
            (time // 10**6, price, lower, upper, matured_return, (False, True, None)[outcome])
            for time, price, lower, upper, matured_return, outcome in records
        ]
