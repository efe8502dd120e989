"""A client of the management interface."""

import contextlib
import re
import socket
from typing import Optional

from .daemon import Daemon
from .process import PATIENCE, wait_for

PORT = 7505
LISTEN = f"management 127.0.0.1 {PORT}\n"


class Management:
    """Connects to LISTEN, or to a Unix socket in the lab's folder. Real-time lines, which start
    with ">", wait in `notices` until notice() takes them."""

    def __init__(self, daemon: Daemon, *, path: str = "", password: Optional[str] = None) -> None:
        def connected() -> Optional[socket.socket]:
            made = daemon.host.socket(socket.AF_UNIX if path else socket.AF_INET)
            with contextlib.suppress(ConnectionRefusedError, FileNotFoundError):
                made.connect(str(daemon.host.directory / path) if path else ("127.0.0.1", PORT))
                return made
            made.close()
            return None

        self.socket = wait_for(connected, "the management interface")
        self.socket.settimeout(PATIENCE)
        self.reader = self.socket.makefile("rb")
        self.notices: list[str] = []
        if password is not None:
            assert self.reader.read(15) == b"ENTER PASSWORD:"
            self.send(password)

    def close(self) -> None:
        self.reader.close()
        self.socket.close()

    def send(self, text: str) -> None:
        self.socket.sendall(text.encode() + b"\n")

    def _line(self) -> str:
        line = self.reader.readline()
        assert line.endswith(b"\r\n"), f"the interface ended with {line!r} after {self.notices}"
        return line[:-2].decode()

    def reply(self) -> list[str]:
        """The lines up to SUCCESS, ERROR or END."""
        lines: list[str] = []
        while not lines or not re.match("SUCCESS:|ERROR:|END$", lines[-1]):
            line = self._line()
            (self.notices if line.startswith(">") else lines).append(line)
        return lines

    def ask(self, command: str) -> list[str]:
        self.send(command)
        return self.reply()

    def do(self, command: str) -> None:
        reply = self.ask(command)
        assert reply[0].startswith("SUCCESS:"), f"{command}: {reply}"

    def notice(self, pattern: str) -> re.Match[str]:
        """The next real-time line that matches. Those before it are dropped."""
        while True:
            found = re.match(pattern, self.notices.pop(0) if self.notices else self._line())
            if found:
                return found

    def variables(self) -> dict[str, str]:
        """Those that follow the notice just taken."""
        lines = iter(lambda: self.notice(r">\w+:ENV,(.*)")[1], "END")
        return {name: value for name, _, value in (line.partition("=") for line in lines)}
