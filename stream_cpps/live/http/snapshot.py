"""The document that the page polls."""

import heapq
import time
from typing import TYPE_CHECKING, Any

import msgspec

from stream_cpps.errors import UserError
from stream_cpps.events import Event, to_json
from stream_cpps.live.http.history import WINDOW, EventHistory

if TYPE_CHECKING:
    from stream_cpps.engine.engine import Engine

MIN_REFRESH_INTERVAL = 0.25  # seconds
MAX_REFRESH_INTERVAL = 2.0
MAX_CPU_FRACTION = 0.01
MAX_RANKED_ROWS = 50


def _embed_event(event: Event) -> msgspec.Raw:
    return msgspec.Raw(to_json(event))


def _select_largest(values: dict[str, float]) -> list[tuple[str, float]]:
    return heapq.nlargest(MAX_RANKED_ROWS, values.items(), key=lambda item: abs(item[1]))


class SnapshotCache:
    """Builds the snapshot on demand, at most once per `refresh_interval` for all clients."""

    def __init__(self, engine: Engine, history: EventHistory) -> None:
        self._engine, self._history = engine, history
        self._encoded, self._expiry_time = b"", 0.0
        self.refresh_interval = MIN_REFRESH_INTERVAL

    def get_snapshot(self) -> msgspec.Raw:
        if time.monotonic() >= self._expiry_time:
            start = time.thread_time()
            self._encoded = msgspec.json.encode(self._build_snapshot(), enc_hook=str)
            interval = (time.thread_time() - start) / MAX_CPU_FRACTION
            self.refresh_interval = min(max(interval, MIN_REFRESH_INTERVAL), MAX_REFRESH_INTERVAL)
            self._expiry_time = time.monotonic() + self.refresh_interval
        return msgspec.Raw(self._encoded)

    def _build_snapshot(self) -> dict[str, Any]:
        history = self._history
        return {
            "confidence": history.confidence,
            "horizon": history.horizon,
            "window": WINDOW,
            "differences": self._engine.settings.differences,
            "rows": self._build_rows(),
            "selection": self._summarise_selection(),
            "risk": self._summarise_risk(),
            "alarms": [_embed_event(alarm) for alarm in reversed(history.alarms)],
            "alarm_count": history.alarm_count,
            "rejected_count": history.rejected_count,
        }

    def _build_rows(self) -> list[tuple[Any, ...]]:
        """Return one row per symbol, in the order of `FIELDS` in static/table.js."""
        engine, history = self._engine, self._history
        weights = history.selection.weights if history.selection else {}
        positions, rows = engine.positions or {}, []
        for symbol in dict.fromkeys([*engine.symbols, *positions]):
            row: tuple[Any, ...] = (symbol, weights.get(symbol), positions.get(symbol))
            if interval := engine.get_interval(symbol):
                row += (interval.time // 10**6, interval.price, interval.lower, interval.upper)
                row += history.count_outcomes(symbol)
            rows.append(row)
        return rows

    def _summarise_selection(self) -> dict[str, Any] | None:
        if not (selection := self._history.selection):
            return None
        return {
            "largest": _select_largest(selection.weights),
            "count": len(selection.weights),
            "cash": 1 - sum(selection.weights.values()),
            "lower": selection.lower,
            "upper": selection.upper,
            "turnover": selection.turnover,
        }

    def _summarise_risk(self) -> dict[str, Any] | None:
        if (positions := self._engine.positions) is None:
            return None
        summary: dict[str, Any] = {"count": len(positions), "cash": self._engine.cash}
        history = self._history
        try:
            risk = self._engine.get_risk(
                confidence=history.risk_confidence, horizon=history.risk_horizon
            )
        except UserError as error:
            largest = [(symbol, None) for symbol, _ in _select_largest(positions)]
            return summary | {"error": str(error), "largest": largest}
        return summary | {
            "confidence": risk.confidence,
            "horizon": risk.horizon,
            "value_at_risk": risk.value_at_risk,
            "expected_shortfall": risk.expected_shortfall,
            "market_value": risk.market_value,
            "largest": _select_largest(risk.contributions),
            "stale": risk.stale,
            "exception_count": history.exception_count,
            "matured_count": history.matured_risk_count,
        }
