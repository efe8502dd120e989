"""What a daemon and its children have used."""

import contextlib
import re
from pathlib import Path

from harness import Daemon


def _processes(daemon: Daemon) -> list[Path]:
    return [Path(f"/proc/{pid}") for pid in (daemon.pid, *daemon.children().values())]


def cpu_seconds(daemon: Daemon) -> float:
    nanoseconds = 0
    for process in _processes(daemon):
        for task in process.glob("task/*/schedstat"):
            with contextlib.suppress(OSError):
                nanoseconds += int(task.read_text().split()[0])
    return nanoseconds / 1e9


def resident_bytes(daemon: Daemon) -> int:
    """Pages that the processes share are counted for each, and so are hugepages."""
    return sum(1024 * int(size) for process in _processes(daemon) for size in re.findall(
        r"^(?:VmRSS|HugetlbPages):\s+(\d+)", (process / "status").read_text(), re.MULTILINE))
