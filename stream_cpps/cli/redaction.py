"""Keep the password of a misplaced or mistyped URL out of error messages."""

import io
import re
import sys

_PASSWORD = re.compile(r"(?<=\S:)\S+(?=@)|(?<=password=)[^\s'\"]+")


class _RedactingStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(_PASSWORD.sub("***", text))
        return len(text)


def redact_passwords() -> None:
    """Filter standard error, if an argument has a password. Any library may quote an argument."""
    if any(map(_PASSWORD.search, sys.argv[1:])):
        encoding, errors = sys.stderr.encoding, sys.stderr.errors
        sys.stderr = _RedactingStream(sys.stderr.buffer, encoding, errors, line_buffering=True)
