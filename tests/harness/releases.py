"""Programs of Debian's other releases, run in the systems that scripts/interop makes."""

import shlex

from .daemon import Kind
from .guest import CACHE
from .lab import Lab

SUITES = {"2.5": "bullseye", "2.7": "sid"}

# A daemon has a mount namespace of its own, so these mounts end with it.
CHROOT = """
    #!/bin/sh -e
    mount -t tmpfs tmp {root}/tmp
    mount -t tmpfs run {root}/run
    mount --bind /etc/resolv.conf {root}/etc/resolv.conf
    mount -t proc proc {root}/proc
    mount --rbind /dev {root}/dev
    mkdir -p "{root}$PWD"
    mount --bind "$PWD" "{root}$PWD"
    exec chroot {root} env -C "$PWD" {command} "$@"
"""


def in_release(lab: Lab, suite: str, command: str = "openvpn") -> Kind:
    """A daemon that sees that release's files, and of the machine's only the lab's folder."""
    script = CHROOT.format(root=shlex.quote(str(CACHE / suite)), command=command)
    return Kind(suite, str(lab.write(f"in-{suite}", script, 0o755)))
