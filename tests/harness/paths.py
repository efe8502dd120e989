"""How a Penstock reaches its peers, and the host's side of that."""

from typing import Any

from .daemon import Daemon
from .network import Host
from .process import wait_for


def peer_paths(daemon: Daemon) -> list[dict[str, Any]]:
    """Each peer's `path` from the status, with its `remote` and `local` added."""
    return [{**peer["path"], "remote": peer["remote"], "local": peer["local"]}
            for peer in daemon.status()["clients"]]


def wait_path(daemon: Daemon, way: str = "af_xdp", **fields: object) -> None:
    """Waits until a peer's path has these fields. Stock has no paths, and passes at once."""
    wanted: dict[str, object] = {"way": way, **fields}
    if daemon.kind.is_penstock:
        wait_for(lambda: any(wanted.items() <= path.items() for path in peer_paths(daemon)),
                 f"{daemon.name} to have a path with {wanted}")


def has_xdp(host: Host, device: str = "eth0") -> bool:
    return "xdp" in host.ip_json(f"link show {device}")[0]


def ip_counter(host: Host, name: str) -> int:
    """One of the kernel's counters, as nstat names it."""
    return int(host.run(f"nstat --ignore --noupdate --zeros {name}").stdout.split()[-2])
