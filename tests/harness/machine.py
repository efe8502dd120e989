"""A Debian system that boots systemd in namespaces, with one host's network. It runs on this
machine's kernel, so it is far quicker than a guest, but has no NICs to bind and no TasksMax."""

import json
import os
import signal
import subprocess
from pathlib import Path
from typing import Any

from .guest import CACHE
from .lab import Lab
from .network import Host
from .process import wait_for

ROOT = CACHE / "machine"  # made by `scripts/debian machine`

# The kernel's own settings are read-only there, and it has few devices. Its files are a layer over
# ROOT, in the lab's folder.
BOOT = """
    #!/bin/sh -e
    lab=$PWD
    mkdir -p disk/upper disk/work disk/root disk/containers
    mount -t overlay -o "lowerdir=$1,upperdir=disk/upper,workdir=disk/work" overlay disk/root
    cd disk/root
    mount -t proc proc proc
    mount --bind proc/sys proc/sys
    mount --bind proc/sys/net proc/sys/net
    mount -o remount,bind,ro proc/sys
    mount -t sysfs -o ro sysfs sys
    mount -t cgroup2 cgroup2 sys/fs/cgroup
    mount -t tmpfs -o mode=755 tmpfs dev
    mkdir -p dev/net dev/pts dev/shm var/lib/containers
    cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev
    mknod -m 666 dev/net/tun c 10 200
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    ln -s pts/ptmx dev/ptmx
    mount --bind "$lab/disk/containers" var/lib/containers
    mount -t tmpfs tmpfs tmp
    mkdir -p lab
    mount --bind "$lab" lab
    pivot_root . mnt
    umount --lazy /mnt
    exec env -i container=penstock-test setpriv \\
        --bounding-set=-sys_module,-sys_time,-syslog,-audit_control,-audit_read,-wake_alarm \\
        /lib/systemd/systemd
"""


class Machine:
    """Use it in a `with` block. Another on the same lab is the same machine's next boot. The lab's
    folder is its /lab, and the lab's keys are in each of OpenVPN's folders."""

    def __init__(self, lab: Lab, host: Host) -> None:
        assert ROOT.is_dir(), "run scripts/debian machine"
        self.lab, self.host = lab, host
        hierarchy = host.run("findmnt -n -t cgroup2 -o TARGET").stdout.split()[0]
        self._cgroup = Path(hierarchy, host.namespace)
        self._cgroup.mkdir()
        self._outer = lab.start(
            host, "sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', self._cgroup, "unshare",
            "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child",
            lab.write("boot", BOOT, 0o755), ROOT, name="machine")
        children = Path(f"/proc/{self._outer.pid}/task/{self._outer.pid}/children")
        try:
            self._init = int(wait_for(children.read_text, "the first process"))
            wait_for(Path(f"/proc/{self._init}/root/run/systemd/private").exists, "systemd")
            self.run("systemctl is-system-running --wait", check=False)
            self.run("for to in . server client; do cp -rT /lab/keys /etc/openvpn/$to/keys; done")
            lab.start(host, "nsenter", "--mount", "--pid", "--target", self._init,
                      "journalctl", "--follow", name="journal")
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> "Machine":
        return self

    def __exit__(self, *exception: object) -> None:
        self._outer.stop(signal.SIGKILL)
        wait_for(lambda: "populated 0" in (self._cgroup / "cgroup.events").read_text(), "its end")
        for folder, _, _ in os.walk(self._cgroup, topdown=False):
            os.rmdir(folder)

    def run(self, script: str, check: bool = True) -> "subprocess.CompletedProcess[str]":
        """Runs shell commands there, as root, until one fails."""
        group = self._cgroup / "init.scope"
        return self.host.run(
            "sh", "-c", '[ ! -d "$0" ] || echo $$ >"$0/cgroup.procs"; exec "$@"', group,
            "nsenter", "--all", "--target", self._init, "env", "-i", "HOME=/root",
            "PATH=/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive", "sh", "-ec", script,
            check=check, timeout=180)

    def write(self, path: str, text: str, mode: int = 0o644) -> None:
        self.lab.write("staged", text)
        self.run(f"install -D -m {mode:o} /lab/staged '{path}'")

    def show(self, unit: str, name: str) -> str:
        return self.run(f"systemctl show --value -p {name} {unit}").stdout.strip()

    def program(self, unit: str) -> str:
        """The name of what an active unit runs."""
        assert self.show(unit, "ActiveState") == "active"
        path = self.run(f"readlink /proc/{self.show(unit, 'MainPID')}/exe").stdout
        return Path(path.strip()).name

    def status(self, prefix: str = "") -> Any:
        """Of its only Penstock daemon."""
        return json.loads(self.run(f"{prefix} penstockctl status --json").stdout)
