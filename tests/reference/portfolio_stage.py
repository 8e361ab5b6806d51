"""Converts the symbols' steps to stale alarms, selections and risk."""

from tests.reference.portfolio import Portfolio
from tests.reference.risk import RiskModel
from tests.reference.rounds import Rounds


class PortfolioStage:
    def __init__(self, emit_event, universe, has_bars, selector, book, get_cost):
        self.emit_event, self.universe = emit_event, universe
        self.rounds, self.risk = Rounds(has_bars), RiskModel(universe)
        self.portfolio = Portfolio(universe, selector, book, get_cost)
        self.has_interval = self.has_bad_print = False

    def raise_alarm(self, time, symbol, kind):
        self.emit_event("alarm", time, symbol=symbol, kind=kind, ratio=None)

    def set_positions(self, positions):
        self.risk.positions = {symbol: size for symbol, size in positions.items() if size}
        for symbol in self.risk.positions:
            if symbol in self.universe.parked_assets:
                self.universe.list_symbol(symbol)

    def close_round_before(self, time, symbol=None):
        if self.rounds.ends_before(time, symbol):
            self.close_round()

    def record_step(self, time, symbol, step, is_restart, alarm_kinds):
        if is_restart and self.universe.parked_assets.pop(symbol, None):
            self.rounds.forget_symbol(symbol)
        self.universe.list_symbol(symbol)
        self.universe.assets[symbol].record_step(step, "frozen" in alarm_kinds)
        self.has_interval |= step.is_issued
        self.has_bad_print |= "bad_print" in alarm_kinds
        stale_symbols = self.rounds.record_step(time, symbol)
        for other in self.universe.assets:
            if other in stale_symbols:
                self.raise_alarm(time, other, "stale")
        if self.rounds.is_complete() and not self.rounds.has_bars:
            self.close_round()

    def close_round(self):
        time = self.rounds.time
        self.universe.close_round(self.rounds.live, *self.rounds.close_round())
        if self.has_interval and not self.universe.differences:
            alarms, selection = self.portfolio.process_round()
            for symbol, kind in alarms:
                self.raise_alarm(time, symbol, kind)
            self.emit_event("selection", time, **selection)
        if self.has_interval:
            unpriced_symbol, risks = self.risk.process_round(self.has_bad_print)
            if unpriced_symbol:
                self.raise_alarm(time, unpriced_symbol, "unpriced")
            for risk in risks:
                self.emit_event("risk", time, **risk)
        self.universe.park_all_except(self.rounds.live | self.risk.get_required_symbols())
        self.has_bad_print = False
