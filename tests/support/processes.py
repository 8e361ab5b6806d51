"""Child processes, and polling for their effects."""

import asyncio
import subprocess
import time


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"condition was false for {timeout} s"
        time.sleep(0.02)


class ChildProcess:
    """A restartable child process that is killed at the end of a `with` block."""

    def __init__(self, command, log_path):
        self.command, self.log_path = [*map(str, command)], log_path

    def start(self):
        with open(self.log_path, "ab") as log:
            self.child = subprocess.Popen(self.command, stderr=log)
        return self

    def kill(self):
        self.child.kill()
        self.child.wait()

    def stop(self):
        self.child.terminate()
        return self.child.wait(60)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


async def wait_until_async(condition, timeout=60):
    async with asyncio.timeout(timeout):
        while not condition():
            await asyncio.sleep(0.01)
