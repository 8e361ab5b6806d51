"""File discovery, decompression and text decoding."""

import glob
import io
import json
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any
from urllib.parse import unquote

from xopen import xopen

from stream_cpps.errors import InputError
from stream_cpps.io.options import format_option
from stream_cpps.io.schema.aliases import ENCODINGS
from stream_cpps.io.schema.column_names import get_field

BLOCK_CHARACTERS = 4 * 2**20  # also the maximum line length
MAX_ARCHIVE_MEMBERS = 100_000
MAX_IN_MEMORY_BYTES = 2**30  # decompressed, for formats that cannot be streamed
_FORMATS = "csv|tsv|tab|txt|dat|parquet|pq|arrow|ipc|feather|jsonl?|ndjson|xlsx"
_SUFFIXES = re.compile(rf"(\.({_FORMATS}|gz|bz2|xz|zst|zip))+$", re.IGNORECASE)


@dataclass
class Source:
    """A byte stream that can be reopened. `path` is set unless it is an archive member."""

    name: str
    symbol: str
    open_raw: Callable[[], IO[bytes]]
    path: Path | str | None = None

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        try:
            with self.open_raw() as raw, xopen(raw, "rb", threads=0) as stream:
                yield stream
        except ValueError:
            raise
        except Exception as error:  # each codec has its own exception types
            cause = getattr(error, "strerror", None) or f"it is corrupt or truncated ({error})"
            raise InputError(f"{self.name} cannot be read: {cause}.") from None

    def read_bytes(self, limit: int = MAX_IN_MEMORY_BYTES + 1) -> bytes:
        with self.open_stream() as stream:
            self.check_size(len(data := stream.read(limit)))
        return data

    def check_size(self, size: int) -> None:
        if size > MAX_IN_MEMORY_BYTES:
            raise InputError(f"{self.name} is over 1 GB decompressed. Save it as CSV or Parquet.")

    def read_text_blocks(self, encoding: str) -> Iterator[tuple[int, str]]:
        """Yield blocks of whole lines, each with the number of its first line."""
        line, detected = 1, json.detect_encoding(self.read_bytes(4))  # UTF-16 and byte-order marks
        encoding = encoding if detected == "utf-8" else detected
        with self.open_stream() as stream, io.TextIOWrapper(stream, encoding) as file:
            try:
                while text := file.read(BLOCK_CHARACTERS):
                    text += _read_to_row_end(file, text)
                    self._check_block(line, text)
                    yield line, text.replace("\ufeff", "")  # concatenated files each have a mark
                    line += text.count("\n")
            except UnicodeError:
                raise self._make_encoding_error(encoding.removesuffix("-sig")) from None

    def _make_encoding_error(self, encoding: str) -> InputError:
        """Suggest the encodings that decode the file and give the most known column names."""
        data, scores, previews = self.read_bytes(BLOCK_CHARACTERS), {}, dict[str, str]()
        for candidate in ENCODINGS:
            if "\ufffd" not in (text := data.decode(candidate, "replace"))[:-1]:
                cells = re.split(r'[,;\t|"\r\n]', text)
                scores[candidate] = sum(1 for cell in cells[:200] if get_field(cell))
                previews[candidate] = next((cell[:20] for cell in cells if not cell.isascii()), "")
        best = {previews[e]: e for e in reversed(scores) if scores[e] == max(scores.values())}
        options = [f"{format_option('encoding', e)} for {text!r}" for text, e in best.items()]
        advice = f"give {', or '.join(options)}" if options else "save it as UTF-8"
        return InputError(f"{self.name} is not {encoding} text. If it is text, {advice}.")

    def _check_block(self, line: int, text: str) -> None:
        if (offset := text.find("\0")) >= 0:
            cause = "there is a zero byte, so the file is binary or corrupt"
        elif len(text) - (offset := text.rfind("\n", 0, -1) + 1) > BLOCK_CHARACTERS:
            cause = f"the line is over the limit of {BLOCK_CHARACTERS:,} characters"
        elif len(text) >= BLOCK_CHARACTERS and text.isspace():
            cause = f"{BLOCK_CHARACTERS:,} blank characters precede this line"
        else:
            return
        raise InputError(f"{self.name}, line {line + text.count('\n', 0, offset)}: {cause}.")


def _read_to_row_end(file: IO[str], text: str) -> str:
    """Read to the end of the line, and up to 100 more lines while a quoted cell is open."""
    rest = file.readline(BLOCK_CHARACTERS + 1)
    quote_count = text.count('"') if '"' in text else 0
    for _ in range(100):
        if (quote_count + rest.count('"')) % 2 == 0 or len(rest) > BLOCK_CHARACTERS:
            break
        rest += file.readline(BLOCK_CHARACTERS + 1)
    return rest


def _is_price_file(path: PurePath) -> bool:
    is_ignored = re.search(r"(?i)(^|/)(\.|__|~\$|(readme|licen[sc]e)\.\w+$)", path.as_posix())
    return bool(_SUFFIXES.search(path.name)) and not is_ignored


def _expand_path(name: str) -> list[Path]:
    path = Path(name).expanduser()
    if path.is_dir():
        files = [p for p in path.rglob("*") if _is_price_file(p.relative_to(path)) and p.is_file()]
        if not files:
            raise InputError(f"The directory {name} contains no CSV, Parquet or other price file.")
        return sorted(files)
    if name == "-" or path.exists():
        return [path]
    if not (matches := sorted(glob.glob(str(path), recursive=True))):
        raise InputError(f"There is no file {name}.")
    return [file for match in matches for file in _expand_path(match)]


def find_files(paths: Any) -> list[Path]:
    """Return the distinct files matched by a path, glob or directory, or by a list of them."""
    names = map(os.fspath, paths if isinstance(paths, list | tuple) else [paths])
    return list({file.resolve(): file for name in names for file in _expand_path(name)}.values())


def _get_default_symbol(path: PurePath) -> str:
    """Return the file's name, or AAPL in a partitioned path such as symbol=AAPL/0.parquet."""
    partition = re.search(r"(?:^|/)(?:symbol|ticker)=([^/]+)/", path.as_posix())
    symbol = unquote(partition[1]) if partition else _SUFFIXES.sub("", path.name) or path.name
    return symbol.encode(errors="replace").decode()


def _open_path(path: Path | str) -> IO[bytes]:
    # Opened by descriptor, the file has no name, so its content determines the codec.
    return os.fdopen(os.open(path, os.O_RDONLY), "rb")


def _copy_pipe(path: Path) -> Source:
    """Copy a pipe to a temporary file, since inference may need a full pass before parsing."""
    with tempfile.NamedTemporaryFile(delete=False) as copy:
        source = Source("standard input", "stdin", partial(_open_path, copy.name), copy.name)
        weakref.finalize(source.open_raw, os.unlink, copy.name)
        with open(os.dup(sys.stdin.fileno()) if str(path) == "-" else path, "rb") as pipe:
            shutil.copyfileobj(pipe, copy)
    return source


def open_sources(path: Path) -> list[Source]:
    """Return a file as a source, or the price files in it if it is a zip archive."""
    source = Source(str(path), _get_default_symbol(path), partial(_open_path, path), path)
    source = _copy_pipe(path) if str(path) == "-" or path.is_fifo() else source
    if not source.read_bytes(4).startswith(b"PK\x03\x04"):
        return [source]
    with source.open_stream():
        archive = zipfile.ZipFile(str(source.path))  # closed when its members are collected
    if "xl/workbook.xml" in archive.namelist():
        return [source]
    names = sorted(name for name in archive.namelist() if _is_price_file(PurePath(name)))
    if not 0 < len(names) <= MAX_ARCHIVE_MEMBERS:
        raise InputError(f"{source.name} must contain 1 to {MAX_ARCHIVE_MEMBERS:,} price files.")
    members = ((name, _get_default_symbol(PurePath(name))) for name in names)
    return [Source(f"{source.name}/{n}", symbol, partial(archive.open, n)) for n, symbol in members]
