"""Searching the memory of a scenario's own processes."""

import contextlib
import os
import re
from pathlib import Path
from typing import Iterable, NamedTuple

PIECE = 16
PAGE = 4096
MAPPING = r"^(\w+)-(\w+) (r\S+) \S+ \S+ \d+ *(.*)\n(?:.*\n)*?VmFlags:(.*)"


class Mapping(NamedTuple):
    name: str
    size: int
    dumped: bool  # a core dump would hold it


def is_sanitized(pid: int) -> bool:
    return re.search(rb"__[at]san_init", Path(f"/proc/{pid}/exe").read_bytes()) is not None


def _contents(memory: int, pagemap: int, first: int, end: int) -> bytes:
    """The pages that exist, in memory or swap, with long runs of zeros at their ends cut short."""
    states = os.pread(pagemap, (end - first) // PAGE * 8, first // PAGE * 8)[7::8]
    pages = []
    for run in re.finditer(rb"[\x40-\xff]+", states):
        with contextlib.suppress(OSError):  # a device's, or unmapped since
            data = os.pread(memory, len(run[0]) * PAGE, first + run.start() * PAGE)
            pages += [data[at:at + len(data[at:at + PAGE].rstrip(b"\0")) + PIECE][:PAGE]
                      for at in range(0, len(data), PAGE)]
    return b"".join(pages)


def find_secrets(pid: int, secrets: Iterable[bytes]) -> list[Mapping]:
    """Each mapping that holds any 16-byte piece of a secret."""
    pieces = {secret[at:at + PIECE] for secret in secrets
              for at in range(0, len(secret) - PIECE + 1, PIECE)}
    assert pieces
    process = Path(f"/proc/{pid}")
    found = []
    with open(process / "mem", "rb") as memory, open(process / "pagemap", "rb") as pagemap:
        for first, end, rights, name, flags in re.findall(MAPPING, (process / "smaps").read_text(),
                                                          re.MULTILINE):
            if "w" in rights or "memfd" in name or not name.startswith("/"):
                data = _contents(memory.fileno(), pagemap.fileno(), int(first, 16), int(end, 16))
                if any(piece in data for piece in pieces):
                    found.append(Mapping(name, int(end, 16) - int(first, 16), " dd" not in flags))
    return found
