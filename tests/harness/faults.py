"""Lines that stop a server's start or keep every client out, and lines that only seem to."""

import datetime
import shutil
import subprocess
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes

from .daemon import merge_config, program
from .keys import PEM
from .lab import SERVER_DEFAULTS, Lab
from .network import Host

SCRIPTS = "script-security 2\n"
PLUGIN = """
    #include <stdio.h>
    __attribute__((constructor)) static void mark(void) { fopen("ran", "w"); }
    void openvpn_plugin_open_v1(void) {}
"""


class Fault(NamedTuple):
    lines: str
    cause: str
    of_host: bool = True  # or of this moment


def own(name: str) -> str:
    return f"cert keys/{name}.crt\nkey keys/{name}.key"


FAULTS = [
    Fault("plugin ./gone.so", "gone.so: No such file"),
    Fault("plugin gone.so", "/usr/lib/openvpn/gone.so: No such file"),
    Fault("plugin ./keys/dh.pem", "invalid ELF header"),
    Fault("plugin ./needy.so", "libgone.so: cannot open"),
    Fault("plugin ./other.so", "not an OpenVPN plugin"),
    Fault("dpdk-port wan0 fe:1f.7", "no PCI device 0000:fe:1f.7"),
    Fault("dpdk-port eth0 net_null0", "dpdk-port eth0: this machine has an interface"),
    Fault("dev eth0\ndev-type tun", "which is no TUN device"),
    Fault("dev-node /dev/net/gone", "no device node"),
    Fault("server-ipv6 fd00:8::/64", "IPv6 switched off"),
    Fault("bind-dev eth9", "no interface eth9"),
    Fault("local 192.0.2.77", "local 192.0.2.77: this machine has no such address"),
    Fault("local 192.0.2.1\nlocal 2001:db8::77", "local 2001:db8::77: this machine has no"),
    Fault("port 443\nproto tcp", "port: TCP port 443 is in use by"),
    Fault("port 53\nproto udp6", "UDP port 53 is in use by"),
    Fault("metrics 192.0.2.1 443", "metrics: TCP port 443 is in use by"),
    Fault("management 10.8.0.1 7505", "management 10.8.0.1: this machine has no"),
    Fault("management 127.0.0.1 1194\nproto tcp", "both need TCP port 1194", False),
    Fault("management gone/socket unix", "management gone/socket: there is no folder"),
    Fault("management socket unix\nmanagement-client-user nemo", "client-user nemo"),
    Fault("management socket unix empty", "first line is empty", False),
    Fault("user nemo", "user nemo does not exist"),
    Fault("group nemo", "group nemo does not exist"),
    Fault("dataplane-cores 1000", "no CPU 1000"),
    Fault("status gone/status", "status gone/status: there is no folder"),
    Fault("writepid keys", "writepid keys: Is a directory"),
    Fault("ifconfig-pool-persist keys", "persist keys: Is a directory"),
    Fault("tls-auth keys/shared.key\nauth none", "needs a digest", False),
    Fault("client-connect /bin/true", "without 'script-security 2'", False),
    Fault(SCRIPTS + "up ./windows", "lines end with CR", False),
    Fault(SCRIPTS + "tls-verify ./bare", "does not start with a #! line", False),
    Fault(SCRIPTS + "client-connect ./exotic", "its interpreter /bin/gone"),
    Fault(SCRIPTS + "client-connect ./private\nuser nobody\ngroup nogroup", "configured user"),
    Fault(SCRIPTS + "client-connect /good\nchroot jail", "/bin/sh: No such file or directory, in"),
    Fault(SCRIPTS + "client-connect /bin/true\nuser nobody\ntmp-dir keys", "tmp-dir keys: Perm"),
    Fault("crl-verify keys/crl-old.pem", "revocation list of CN=ca expired on", False),
    Fault("crl-verify keys/crl-early.pem", "list of CN=ca is not valid until"),
    Fault("crl-verify keys/crl-forged.pem", "signed by another key", False),
    Fault("-ca\ncapath stale", "capath: the revocation list of CN=ca expired", False),
    Fault("-ca\ncapath jail", "no authority under its hashed name"),
    Fault("ca keys/old-ca.crt", "through CN=old-ca: certificate has expired", False),
    Fault("ca keys/middle.crt", "through CN=middle: unable to get", False),
    Fault(own("old-server"), "certificate of CN=old-server expired on", False),
    Fault(own("early-server"), "CN=early-server is not valid until"),
    Fault(own("client2"), "not that of a TLS server", False),
    Fault("tls-version-max 1.2\ntls-cipher ECDHE-RSA-AES256-GCM-SHA384", "go with this key", False),
]

# Each with its warning, if it has one.
SOUND = [
    ("local 192.0.2.1\nlocal 2001:db8::1\nlocal 127.0.0.9 443 udp", ""),
    ("local 192.0.2.1\nlocal 192.0.2.1 53 udp\nmetrics 10.8.0.1 9176", ""),
    ("dpdk-port wan0 net_null0 198.51.100.1/24\nlocal 198.51.100.1", ""),
    ("plugin openvpn-plugin-down-root.so /bin/true", ""),
    (SCRIPTS + "up ./private\nclient-connect ./jail/good\nuser nobody\ngroup nogroup", ""),
    (SCRIPTS + "client-disconnect ./windows", "lines end with CR"),
    ("bypass eth9 10.9.0.0/24", "no interface eth9"),
    ("crl-verify keys/crl-both.pem", ""),
    ("crl-verify keys/crl-foreign.pem", "list of CN=foreign-ca expired"),
    ("ca keys/both.crt", "through CN=old-ca"),
    (SCRIPTS + "verify-client-cert none\nauth-user-pass-verify /bin/true via-file\n"
     "crl-verify keys/crl-old.pem", ""),
    ("tls-version-max 1.2\ntls-cipher ECDHE-ECDSA-AES256-GCM-SHA384", ""),
]


def _list(lab: Lab, days: tuple[int, int], issuer: str = "ca", signer: str = "") -> str:
    first, last = (datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(days=count)
                   for count in days)
    builder = x509.CertificateRevocationListBuilder().last_update(first).next_update(last)
    builder = builder.issuer_name(lab.keys.certificate(issuer).subject)
    signed = builder.sign(lab.keys.private_key(signer or issuer), hashes.SHA256())
    return signed.public_bytes(PEM).decode()


def _make_keys(lab: Lab) -> None:
    keys, old = lab.keys, _list(lab, (-9, -1))
    keys.issue("old-server", "server", days=(-9, -1))
    keys.issue("early-server", "server", days=(1, 9))
    keys.issue("old-ca", "ca", issuer=None, days=(-9, -1))
    keys.issue("middle", "ca")
    authority = (keys / "ca.crt").read_text()
    for name, text in {"keys/crl-old.pem": old, "keys/crl-early.pem": _list(lab, (1, 9)),
                       "keys/crl-forged.pem": _list(lab, (-1, 9), signer="foreign-ca"),
                       "keys/crl-foreign.pem": _list(lab, (-9, -1), "foreign-ca"),
                       "keys/crl-both.pem": old + _list(lab, (-1, 9)),
                       "keys/both.crt": (keys / "old-ca.crt").read_text() + authority,
                       "stale/ca.pem": authority, "stale/list.pem": old}.items():
        lab.write(name, text)
    subprocess.run(["openssl", "rehash", lab.directory / "stale"], check=True)


def _make_programs(lab: Lab) -> None:
    for name, text in {"windows": "#!/bin/sh\r\n", "bare": "exit 0\n", "exotic": "#!/bin/gone\n",
                       "jail/good": "#! /bin/sh -e\n"}.items():
        (lab.write(name, "", 0o755)).write_bytes(text.encode())
    lab.write("private", "#!/bin/sh\n", 0o700)
    lab.write("jail/tmp/kept", "")
    lab.write("plugin.c", PLUGIN)
    for command in ("-o other.so -Wl,-soname,libgone.so -Dopenvpn_plugin_open_v1=other",
                    "-o needy.so -Wl,--no-as-needed other.so"):
        subprocess.run(["cc", "-shared", "-fPIC", "plugin.c", *command.split()], cwd=lab.directory,
                       check=True)


def site(lab: Lab) -> tuple[Host, Host]:
    """A server's host, with ports in use and no IPv6 for new interfaces; and a client's."""
    host, client_host = lab.pair()
    _make_keys(lab)
    _make_programs(lab)
    lab.write("empty", "\n", 0o600)
    lab.write("login", "user\nword\n", 0o600)
    host.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
    lab.start(host, "/usr/bin/python3", "-uc", "import signal, socket\n"
              "web = socket.create_server(('', 443))\n"
              "names = socket.socket(type=socket.SOCK_DGRAM)\n"
              "names.bind(('127.0.0.53', 53))\nprint('bound')\nsignal.pause()").wait_log("bound")
    return host, client_host


def check(lab: Lab, host: Host, lines: str, *options: str, user: str = "root",
          name: str = "checked.conf") -> "subprocess.CompletedProcess[str]":
    lab.write(name, merge_config(SERVER_DEFAULTS, lines))
    # The build may lie where other users cannot reach it.
    if not (lab.directory / "penstockctl").exists():
        shutil.copy(program("penstockctl"), lab.directory)
    return host.run("setpriv", f"--reuid={user}", "./penstockctl", "check", *options, name,
                    check=False)
