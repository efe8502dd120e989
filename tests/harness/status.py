"""A server's status file, and the management interface's `status`, in version 2 or 3."""

from .daemon import Daemon
from .process import wait_for

STATUS = "status status.txt 1\nstatus-version 2\n"


def status_rows(text: str, table: str) -> list[dict[str, str]]:
    """The rows of CLIENT_LIST or ROUTING_TABLE, by column. Each must be as long as its header."""
    separator = "\t" if text.startswith("TITLE\t") else ","
    lines = [line.split(separator) for line in text.splitlines()]
    columns = [name for line in lines if line[:2] == ["HEADER", table] for name in line[2:]]
    return [dict(zip(columns, line[1:], strict=True)) for line in lines if line[0] == table]


def read_status(server: Daemon, name: str = "status.txt") -> str:
    """The file, at a moment when it is whole."""
    path = server.host.directory / name

    def whole() -> str:
        text = path.read_text(errors="replace") if path.exists() else ""
        return text if text.endswith("\nEND\n") and text.count("\nEND\n") == 1 else ""
    return wait_for(whole, "a whole status file")


def wait_clients(server: Daemon, *names: str) -> dict[str, dict[str, str]]:
    """Waits until a server with STATUS lists just these clients, and returns their rows."""
    def listed() -> list[list[dict[str, str]]]:
        rows = status_rows(read_status(server), "CLIENT_LIST")
        return [rows] if sorted(row["Common Name"] for row in rows) == sorted(names) else []
    rows = wait_for(listed, f"the status to list just {names}")[0]
    return {row["Common Name"]: row for row in rows}
