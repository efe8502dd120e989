"""Debian's ufw and firewalld, run inside one host, with a system bus of its own."""

from .lab import Lab
from .network import Host
from .process import wait_for
from .unpacked import with_unpacked

BUS = """
    <busconfig>
      <listen>unix:path=/run/dbus/system_bus_socket</listen>
      <policy context="default">
        <allow own="*"/> <allow send_destination="*"/> <allow receive_sender="*"/>
      </policy>
    </busconfig>
"""


def with_firewalls(lab: Lab, host: Host) -> list[str]:
    """A prefix for commands in `host`, under which ufw and firewalld are there to be run."""
    return with_unpacked(lab, host, "firewalls")


def start_firewalld(lab: Lab, host: Host, prefix: list[str]) -> None:
    bus = lab.start(host, *prefix, "dbus-daemon", "--nofork", "--print-address", "--config-file",
                    lab.write(f"{host.name}-bus.conf", BUS), name=f"{host.name}-bus")
    bus.wait_log("^unix:")
    lab.start(host, *prefix, "firewalld", "--nofork", "--log-target", "console",
              name=f"{host.name}-firewalld")
    wait_for(lambda: "filter_IN_public" in host.run("nft list chains").stdout, "firewalld's rules")
