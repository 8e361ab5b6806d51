"""Kill the service, restart the broker and drop connections, then compare with one engine.

python -m benchmarks.live_crash [KILLS]
"""

import sys
import tempfile
from pathlib import Path

from benchmarks.timing import print_table
from tests.support.crash_trial import run_crash_trial

kills = int(sys.argv[1]) if sys.argv[1:] else 50
with tempfile.TemporaryDirectory() as directory:
    expected, subscriber = run_crash_trial(
        Path(directory), kills, kills // 10, kills // 10, rate=1000
    )
lost = len(expected.keys() - subscriber.events.keys())
wrong = sum(event != expected.get(seq) for seq, event in subscriber.events.items())
row = {
    "Kills": kills,
    "Broker restarts": kills // 10,
    "Disconnects": kills // 10,
    "Events": len(expected),
    "Lost": lost,
    "Wrong": wrong,
    "Resent": subscriber.duplicate_count,
    "Same `seq`, other content": subscriber.conflict_count,
}
print_table(list(row), [[f"{count:,}" for count in row.values()]])
sys.exit(bool(lost or wrong or subscriber.conflict_count))
