"""Background processes whose output goes to a file, and waiting for things to happen."""

import re
import subprocess
import time
from pathlib import Path
from signal import SIGTERM
from typing import Callable, Mapping, Optional, Sequence, TypeVar

T = TypeVar("T")

# Long enough for a machine that is busy with other scenarios. Only a failure takes this long.
PATIENCE = 30.0


def wait_for(condition: Callable[[], Optional[T]], what: str, timeout: float = PATIENCE) -> T:
    """Polls until `condition` gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        result = condition()
        if result:
            return result
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)


def process_status(pid: object) -> dict[str, list[str]]:
    """The words of each line of /proc/PID/status."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, value in (line.split(":", 1) for line in lines)}


def is_asleep(pid: int) -> bool:
    """Whether a process's main thread waits for something, such as input."""
    return process_status(pid)["State"][0] == "S"


class Process:
    def __init__(self, name: str, command: Sequence[str], directory: Path,
                 env: Optional[Mapping[str, str]] = None) -> None:
        self.name = name
        self.log_files = [directory / f"{name}.out"]
        with open(self.log_files[0], "ab") as output:
            self.popen = subprocess.Popen(command, cwd=directory, env=env, stdout=output,
                                          stderr=output, stdin=subprocess.DEVNULL)
        self.pid = self.popen.pid
        self.signals_sent: set[int] = set()

    @property
    def running(self) -> bool:
        return self.popen.poll() is None

    def log(self) -> str:
        return "".join(path.read_text(errors="replace") for path in self.log_files if path.exists())

    def count(self, pattern: str) -> int:
        """How often a regular expression matches in the log."""
        return len(re.findall(pattern, self.log(), re.MULTILINE))

    def wait_log(self, pattern: str, count: int = 1, timeout: float = PATIENCE) -> re.Match[str]:
        """Returns the count-th match in the log. Gives up early if the process has failed."""
        def found() -> Optional[re.Match[str]]:
            status = self.popen.poll()
            matches = list(re.finditer(pattern, self.log(), re.MULTILINE))
            if len(matches) >= count:
                return matches[count - 1]
            assert not status, f"{self.name} ended with status {status} before logging {pattern!r}"
            return None
        return wait_for(found, f"{self.name} to log {pattern!r} {count} time(s)", timeout)

    def signal(self, number: int) -> None:
        self.signals_sent.add(number)
        self.popen.send_signal(number)

    def wait(self, timeout: float = PATIENCE) -> int:
        """Waits for the end, and returns the exit status (minus the signal, if one killed it)."""
        try:
            return self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{self.name} still runs after {timeout:g} s") from None

    def stop(self, number: int = SIGTERM) -> int:
        self.signal(number)
        return self.wait()

    def faults(self) -> list[str]:
        """What went wrong in this process that no test asked for."""
        return []
