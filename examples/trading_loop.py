"""An asyncio trading loop, with a simulated broker that fills in part and rejects some orders.

`get_orders` starts from the real positions, so the next round's orders make up for what was not
filled. To trade live, put `Mqtt(url)`, or any async iterable of `Tick`, in place of `Replay`.
"""

import asyncio
import random
from contextlib import aclosing

from stream_cpps import Alarm, Engine, Interval, Replay, Selection, synthetic_ticks


class OrderRejectedError(Exception):
    pass


class SimulatedBroker:
    """Orders are immediate-or-cancel: the part that is not filled does not stay open."""

    def __init__(self) -> None:
        self.prices: dict[str, float] = {}
        self._random = random.Random(0)

    async def submit_order(self, symbol: str, quantity: float) -> tuple[float, float]:
        """Return the filled quantity and its price, 5 bp worse than the last one."""
        await asyncio.sleep(0.001)
        if self._random.random() < 0.25:
            raise OrderRejectedError("no liquidity")
        filled = round(quantity * self._random.choice([0.4, 0.7, 1.0]))
        return filled, self.prices[symbol] * (1.0005 if quantity > 0 else 0.9995)


async def execute_orders(engine: Engine, broker: SimulatedBroker) -> None:
    orders = engine.get_orders(lot_size=1, min_value=2000)
    for symbol, quantity in sorted(orders.items(), key=lambda order: order[1]):  # sales first
        if quantity > 0 and quantity * broker.prices[symbol] > engine.cash:
            continue  # it counted on a sale that was not filled
        try:
            filled, price = await broker.submit_order(symbol, quantity)
        except OrderRejectedError as error:
            print(f"{symbol} {quantity:+}: rejected, {error}")
        else:
            engine.apply_fill(symbol, filled, price)
            print(f"{symbol} {quantity:+}: filled {filled:+} at {price:.2f}")


async def run_trading_loop() -> None:
    # Synthetic minute bars. The volatility of SYN0 rises fivefold, so the rule sells some of it.
    volatility = [[0.002, 0.003, 0.004, 0.005]] * 450 + [[0.01, 0.003, 0.004, 0.005]] * 50
    ticks = synthetic_ticks(500, symbols=4, volatility=volatility)
    history, live = ticks[: 400 * 4], ticks[400 * 4 :]

    engine, broker = Engine(), SimulatedBroker()
    engine.run(history)
    engine.set_positions({"SYN3": 300}, cash=70_000)  # as the broker reports them

    # Orders are awaited, so none is open when `get_orders` is next called.
    async with aclosing(engine.stream(Replay(live))) as events:
        async for event in events:
            match event:
                case Interval():
                    broker.prices[event.symbol] = event.price
                case Selection():
                    await execute_orders(engine, broker)
                case Alarm():
                    print(f"{event.symbol}: {event.detail}")

    print(f"Positions {engine.positions}, cash {engine.cash:,.2f}")
    print(f"99% VaR over the next minute: {engine.get_risk().value_at_risk:,.2f}")


asyncio.run(run_trading_loop())
