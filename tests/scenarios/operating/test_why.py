"""Refused logins by reason, `penstockctl why`, and the warnings that come before trouble.

why_more.py has the reasons that take time.
"""

import json
import re
import signal
import socket
from pathlib import Path

from harness import PENSTOCK, SERVER_OUTER, STOCK, wait_for

ROOT = Path(__file__).resolve().parents[3]
PASSWORD = "s3cret-horse"
CHECK_PASSWORD = f"""
    #!/bin/sh
    [ "$password" = {PASSWORD} ] && exit 0
    echo "$password is wrong" >"$auth_failed_reason_file"
    exit 1
"""
ONCE = "route-nopull\nifconfig-noexec\nconnect-retry 300\n"


def visits(server, who):
    return json.loads(server.ctl("why", "--json", "--", who).stdout)["visits"]


def story(server, who):
    return [visit["reason"] or visit["event"] for visit in visits(server, who)]


def refused(server):
    counts = server.status()["logins"]["refused"]
    return {reason: count for reason, count in counts.items() if count}


def series(server):
    return {name: float(value) for name, value in
            re.findall(r"^penstock_(\S+) (\S+)$", server.ctl("metrics").stdout, re.M)}


def call(lab, host, identity, config="", user="", password=PASSWORD):
    lab.write(f"{identity}.login", f"{user or identity}\n{password}\n")
    return lab.client(STOCK, host, f"{ONCE}auth-user-pass {identity}.login\n{config}",
                      identity=identity, wait=False)


def test_each_refusal_and_departure_has_its_reason(lab):
    host, client_host = lab.pair()
    key = "tls-crypt keys/shared.key\n"
    lab.write("password", CHECK_PASSWORD, 0o755)
    lab.write("connect", '#!/bin/sh\n[ "$common_name" != unwanted ]\n', 0o755)
    lab.write("verify", '#!/bin/sh\n[ "$2" != CN=shady ]\n', 0o755)
    for name in "alice", "bob", "late", "unwanted", "ancient":
        lab.write(f"ccd/{name}", "")
    lab.write("ccd/off", "disable\n")
    server = lab.server(PENSTOCK, host, key + """
server 10.8.0.0 255.255.255.0 nopool
ifconfig-pool 10.8.0.2 10.8.0.3
crl-verify keys/crl.pem
client-config-dir ccd
ccd-exclusive
script-security 3
script-parallel 8
auth-user-pass-verify ./password via-env
client-connect ./connect
tls-verify ./verify
tls-version-min 1.3
""")
    call(lab, client_host, "alice", key).wait_ready()
    hostile = 'a" (x)\n\x1b[2J\x9b'
    lab.keys.issue("hostile", common_name=hostile, issuer="foreign-ca")
    lab.keys.issue("impostor", common_name="alice", issuer="foreign-ca")
    lab.keys.issue("misused", "server")
    cases = [  # who calls, how, and why it fails
        ("expired", "", "expired"),
        ("revoked", "", "revoked"),
        ("hostile", "", "untrusted"),
        ("impostor", "", "untrusted"),
        ("misused", "", "wrong_certificate"),
        ("shady", "", "tls_verify"),
        ("homeless", "", "no_client_file"),
        ("off", "", "disabled"),
        ("unwanted", "", "client_connect"),
        ("ancient", "data-ciphers AES-128-CBC", "no_cipher"),
        ("client1", "tls-version-max 1.2", "tls_error"),
        ("client2", "-cert\n-key", "no_certificate"),
    ]
    callers = [call(lab, client_host, name, key + config) for name, config, _ in cases]
    callers += [call(lab, client_host, "client3", key, user="alice", password="guess-1"),
                call(lab, client_host, "client4", key, user=PASSWORD, password="guess-2"),
                lab.client(STOCK, client_host, ONCE + key, identity="client5", wait=False)]
    reasons = [reason for *_, reason in cases] + ["password", "password", "no_password"]
    wait_for(lambda: sum(refused(server).values()) >= len(reasons), "the refusals")
    for caller in callers:
        caller.stop(signal.SIGKILL)
    assert refused(server) == {reason: reasons.count(reason) for reason in reasons}
    for name, _, reason in cases[:2] + cases[4:10]:
        visit, = visits(server, name)
        assert (visit["event"], visit["reason"]) == ("refused", reason)
        assert visit["common_name_verified"] == (name not in ("expired", "revoked", "misused"))
    assert 'name "client3"  user "alice" (unverified)' in server.ctl("why", "alice").stdout
    assert 'name "alice" (unverified)\n    untrusted: ' in server.ctl("why", "alice").stdout
    assert r'name "a\" (x)__[2J__" (unverified)' in server.ctl("why", hostile).stdout
    assert 'name "client4"  user not shown' in server.ctl("why", "client4").stdout
    for words in ["why", "192.0.2.2"], ["why", "--json", "192.0.2.2"], ["status"], ["metrics"]:
        assert not re.search(f"{PASSWORD}|guess-|[\x1b\x9b]", server.ctl(*words).stdout)
    assert server.ctl("why", "nobody", check=False).returncode == 1

    bob = call(lab, client_host, "bob", key).wait_ready()
    call(lab, client_host, "late", key)
    wait_for(lambda: story(server, "late") == ["pool_empty"], "the pool to run out")
    assert "2 of the pool's 2 addresses" in server.ctl("doctor", "--seconds", "0.1").stdout
    page = series(server)
    assert page["pool_used_addresses"] == page["pool_addresses"] == 2
    assert page['logins_refused_total{reason="password"}'] == 2
    assert page['login_duration_seconds_bucket{le="60"}'] == 2
    assert page["login_duration_seconds_count"] == 2
    assert 0 < page["login_duration_seconds_sum"] < 60
    assert re.search(r"^password +2  a script", server.ctl("status").stdout, re.M)

    # Strangers are all counted, though few are listed.
    with client_host.socket(kind=socket.SOCK_DGRAM) as stranger:
        for burst in range(1, 7):
            for _ in range(50):
                stranger.sendto(b"\x38" + bytes(60), (SERVER_OUTER, 1194))
            wait_for(lambda: refused(server).get("wrong_key") == 50 * burst, "their count")
    packets, = [visit for visit in visits(server, "192.0.2.2") if visit["reason"] == "wrong_key"]
    assert 50 <= packets["count"] and not packets["remote_verified"]

    before = server.status()["logins"], visits(server, "192.0.2.2")
    server.kill_child("control")
    server.wait_log("carries on with 2 clients")
    server.ctl("upgrade")
    assert (server.status()["logins"], visits(server, "192.0.2.2")) == before
    assert server.status()["pool"] == {"size": 2, "used": 2}

    bob.stop(signal.SIGKILL)
    call(lab, client_host, "bob", key).wait_ready()
    alice = call(lab, client_host, "alice", key + "explicit-exit-notify").wait_ready()
    alice.signal(signal.SIGTERM)
    wait_for(lambda: story(server, "10.8.0.2") == ["login", "replaced", "login", "exit"], "alice")
    lab.keys.revoke("bob")
    server.ctl("reload")
    wait_for(lambda: story(server, "bob") == ["login", "replaced", "login", "revoked"], "bob")
    assert visits(server, "bob")[1]["username_verified"] and not server.status()["pool"]["used"]


def test_expiry_is_seen_coming(lab):
    def days():
        return {name: date["days_left"] for name, date in server.status()["expiry"].items()}

    def findings():
        return re.findall(r"FINDING: the (.*?) CN=(\S+) (expires|EXPIRED)",
                          server.ctl("doctor", "--seconds", "0.1").stdout)

    host, client_host = lab.pair()
    lab.keys.issue("server", "server", days=(-2, 19.5))
    lab.keys.issue("old-ca", "ca", issuer=None, days=(-2, 9.5))
    both = lab.write("keys/both.crt", (lab.keys / "ca.crt").read_text()
                     + (lab.keys / "old-ca.crt").read_text())
    lab.keys.revoke(days=39.5)
    server = lab.server(PENSTOCK, host, "ca keys/both.crt\ncrl-verify keys/crl.pem")
    assert days() == {"certificate": 19, "ca": 9, "crl": 39}
    assert findings() == [("certificate", "server", "expires"), ("CA", "old-ca", "expires")]
    assert "in 19 days (CN=server)" in server.ctl("status").stdout

    # A renewed CA has the old one's name and key.
    host.run("openssl x509 -in keys/old-ca.crt -signkey keys/old-ca.key -days 100 -out renewed.crt")
    both.write_text(both.read_text() + (lab.directory / "renewed.crt").read_text())
    lab.keys.issue("server", "server", days=(-2, 199.5))
    server.ctl("reload")
    assert days() in [{"certificate": 199, "ca": left, "crl": 39} for left in (99, 100)]
    assert findings() == []

    lab.keys.revoke(days=-1)  # with no reload, and no handshake
    wait_for(lambda: days()["crl"] < 0, "the new list to be noticed")
    assert findings() == [("revocation list of", "ca", "EXPIRED")]
    assert series(server)['expiry_time_seconds{of="crl"}'] < server.status()["started"]
    lab.client(STOCK, client_host, ONCE, wait=False)
    wait_for(lambda: story(server, "client1") == ["crl_unusable"], "the refusal")
    assert "(CRL has expired)" in server.ctl("why", "client1").stdout

    # OpenSSL blames the list here too, but a stranger must not be able to set off that alert.
    lab.keys.issue("look-alike", "ca", issuer=None, common_name="ca")
    lab.keys.issue("forged", issuer="look-alike")
    lab.client(STOCK, client_host, ONCE, identity="forged", wait=False)
    server.wait_log("CRL has expired: CN=forged")
    assert wait_for(lambda: story(server, "forged"), "the forgery") == ["untrusted"]


def test_the_docs_list_every_reason():
    names = re.findall(r'\{"(\w+)",', (ROOT / "common/messages/reasons.c").read_text())
    section = (ROOT / "docs/monitoring.md").read_text().partition("## Reasons")[2]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
    assert len(names) > 40 and sorted(re.findall(r"`(\w+)`", cells)) == sorted(names)
