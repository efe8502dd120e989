"""This end of the line to an agent: starting it, making it root, and asking it things."""

import collections
import contextlib
import getpass
import json
import queue
import shlex
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional, Sequence

from . import agent

# It skips lines up to the agent's text, so that a password which sudo did not take is never run.
PYTHON = ["python3", "-I", "-c",
          'import json,sys;exec(json.loads(next(l for l in sys.stdin if l[:6]=="agent ")[6:]))']
SSH_OPTIONS = ["-T", "-a", "-x", "-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none"]
# Ctrl-C must not end ssh, which still has to bring word that the host is tidy.
DEAF = ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]
# A network namespace that ends with its processes, and has its own /sys but the machine's cgroups.
NAMESPACE = ["unshare", "--net", "--mount", "sh", "-ec",
             "cd /sys/fs/cgroup; mount -n -t sysfs sys /sys;"
             'mount -n --no-canonicalize --rbind . /sys/fs/cgroup; exec "$@"', "sh"]


class Failure(Exception):
    """Something did not work, and the message says what."""


class Lost(Exception):
    """The line to an agent is gone."""


def plain(value: Any) -> Any:
    """Takes out of a host's text whatever a terminal would act on."""
    if isinstance(value, str):
        return "".join(letter if letter.isprintable() or letter in "\n\t" else "?"
                       for letter in value.replace("\r\n", "\n"))
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else value


def last_lines(text: str, count: int = 3) -> str:
    return " / ".join(line.strip()[:300] for line in text.strip().splitlines()[-count:])


@dataclass
class Done:
    status: Optional[int]
    out: str
    err: str

    @property
    def complaint(self) -> str:
        return last_lines(self.out + self.err) or "it said nothing"

    def json(self) -> Any:
        return plain(json.loads(self.out or "[]"))


class Remote:
    def __init__(self, name: str, ssh: Optional[Sequence[str]], patience: int) -> None:
        """With no `ssh`, the host is a new namespace on this machine."""
        self.name, self.patience = name, patience
        self.ssh_connection: Optional[str] = None
        self.pid = 0
        self._answers: "queue.Queue[dict[str, Any]]" = queue.Queue()
        self._errors: collections.deque[str] = collections.deque(maxlen=3)
        self._writing = threading.Lock()
        self._heard: Optional[float] = None  # None until there are heartbeats
        self._left: Optional[list[str]] = None
        command = [*NAMESPACE, sys.executable, *PYTHON[1:]] if ssh is None else [
            *ssh, *SSH_OPTIONS, "-o", f"ConnectTimeout={patience}", "-o",
            f"ServerAliveInterval={patience}", "--", name, shlex.join(PYTHON)]
        self._process = subprocess.Popen(
            DEAF + command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            text=True, errors="replace")
        self._readers = [threading.Thread(target=read, daemon=True)
                         for read in (self._read_answers, self._read_errors)]
        for reader in self._readers:
            reader.start()

    def _read_answers(self) -> None:
        for line in self._process.stdout or ():
            with contextlib.suppress(ValueError):
                message = plain(json.loads(line.partition(agent.MARK)[2]))
                self._heard = self._heard and time.monotonic()
                if "left" in message:
                    self._left = message["left"]
                elif message:
                    self._answers.put(message)

    def _read_errors(self) -> None:
        self._errors.extend(plain(line) for line in self._process.stderr or ())

    def _send(self, line: str) -> None:
        """A line that is gone shows when the answer is awaited."""
        assert self._process.stdin
        with self._writing, contextlib.suppress(OSError, ValueError):
            self._process.stdin.write(line + "\n")
            self._process.stdin.flush()

    def _beat(self) -> None:
        while self._process.poll() is None:
            self._send("")
            time.sleep(min(self.patience / 10, 2))

    def _is_silent(self) -> bool:
        return self._heard is not None and time.monotonic() - self._heard > self.patience

    def ask(self, request: str, *arguments: object) -> Any:
        self._send(json.dumps([request, arguments]))
        while True:
            ended = not self._readers[0].is_alive()
            with contextlib.suppress(queue.Empty):
                message = self._answers.get(timeout=0.1)
                if "error" in message:
                    raise Failure(f"{self.name}: {message['error']}")
                return message["answer"]
            if ended:
                self._readers[1].join(1)
                raise Lost(f"{'lost' if self._heard else 'cannot run python3 on'} {self.name}: "
                           f"{last_lines(''.join(self._errors)) or 'the connection ended'}")
            if self._is_silent():
                raise Lost(f"lost {self.name}: it has been silent for {self.patience} s")

    def _hello(self) -> Any:
        self._send("agent " + json.dumps(Path(agent.__file__).read_text()))
        return self.ask("hello")

    def _sudo(self) -> None:
        sudo, password = ["sudo", "-n"], ""
        try:
            complaint = self.ask("try_sudo", [*sudo, *PYTHON[:-1], ""], password)
        except Failure:
            raise Failure(f"{self.name}: log in as root, or install sudo there") from None
        if complaint and "password is required" in complaint and sys.stdin.isatty():
            sudo = ["sudo", "-k", "-S", "-p", ""]
            password = getpass.getpass(f"Password for sudo on {self.name}: ") + "\n"
            complaint = self.ask("try_sudo", [*sudo, *PYTHON[:-1], ""], password)
        if complaint is not None:
            raise Failure(f"{self.name}: cannot become root: {last_lines(complaint)}")
        self.ask("become", sudo + PYTHON)
        if password:
            self._send(password[:-1])

    def begin(self, path: Sequence[str]) -> None:
        hello = self._hello()
        self.ssh_connection = hello["ssh"]  # sudo does not pass it on
        if hello["uid"] != 0:
            self._sudo()
            hello = self._hello()
        self.pid = hello["pid"]
        if not self.ask("begin", path, self.patience):
            raise Failure(f"{self.name} is in use by penstock-bench already: either both names "
                          "lead to one machine, or another run has not ended")
        self._heard = time.monotonic()
        threading.Thread(target=self._beat, daemon=True).start()

    def start(self, *command: object, text: Optional[agent.Input] = None) -> int:
        return int(self.ask("start", [str(word) for word in command], text or []))

    def wait(self, pid: int, seconds: float = 0, words: str = "") -> Done:
        """`seconds` is how long it should take. It is given the usual patience on top."""
        return Done(**self.ask("wait", pid, seconds + self.patience, words))

    def attempt(self, *command: object, text: Optional[agent.Input] = None) -> Done:
        return self.wait(self.start(*command, text=text))

    def run(self, *command: object, text: Optional[agent.Input] = None) -> Done:
        done = self.attempt(*command, text=text)
        if done.status != 0:
            raise Failure(f"{self.name}: {shlex.join(map(str, command))}: {done.complaint}")
        return done

    def read(self, *paths: str) -> list[str]:
        return list(self.ask("read", paths))

    def hang_up(self) -> None:
        """Tells the agent to undo everything and end."""
        assert self._process.stdin
        with self._writing, contextlib.suppress(OSError):
            self._process.stdin.close()

    def last_words(self) -> Optional[list[str]]:
        """After hang_up(): the host's interfaces once all was undone, if it could say."""
        if self._heard is None:
            self._readers[0].join(1)
        elif not self._is_silent():
            self._readers[0].join(self.patience + 2 * agent.STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        return self._left
