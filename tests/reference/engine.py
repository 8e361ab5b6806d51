"""Converts ticks to event dicts."""

import math
from functools import partial

from tests.reference.clock import Clock, SymbolTimeline
from tests.reference.portfolio_stage import PortfolioStage
from tests.reference.symbol import Symbol
from tests.reference.universe import Universe


class Engine:
    """Without a `selector` there are no rounds. `symbol_settings` are keywords of `Symbol`."""

    def __init__(
        self, alpha=0.1, horizon=1, warmup=20, every=None, selector=None, book=None, cost=0.0005,
        costs=None, **symbol_settings,
    ):  # fmt: skip
        alphas, horizons = (x if isinstance(x, list) else [x] for x in (alpha, horizon))
        self.create_model = partial(Symbol, alphas, horizons, warmup, **symbol_settings)
        self.every, self.differences = every, symbol_settings.get("differences", False)
        self.clock, self.timelines, self.events = Clock(), {}, []
        self.bar_start, self.bar_end, self.bars = -math.inf, -math.inf, {}
        tails = symbol_settings.get("tails", "symmetric")
        self.portfolio_stage = selector and PortfolioStage(
            self.emit_event,
            Universe(alphas[0], horizons[0], tails, self.differences),
            bool(every),
            selector,
            book,
            lambda symbol: (costs or {}).get(symbol, cost),
        )

    def emit_event(self, name, time, **fields):
        self.events.append({"type": name, "seq": len(self.events), "time": time, **fields})

    def update(self, time, symbol, price, high=None, low=None, forecast=None):
        start = len(self.events)
        if reason := self.validate_price(price) or self.validate_time(time, symbol):
            self.emit_event("rejected", time, symbol=symbol, reason=reason)
            return self.events[start:]
        if self.every and time >= self.bar_end:
            self.close_bars(time)
        self.clock.record_tick(time, symbol)
        if symbol not in self.timelines:
            self.timelines[symbol] = SymbolTimeline(time, self.create_model)
        self.timelines[symbol].record_tick(time)
        prices = [price, high, low] if high and low and low <= high else [price]
        if self.every:
            earlier, _ = self.bars.get(symbol, ([], None))
            self.bars[symbol] = (prices + earlier, forecast)
        else:
            self.process_step(time, symbol, prices, forecast)
        return self.events[start:]

    def validate_price(self, price):
        if math.isnan(price):
            return "price is not a number"
        if math.isinf(price):
            return "price is infinite"
        return "price is zero or negative" if price <= 0 and not self.differences else None

    def validate_time(self, time, symbol):
        if jump := self.clock.revert_false_jump(time, symbol):
            self.emit_event("alarm", time, symbol=jump.symbol, kind="stamp", ratio=None)
            for timeline in self.timelines.values():
                timeline.revert_jump(jump)
            if self.every:  # the bar of the jump's origin has closed, so it joins the next
                self.bar_start = jump.origin // self.every * self.every
                self.bar_end = self.bar_start + 2 * self.every
            if self.portfolio_stage:
                self.portfolio_stage.rounds.rewind_to(time)
        last_time = self.timelines[symbol].time if symbol in self.timelines else time
        return "late" if time < max(last_time, self.bar_start) else None

    def close_bars(self, time):
        for symbol, (prices, forecast) in self.bars.items():
            self.process_step(self.bar_end, symbol, prices, forecast)
        if self.portfolio_stage and self.bars:
            self.portfolio_stage.close_round_before(self.bar_end + 1)
        self.bar_start, self.bars = time // self.every * self.every, {}
        self.bar_end = self.bar_start + self.every

    def process_step(self, time, symbol, prices, forecast):
        """`prices[0]` is the closing price."""
        timeline, stage = self.timelines[symbol], self.portfolio_stage
        if stage:
            stage.close_round_before(time, symbol)
        step, intervals, alarms = timeline.model.process_step(
            time, prices[0], max(prices), min(prices), forecast
        )
        for interval in intervals:
            self.emit_event("interval", time, symbol=symbol, **interval)
        for alarm in alarms:
            self.emit_event("alarm", time, symbol=symbol, **alarm)
        if stage:
            alarm_kinds = [alarm["kind"] for alarm in alarms]
            stage.record_step(time, symbol, step, timeline.is_restarted, alarm_kinds)
        timeline.is_restarted = False
