"""Debian's sshd, run inside one host, with accounts and a sudo that only that host knows."""

import subprocess

from .lab import Lab
from .network import Host
from .unpacked import with_unpacked

PASSWORD = "correct horse $'\""

# `nopass` may use sudo freely, `careful` with a password, and `powerless` not at all.
ACCOUNTS = r"""
    mkdir -p /run/sshd /run/home
    grep -q ^sshd: /etc/passwd || echo sshd:x:64000:65534::/run/sshd:/bin/false >>/etc/passwd
    hash=$(openssl passwd -6 -stdin)
    uid=64000
    for user in nopass careful powerless; do
        uid=$((uid + 1))
        echo "$user:x:$uid:65534::/run/home:/bin/bash" >>/etc/passwd
        echo "$user:$hash:20000::::::" >>/etc/shadow
    done
    echo "printf 'A login script, and no line end'" >/run/home/.bashrc
    printf '%s\n' 'Defaults env_reset, use_pty, !fqdn' 'nopass ALL=(ALL) NOPASSWD: ALL' \
        'careful ALL=(ALL) ALL' >/etc/sudoers
    chmod 440 /etc/sudoers
"""


def start_sshd(lab: Lab, host: Host, address: str) -> list[str]:
    """Adds the host, by its name, to the lab's ssh_config, with the login `nopass`. Returns a
    prefix for commands that are to see its files."""
    key, config = lab.directory / "ssh_key", lab.directory / "ssh_config"
    if not key.exists():
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    public = key.with_suffix(".pub")
    public.chmod(0o644)
    with lab.directory.joinpath("known_hosts").open("a") as known, config.open("a") as hosts:
        known.write(f"{address} {public.read_text()}")
        hosts.write(f"Host {host.name}\nHostName {address}\nUser nopass\nIdentityFile {key}\n"
                    f"UserKnownHostsFile {known.name}\nBatchMode yes\nKexAlgorithms "
                    "curve25519-sha256\n")
    prefix = with_unpacked(lab, host, "sshd")
    host.run(*prefix, "sh", "-ec", ACCOUNTS, input=PASSWORD + "\n")
    settings = lab.write(f"{host.name}-sshd.conf", f"""
        ListenAddress {address}
        HostKey {key}
        AuthorizedKeysFile {public}
        StrictModes no
        PidFile none
    """)
    lab.start(host, *prefix, "/usr/sbin/sshd", "-D", "-e", "-f", settings,
              name=f"{host.name}-sshd").wait_log("^Server listening")
    return prefix
