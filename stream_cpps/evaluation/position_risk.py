"""The current risk of real positions, beside its backtest."""

from dataclasses import dataclass
from typing import Any

import msgspec
import polars as pl

from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.evaluation.summary import JSON_VERSION, SummaryStatistics, convert_to_records
from stream_cpps.events import Risk


@dataclass(frozen=True, eq=False, kw_only=True)
class PositionRisk:
    """Amounts are in the prices' currency. docs/results.md defines the columns."""

    time: int  # of the last price
    positions_time: int | None  # of the last snapshot, if the positions have times
    risks: list[Risk]  # by level and horizon; `positions` has the contributions to the first
    positions: pl.DataFrame
    last_outcome: dict[str, Any] | None  # the latest scored row of `Result.risk`, of the first pair
    summary: SummaryStatistics
    notes: tuple[str, ...]

    @property
    def market_value(self) -> float:
        return self.risks[0].market_value

    @property
    def gross_value(self) -> float:
        return float(self.positions["market_value"].abs().sum())

    def to_json(self) -> str:
        fields = "confidence", "horizon", "value_at_risk", "expected_shortfall", "contributions"
        snapshot_time = self.positions_time
        document = {
            "version": JSON_VERSION,
            "time": format_rfc3339(self.time),
            "positions_time": None if snapshot_time is None else format_rfc3339(snapshot_time),
            "market_value": self.market_value,
            "gross_value": self.gross_value,
            "risk": [{name: getattr(risk, name) for name in fields} for risk in self.risks],
            "positions": convert_to_records(self.positions),
            "backtest": convert_to_records(self.summary.risk),
            "exceptions": convert_to_records(self.summary.risk_exceptions),
            "valid": self.summary.valid,
            "notes": self.notes,
            "settings": self.summary.settings.to_builtins(),
        }
        return msgspec.json.encode(document).decode()
