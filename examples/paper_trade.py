"""Paper-trade the selections that `stream-cpps live` publishes.

    python examples/paper_trade.py localhost 1883

With no arguments, it trades the sample's last weeks through a broker of its own.
"""

import asyncio
import json
import sys

import aiomqtt

COST = 0.0005


class Account:
    """Fills each order at the symbol's next price, since a selection's own price is in the past."""

    def __init__(self, cash):
        self.cash, self.shares, self.prices, self.orders = cash, {}, {}, {}
        self.selection = {"seq": -1, "time": "", "weights": {}}
        self.last_seq = {}

    @property
    def equity(self):
        return self.cash + sum(count * self.prices[name] for name, count in self.shares.items())

    def handle_event(self, event):
        topic = event.get("symbol")
        if event["seq"] <= self.last_seq.get(topic, -1):  # events may come twice after a restart
            return
        self.last_seq[topic] = event["seq"]
        if event["type"] == "interval":
            self.prices[topic] = event["price"]
            if topic in self.orders and event["seq"] > self.selection["seq"]:
                self.fill_order(topic, self.orders.pop(topic), event["time"])
        elif event["weights"] != self.selection["weights"]:
            self.selection = event
            self.orders = dict.fromkeys(self.shares, 0.0) | event["weights"]

    def fill_order(self, symbol, weight, time):
        price = self.prices[symbol]
        change = weight * self.equity / price - self.shares.get(symbol, 0.0)
        self.cash -= change * price + COST * abs(change * price)
        self.shares[symbol] = self.shares.get(symbol, 0.0) + change
        if not weight:
            del self.shares[symbol]
        side = "buy " if change > 0 else "sell"
        print(f"{time} {side} {abs(change):,.0f} {symbol!r} at {price:g}; {self.equity:,.0f}")


async def run_trader(host, port=1883, subscribed=None):
    account = Account(100_000)
    async with aiomqtt.Client(host, int(port)) as client:
        await client.subscribe([("cpps/selection", 1), ("cpps/intervals/+", 1)])
        if subscribed:
            subscribed.set()
        async for message in client.messages:
            events = json.loads(message.payload)
            for event in events if isinstance(events, list) else [events]:
                account.handle_event(event)


async def run_with_embedded_broker():
    from stream_cpps import Engine, MaxForecast, Replay, read_ticks, sample_path
    from stream_cpps.live.embedded_broker import embedded_broker, find_free_port
    from stream_cpps.live.sinks import BrokerSink

    engine, ticks, port = (
        Engine(selector=MaxForecast()),
        read_ticks(sample_path()),
        find_free_port(),
    )
    engine.run(ticks[:-360])
    async with embedded_broker(port) as url:
        trader = asyncio.create_task(run_trader("127.0.0.1", port, subscribed := asyncio.Event()))
        await subscribed.wait()
        async with BrokerSink(url) as sink:
            async for event in engine.stream(Replay(ticks[-360:])):
                sink.send_events([event])
                await sink.wait_until_confirmed()
        await asyncio.sleep(0.5)
        trader.cancel()
        await asyncio.wait([trader])


if __name__ == "__main__":
    asyncio.run(run_trader(*sys.argv[1:]) if sys.argv[1:] else run_with_embedded_broker())
