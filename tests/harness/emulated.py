"""The guest of scripts/emulated, and a server in it with a stock client behind each of its NICs."""

import contextlib
import random
import re
import socket
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Iterator, Sequence

from .daemon import PENSTOCK, READY, STOCK, Daemon, merge_config
from .guest import CACHE, DPDK_FOLDERS, GUEST_PATIENCE, Guest, GuestDaemon, choose_dpdk_drivers
from .lab import SERVER_DEFAULTS, SERVER_INNER, Lab
from .network import Host, link
from .process import wait_for
from .traffic import ping, wait_reachable

FOLDER = CACHE / "emulated"
UNPACKED_QEMU = FOLDER / "qemu" / Guest.emulator
FIRST_SLOT = -8  # igb's virtual functions must fit on the bus above it
LARGE_MTU = 2900  # more than a packet buffer holds
TUNNEL = "tun-mtu 2800\nmssfix 1280 mtu\n"
PATIENCE = 60.0
EVENTS = ["start", "flap", "upgrade", "killed-dataplane", "other-mtu", "second-flap", "usual-mtu"]


class CurrentGuest(Guest):
    """With a current kernel, and a QEMU that has igb."""

    kernel = FOLDER / "kernel"
    emulator = str(UNPACKED_QEMU) if UNPACKED_QEMU.exists() else Guest.emulator
    memory_mb = 2048
    # It holds back what is written in the lab's folder, logs included.
    kernel_options = "sysctl.vm.dirty_expire_centisecs=10 sysctl.vm.dirty_writeback_centisecs=20"
    kept = DPDK_FOLDERS

    def __init__(self, lab: Lab, host: Host, nics: Sequence[str] = ("virtio",), *,
                 modules: Sequence[str] = ()) -> None:
        assert self.kernel.exists(), "run scripts/emulated"
        choose_dpdk_drivers(lab, "net_virtio", "net_e1000", "net_vmxnet3")
        super().__init__(lab, host, nics, modules=["tun", *modules],
                         slots=range(FIRST_SLOT, FIRST_SLOT + len(nics)))

    @staticmethod
    def pci_address(index: int) -> str:
        return Guest.pci_address(FIRST_SLOT + index)


@dataclass
class Uplink:
    """One NIC or a bond of two, on a network of its own with one client."""
    name: str
    network: str
    nics: list[int]
    host: Host
    mtu: int = 1500
    other_mtu: int = LARGE_MTU

    @property
    def address(self) -> str:
        return f"{self.network}.1"


class Rig:
    """`uplinks` has the kinds of NIC for each name. The guest calls them nic0 and up."""

    server: GuestDaemon

    def __init__(self, lab: Lab, uplinks: dict[str, list[str]], modules: Sequence[str] = ()):
        self.lab = lab
        self.switch = lab.host("switch")
        self.uplinks: dict[str, Uplink] = {}
        self.clients: dict[str, Daemon] = {}
        kinds = [kind for members in uplinks.values() for kind in members]
        self.guest = CurrentGuest(lab, self.switch, kinds, modules=modules)
        indexes = iter(range(len(kinds)))
        for number, (name, members) in enumerate(uplinks.items()):
            uplink = Uplink(name, f"198.18.{number}", [next(indexes) for _ in members],
                            lab.host(name))
            link(uplink.host, f"{uplink.network}.2/24", self.switch, "", b_name=name,
                 offloads=False)
            self.switch.bridge(f"br{number}", name, *(f"tap{index}" for index in uplink.nics))
            self.uplinks[name] = uplink
        self.switch.ip(*(f"link set {port} mtu {LARGE_MTU}"
                         for port in [*uplinks, *(f"tap{index}" for index in range(len(kinds)))]))
        self.guest.run("\n".join(
            f"ip link set $(basename $(find /sys/devices/pci0000:00/{self.guest.pci_address(index)}"
            f" -name 'eth*')) name nic{index}" for index in range(len(kinds))))
        self.guest.run("/run/busybox nc -ll -p 7 -e /run/busybox cat >/dev/null 2>&1 &")

    @contextlib.contextmanager
    def serving(self, config: str) -> Iterator[None]:
        """At the end it asserts that nothing else went wrong, in the daemon or in the kernel."""
        self.server = self.guest.daemon(PENSTOCK.path, merge_config(
            SERVER_DEFAULTS, f"{TUNNEL}multihome\nkeepalive 10 600\n{config}")).wait_log()
        for number, (name, uplink) in enumerate(self.uplinks.items(), 1):
            self.clients[name] = self.lab.client(
                STOCK, uplink.host, f"{TUNNEL}remote {uplink.address}\nhand-window 180",
                identity=f"client{number}", wait=False)
        yield
        status, log = self.server.stop(), self.server.log()
        assert status == 0 and log.count("ended unexpectedly") <= 1, log[-4000:]
        kernel = self.guest.run("dmesg").stdout
        # QEMU's vmxnet3 reads address 0 until its driver has set it up.
        assert not re.search(r"Call Trace|DMAR: \[DMA (?!Read .* addr 0x0 )", kernel), kernel

    def port(self, name: str) -> Any:
        return next((port for port in self.server.status()["ports"] if port["name"] == name), {})

    def set_mtus(self, usual: bool) -> None:
        for name, uplink in self.uplinks.items():
            uplink.mtu = 1500 if usual else uplink.other_mtu
            uplink.host.ip(f"link set eth0 mtu {uplink.mtu}")
            self.guest.run(f"ip link set {name} mtu {uplink.mtu}")

    def set_links(self, member: int, up: bool) -> None:
        """Moves the cable of each lone NIC, and of that member of each bond."""
        for uplink in self.uplinks.values():
            self.guest.set_link(uplink.nics[member % len(uplink.nics)], up)

    def wait_carriers(self, up: bool) -> None:
        lone = [name for name, uplink in self.uplinks.items() if len(uplink.nics) == 1]
        files = " ".join(f"/sys/class/net/{name}/carrier" for name in lone)
        wait_for(lambda: set(self.guest.run(f"cat {files}").stdout.split()) == {str(int(up))},
                 "the links to follow their cables", PATIENCE)

    def happen(self, event: str) -> None:
        """One of EVENTS, in their order. A bond is left without one member, then the other."""
        if event.endswith("flap"):
            member = int(event != "flap")
            self.set_links(member, False)
            self.wait_carriers(False)
            for uplink in self.uplinks.values():
                self.guest.set_link(uplink.nics[(member + 1) % len(uplink.nics)], True)
            self.wait_carriers(True)
        elif event.endswith("mtu"):
            self.set_mtus(event == "usual-mtu")
        elif event != "start":
            started = self.server.log().count("Dataplane: ")
            if event == "upgrade":
                self.guest.ctl(f"--pid {self.server.pid} upgrade")
            else:
                self.guest.run(
                    f"kill -KILL {self.server.status()['processes']['dataplane']['pid']}")
            self.server.wait_log("Dataplane: ", started + 1)

    def _echo(self, host: Host, size: int) -> None:
        sent = random.randbytes(size)
        with host.socket() as connection, ThreadPoolExecutor(1) as pool:
            connection.settimeout(PATIENCE)
            connection.connect((SERVER_INNER, 7))
            pool.submit(connection.sendall, sent)
            assert connection.makefile("rb").read(size) == sent
            connection.shutdown(socket.SHUT_RDWR)

    @contextlib.contextmanager
    def _busy(self, host: Host) -> Iterator[None]:
        """An idle peer has no lease."""
        pings = self.lab.start(host, "ping", "-n", "-i", 0.1, "-w", int(GUEST_PATIENCE),
                               SERVER_INNER)
        try:
            pings.wait_log("bytes from", 20, PATIENCE)
            # A worker that no interrupt wakes finds its frames about once a second.
            waits = [float(ms) for ms in re.findall(r"time=([0-9.]+) ms", pings.log())]
            assert statistics.median(waits) < 300, waits
            yield
        finally:
            pings.stop()

    def check(self, name: str, way: str) -> None:
        """Asserts that the host answers outside the tunnel, and that packets of the largest size
        and a checked TCP stream go through it both ways, by `way` and with no new connection."""
        uplink, client = self.uplinks[name], self.clients[name]
        host = uplink.host
        wait_for(lambda: ping(host, uplink.address, 1, size=uplink.mtu - 28, timeout=1,
                              options="-M do"), f"{name} to carry the host's traffic", PATIENCE)
        client.wait_ready(timeout=PATIENCE)
        wait_reachable(host, SERVER_INNER, PATIENCE)
        seen: list[object] = []

        def is_fast() -> bool:
            """But for the samples, which are about one a second, and the others' keepalives."""
            start, before = time.monotonic(), self.server.status()["ways"]
            answered = ping(host, SERVER_INNER, 10, size=uplink.mtu - 200, timeout=10)
            self._echo(host, 200_000)
            after = self.server.status()
            moved = {(kind, direction): after["ways"][kind][direction]["packets"] - was["packets"]
                     for kind in ("fast", "socket") for direction, was in before[kind].items()}
            path = next(peer["path"] for peer in after["clients"]
                        if peer["remote"].startswith(uplink.network))
            seen.append((moved, path, answered.received))
            return bool(answered) and path["way"] == way and all(
                count >= 150 if kind == "fast" else count <= 6 + 2 * (time.monotonic() - start)
                for (kind, _), count in moved.items())

        with self._busy(host):
            assert any(is_fast() for _ in range(6)), "\n".join(map(str, seen))
        assert client.count(READY) == 1
