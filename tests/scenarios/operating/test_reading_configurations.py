"""Reading configurations: the tables against OpenVPN's manual, `check`, the tools, the examples."""

import gzip
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import PENSTOCK, STOCK, Roles, Tunnel, program
from harness.lab import SERVER_DEFAULTS

ROOT = Path(__file__).resolve().parents[3]
MANUAL = Path("/usr/share/man/man8/openvpn.8.gz")
# What OpenVPN itself has withdrawn.
WITHDRAWN = {"client-cert-not-required", "ifconfig-pool-linear", "management-client-pf", "no-iv",
             "no-replay", "no-name-remapping", "compat-names", "tls-remote", "http-proxy-timeout"}
NOT_IN_MANUAL = {"gremlin", "memstats", "ip-remote-hint", "http-proxy-override"}


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=False).stdout


def rows(text):
    return set(re.findall(r"^\| `([a-z0-9-]+)", text, re.MULTILINE))


def test_the_reference_page_is_what_the_tables_say():
    page = (ROOT / "docs/directives.md").read_text()
    assert output(program("config/directive-reference")) == page


def test_every_directive_of_stock_has_a_row():
    names = set(re.findall(r"^--([a-z0-9-]+)", output(STOCK.path, "--help"), re.MULTILINE))
    if MANUAL.exists():  # container images leave manuals out
        manual = gzip.decompress(MANUAL.read_bytes()).decode().replace("\\-", "-")
        listed = set(re.findall(r"^\.TP\n\.BI? +--([a-z0-9-]+)", manual, re.MULTILINE))
        assert len(listed) > 250
        names |= listed
    page = output(program("config/directive-reference"))
    assert len(names) > 200 and names - rows(page) == set()
    assert rows(page.split("## Not available")[1]) == WITHDRAWN | NOT_IN_MANUAL


def check(lab, host, text, *, user="root"):
    lab.write("checked.conf", text)
    # The build may lie where other users cannot reach it.
    shutil.copy(program("penstockctl"), lab.directory)
    return host.run("setpriv", f"--reuid={user}", "./penstockctl", "check", "checked.conf",
                    check=False)


def test_check_reports_every_error_at_once(lab):
    result = check(lab, lab.host("alone"), SERVER_DEFAULTS.replace("server.key", "client1.key") +
                   "keepalvie 1 2\nport 99999\ntls-crypt keys/ca.crt\nclient-config-dir nowhere\n")
    errors = re.findall(r"^error: checked.conf:(\d+)", result.stderr, re.MULTILINE)
    assert result.returncode == 1 and sorted(map(int, errors)) == [6, 10, 11, 12, 13], result.stderr
    assert "did you mean 'keepalive'" in result.stderr


@pytest.mark.parametrize("line, expected", [
    ("client-to-client", "the fast path (AF_XDP)"),
    ("proto tcp", "kernel sockets, because only the kernel speaks TCP"),
    ("dataplane socket", "kernel sockets, because of 'dataplane socket'"),
    ("bypass lo 10.1.0.0/16", "10.1.0.0/16 on lo: inside the dataplane, past the firewall"),
])
def test_check_needs_no_privilege_and_explains_the_path(lab, line, expected):
    host = lab.host("alone")
    lab.directory.chmod(0o777)
    (lab.keys / "server.key").chmod(0o600)
    result = check(lab, host, f"{SERVER_DEFAULTS}{line}\nlog out\nstatus out", user="nobody")
    assert result.returncode == 0 and expected in result.stdout, result.stderr
    assert "server.key: not checked" in result.stderr
    assert not (lab.directory / "out").exists() and "tun0" not in host.devices()


def test_a_mistake_stops_the_daemon_before_the_host_changes(lab):
    host, _ = lab.pair()
    server = lab.server(PENSTOCK, host, "tls\N{EN DASH}server\ncrl-verify gone.pem", wait=False)
    assert server.wait() != 0 and "tun0" not in host.devices()
    assert server.count(r"server.conf:10: .*typographic dash") == 1
    assert server.count(r"server.conf:11: crl-verify gone.pem: No such file") == 1


def test_a_profile_saved_by_windows_carries_traffic(lab):
    server_host, client_host = lab.pair()
    blocks = "".join(f"<{tag}>\n{(lab.keys / name).read_text()}</{tag}>\n" for tag, name in
                     [("ca", "ca.crt"), ("cert", "client1.crt"), ("tls-crypt", "shared.key")])
    profile = f"# B\xfcro\nClient\nDEV tun\nRemote\xa0192.0.2.1\n{blocks}"
    for name, text in [("windows.ovpn", profile + "key windows.key\nblock-outside-dns"),
                       ("windows.key", (lab.keys / "client1.key").read_text())]:
        (lab.directory / name).write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    server = lab.server(STOCK, server_host, "tls-crypt keys/shared.key")
    Tunnel(server, lab.daemon(PENSTOCK, client_host, "config windows.ovpn", wait=True)).check()


def test_the_examples_run(lab, roles):
    server_host, client_host = lab.pair()
    examples = {path.stem: path.read_text() + "cd keys\n"
                for path in ROOT.glob("config/examples/*.conf")}
    Tunnel(lab.daemon(roles.server, server_host, examples["server"], wait=True),
           lab.daemon(roles.client, client_host, examples["client"], wait=True)).check()


@pytest.mark.parametrize("kind", ["tls-crypt", "tls-crypt-v2"])
def test_stock_takes_the_keys_that_we_make(lab, kind):
    host = lab.host("alone")
    if kind == "tls-crypt":
        host.run(PENSTOCK.path, "--genkey", "--secret", "server.key")
        lab.write("client.key", (lab.directory / "server.key").read_text())
    else:
        host.run(PENSTOCK.path, "--genkey", "tls-crypt-v2-server", "server.key")
        lab.write("client.key", host.run(PENSTOCK.path, "--tls-crypt-v2", "server.key",
                                         "--genkey", "tls-crypt-v2-client").stdout)
    host.run(PENSTOCK.path, "--genkey", "auth-token", "token.key")
    assert (lab.directory / "server.key").stat().st_mode & 0o777 == 0o600
    lab.tunnel(Roles(STOCK, STOCK), client=f"{kind} client.key",
               server=f"{kind} server.key\nauth-gen-token\nauth-gen-token-secret token.key").check()


def test_the_tools_that_show_things(lab):
    _, _, host = lab.routed()
    for option, expected in [("--version", "Penstock"), ("--help", "--dataplane-cores"),
                             ("--show-ciphers", "CHACHA20-POLY1305"), ("--show-digests", "SHA256"),
                             ("--show-tls", "ECDHE-ECDSA"), ("--show-groups", "prime256v1"),
                             ("--test-crypto", "BF-CBC"),
                             ("--show-gateway", "ROUTE_GATEWAY 198.51.100.254 IFACE=eth0\n"
                                                "ROUTE6_GATEWAY 2001:db8:1::254 IFACE=eth0")]:
        assert expected in host.run(PENSTOCK.path, option).stdout


def test_a_lasting_device_is_made_used_and_removed(lab):
    server_host, client_host = lab.pair()
    server_host.run(PENSTOCK.path, "--mktun", "--dev", "tun7", "--user", "nobody")
    server = lab.server(PENSTOCK, server_host, "dev tun7")
    Tunnel(server, lab.client(STOCK, client_host)).check()
    server.stop()
    assert "tun7" in server_host.devices()
    server_host.run(PENSTOCK.path, "--rmtun", "--dev", "tun7")
    assert "tun7" not in server_host.devices()
