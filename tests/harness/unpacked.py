"""Debian's packages that scripts/setup unpacks and does not install, run inside one host.

The host sees them laid over /usr and /etc, in a mount namespace with a /run and a /sys of its own,
so that they cannot reach the machine's.
"""

from .guest import CACHE
from .lab import Lab
from .network import Host

MOUNTS = """
    mount -t tmpfs run /run
    mount -t tmpfs log /var/log
    cd /sys/fs/cgroup
    mount -t sysfs sys /sys
    mount --no-canonicalize --rbind . /sys/fs/cgroup
    mkdir /run/upper /run/work /run/dbus
    mount -t overlay -o lowerdir=$0/usr:/usr usr /usr
    mount -t overlay -o lowerdir=$0/etc:/etc,upperdir=/run/upper,workdir=/run/work etc /etc
    echo mounted
    exec sleep infinity
"""


def with_unpacked(lab: Lab, host: Host, name: str) -> list[str]:
    """A prefix for commands in `host`, under which those packages are there to be run."""
    assert (CACHE / name).exists(), f"{CACHE / name} is missing: run scripts/setup"
    holder = lab.start(host, "unshare", "--mount", "sh", "-ec", MOUNTS, CACHE / name,
                       name=f"{host.name}-mounts")
    holder.wait_log("^mounted$")
    return ["nsenter", f"--target={holder.pid}", "--mount"]
