"""PUSH_UPDATE, in steps that hold for OpenVPN 2.7 at either end as they do for Penstock."""

from typing import Optional

from .daemon import READY, Roles
from .lab import Lab, Tunnel
from .management import LISTEN, Management
from .network import Host
from .process import wait_for

FILTERS = 'pull-filter ignore "route 10.66."\npull-filter reject "route 10.67."\n'


def route(number: int) -> str:
    return f"route 10.{number}.0.0 255.255.0.0"


def routed(host: Host) -> set[int]:
    """The numbers of those that the host has."""
    return {int(network.split(".")[1]) for network in host.routes() if network.endswith("/16")}


class Updates:
    """A tunnel whose server has pushed route(20), and that server's management interface."""

    def __init__(self, lab: Lab, roles: Roles, server: str = "", client: str = "") -> None:
        host, (client_host, self.spare_host) = lab.switched(2)
        server = f'{LISTEN}push "{route(20)}"\n{server}'
        self.tunnel = Tunnel(lab.server(roles.server, host, server),
                             lab.client(roles.client, client_host, FILTERS + client))
        self.server, self.client = self.tunnel.server, self.tunnel.client
        self.management = Management(self.server)

    def send(self, options: str, cid: Optional[int] = None) -> list[str]:
        """Returns both lines of the answer."""
        command = "push-update-broad" if cid is None else f"push-update-cid {cid}"
        return self.management.ask(f'{command} "{options}"') + self.management.reply()

    def wait(self, count: int) -> None:
        """Until the client has come up that often. OpenVPN reads on only when a packet wakes it."""
        def is_up() -> bool:
            self.client.host.run("ping -n -c 1 -W 0.05 10.8.0.1", check=False)
            return self.client.count(READY) >= count

        wait_for(is_up, "the client to take the update")

    def apply(self, options: str, cid: Optional[int] = None) -> None:
        count = self.client.count(READY)
        assert self.send(options, cid) == ["SUCCESS: 1 client(s) updated",
                                           "SUCCESS: push-update command succeeded"]
        self.wait(count + 1)

    @property
    def logins(self) -> int:
        return self.client.count("Peer Connection Initiated")


def change_routes_and_device(updates: Updates) -> None:
    """Ends with route(30) alone, the address 10.8.0.77 and an MTU of 1400."""
    host, many = updates.client.host, range(100, 105)
    updates.apply(", ".join(route(number) for number in [66, *many]) + ", ?ping 3")
    assert routed(host) == set(many)
    updates.apply("-route, -?block-outside-dns")
    assert not routed(host)
    updates.apply(f"{route(30)}, ifconfig 10.8.0.77 255.255.255.0, ?tun-mtu 1400", cid=0)
    assert routed(host) == {30} and updates.client.address() == "10.8.0.77"
    assert host.ip_json("link show tun0")[0]["mtu"] == 1400
    assert [line.split(",")[1] for line in updates.management.ask("status 2")
            if line.startswith("ROUTING_TABLE") and ",client1," in line] == ["10.8.0.77"]
    updates.tunnel.check(20_000)
    assert updates.send("-route", cid=99) == ["ERROR: no client updated",
                                              "ERROR: push-update command failed"]
    assert updates.logins == 1


def reconnect_for_what_cannot_be_taken(updates: Updates) -> None:
    for option in route(67), "ping 3":
        logins, count = updates.logins, updates.client.count(READY)
        updates.send(f"{route(40)}, {option}")
        updates.wait(count + 1)
        assert updates.logins == logins + 1 and routed(updates.client.host) >= {20}
        assert not routed(updates.client.host) & {40, 67}
