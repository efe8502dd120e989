"""A guest with systemd as its first process, and Penstock as `meson install` leaves it."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any, Sequence

from .daemon import program
from .guest import DPDK_FOLDERS, GUEST_PATIENCE, Guest, choose_dpdk_drivers
from .lab import Lab
from .network import Host
from .process import wait_for
from .traffic import ping, wait_reachable

VENDOR = Path("/lib/systemd")
UNITS = "guest-disk/etc/systemd/system"
# Of all that a boot would start, only these are worth their time.
NEEDED = ("systemd-journald", "penstock")
UDEV = ("systemd-udevd", "systemd-udev-trigger")

SHELL_UNIT = """
    [Unit]
    DefaultDependencies=no
    After=sysinit.target
    [Service]
    PassEnvironment=LAB
    ExecStart=/run/shell
"""

# Only NICs are worth udev's time.
TRIGGER = """
    [Service]
    ExecStart=
    ExecStart=udevadm trigger --action=add --subsystem-match=pci --attr-match=class=0x020000
    ExecStart=udevadm trigger --action=add --subsystem-match=virtio --attr-match=device=0x0001
"""


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def install(lab: Lab) -> None:
    """Prepares the files of a SystemdGuest, with the lab's keys in each of OpenVPN's folders."""
    root, units = lab.directory / "guest-root", lab.directory / UNITS
    subprocess.run(["meson", "install", "--quiet", "--no-rebuild", "--strip", "--destdir", root,
                    "-C", program("penstock").parent], check=True)
    for folder in ("", "server", "client"):
        shutil.copytree(lab.directory / "keys", root / "etc/openvpn" / folder / "keys")
    accounts = [line for line in Path("/etc/passwd").read_text().splitlines()
                if not line.startswith("penstock:")]
    lab.write("guest-root/etc/passwd", "\n".join([*accounts, "penstock:x:64990:65534::/:\n"]))
    lab.write("guest-root/etc/fstab", "")
    choose_dpdk_drivers(lab, "net_virtio")
    for generator in VENDOR.glob("system-generators/*"):
        _link(root / "etc/systemd/system-generators" / generator.name, "/dev/null")
    lab.write(f"{UNITS}/systemd-udev-trigger.service.d/nics.conf", TRIGGER)
    lab.write(f"{UNITS}/shell.service", SHELL_UNIT)
    _link(units / "multi-user.target.wants/shell.service", "../shell.service")


class SystemdGuest(Guest):
    """Call install() first. It is ready once the boot has ended, and its console has the journal.
    Another on the same lab is the same machine's next boot."""

    first_process = "/lib/systemd/systemd"
    kernel_options = ("systemd.unit=multi-user.target systemd.show_status=0 net.ifnames=0 "
                      "systemd.journald.forward_to_console=1 systemd.default_timeout_start_sec=180")
    kept = ("/etc/systemd/system", "/etc/penstock", *DPDK_FOLDERS)

    def __init__(self, lab: Lab, host: Host, nics: Sequence[str], *, udev: bool = False,
                 iommu: bool = True, slots: Sequence[int] = ()) -> None:
        """With `udev`, the NICs' drivers are loaded during the boot, as on a real machine."""
        for unit in VENDOR.glob("system/*.target.wants/*"):
            mask = lab.directory / UNITS / unit.name
            mask.unlink(missing_ok=True)
            if not unit.name.startswith(NEEDED + UDEV if udev else NEEDED):
                mask.symlink_to("/dev/null")
        super().__init__(lab, host, nics, iommu=iommu, modules=["tun"], drivers=not udev,
                         slots=slots)
        self.wait_journal("Reached target multi-user")

    def ctl(self, arguments: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        return self.run(f"penstockctl {arguments}", check)

    def configure(self, path: str, text: str) -> None:
        """Writes a file in /etc/openvpn."""
        self.run(f"cp {self.lab.write('staged', text, 0o755)} /etc/openvpn/{path}")

    def status(self, unit: str) -> Any:
        return json.loads(self.ctl(f"--pid {self.show(unit)['MainPID']} status --json").stdout)

    def check_traffic(self, unit: str, address: str, way: str) -> None:
        """Asserts that the host's pings to `address` are answered, and take that way both ways."""
        wait_reachable(self.host, address, GUEST_PATIENCE)
        before = self.status(unit)["ways"]
        start = time.monotonic()
        assert ping(self.host, address, 30, size=1300, interval=0.05, timeout=60)
        # The first packets after a pause, and a sample a second, go through the kernel.
        least = max(10, 25 - (time.monotonic() - start)) if way == "fast" else 30
        after = self.status(unit)["ways"]
        for direction in ("received", "sent"):
            carried = after[way][direction]["packets"] - before[way][direction]["packets"]
            assert carried >= least, after

    def leftovers(self) -> str:
        """Penstock's processes, sockets, tunnel devices and XDP programs."""
        return self.run("pgrep -l penstock; find /run/penstock -type s;"
                        "ip -o link | grep -E 'tun|xdp'", check=False).stdout

    def show(self, unit: str) -> dict[str, str]:
        lines = self.run(f"systemctl show {unit} -p ActiveState,Result,MainPID,NRestarts,"
                         "TasksCurrent,ExecMainStatus").stdout.splitlines()
        return dict(line.split("=", 1) for line in lines)

    def wait_journal(self, pattern: str, count: int = 1) -> None:
        self.qemu.wait_log(pattern, count, GUEST_PATIENCE)

    def answer(self, question: str, answer: str) -> None:
        """Plays systemd's password agent."""
        asked = wait_for(
            lambda: self.run(f"grep -ls '^Message={question}' /run/systemd/ask-password/ask.*",
                             check=False).stdout, f"the question {question!r}", GUEST_PATIENCE)
        self.run(f"printf %s '{answer}' |"
                 f" {VENDOR}/systemd-reply-password 1 $(sed -n s/^Socket=//p {asked})")

    def power_off(self) -> None:
        self._shell.sendall(b"/run/busybox poweroff -f\n")
        self.qemu.wait(GUEST_PATIENCE)
