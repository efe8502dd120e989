"""The reasons that test_why.py leaves out because they take time. Not part of CI."""

import signal

import pytest

from harness import PENSTOCK, SERVER_OUTER, STOCK, wait_for
from harness.management import Management
from test_why import ONCE, call, refused, series, story, visits

SCRIPTS = "script-security 3\n"
V2 = "tls-crypt-v2 keys/wrap-server.key\n", "tls-crypt-v2 keys/wrap-client.key\n"
YES = SCRIPTS + "auth-user-pass-verify /bin/true via-env\n"


@pytest.mark.parametrize("server_config, client_config, expected", [
    ("tls-auth keys/shared.key", "tls-auth keys/other.key", "wrong_key"),
    ("tls-crypt keys/shared.key", "", "wrong_key"),
    ("", "tls-crypt keys/shared.key", "wrong_key"),
    ("proto tcp\ntls-crypt keys/shared.key", "proto tcp\ntls-crypt keys/other.key", "wrong_key"),
    (V2[0] + SCRIPTS + "tls-crypt-v2-verify /bin/false", V2[1], "key_refused"),
    ("hand-window 2", "ca keys/foreign-ca.crt", "handshake_timeout server_rejected"),
    ("proto tcp", "proto tcp\nca keys/foreign-ca.crt", "connection_closed server_rejected"),
    ("ca keys/dead-ca.crt", "cert keys/orphan.crt\nkey keys/orphan.key", "ca_expired"),
    ("crl-verify damaged.pem", "", "crl_unusable"),
    ("opt-verify", "tun-mtu 1300", "options"),
    ("client-config-dir ccd", "", "name_lookup"),
    (SCRIPTS + "hand-window 2\nauth-user-pass-verify ./defer via-env", "",
     "login_timeout script_failed"),
    (SCRIPTS + "auth-user-pass-verify ./pending via-env", "", "auth_method"),
    (YES + "username-as-common-name", "auth-user-pass long", "long_username"),
    (YES + "auth-gen-token", "auth-user-pass token", "token_invalid"),
])
def test_refusal(lab, server_config, client_config, expected):
    host, client_host = lab.pair()
    lab.keys.issue("dead-ca", "ca", issuer=None, days=(-2, -1))
    lab.keys.issue("orphan", issuer="dead-ca")
    lab.write("damaged.pem", (lab.keys / "crl.pem").read_text())
    lab.write("ccd/client1", "ifconfig-push nowhere.invalid 255.255.255.0\n")
    lab.write("defer", "#!/bin/sh\nexit 2\n", 0o755)
    lab.write("pending", '#!/bin/sh\nprintf "60\\nwebauth\\nWEB_AUTH::x\\n" >"$auth_pending_file"\n'
              "exit 2\n", 0o755)
    lab.write("long", "u" * 70 + "\np\n")
    lab.write("token", "u\nSESS_ID_AT_" + "A" * 80 + "\n")
    server = lab.server(PENSTOCK, host, server_config)
    lab.write("damaged.pem", "nonsense")
    call(lab, client_host, "client1", client_config)
    reason, = wait_for(lambda: refused(server), "a refusal", 40)
    assert reason in expected.split() and story(server, "192.0.2.2") == [reason]
    if "damaged" in server_config:
        wait_for(lambda: series(server)["crl_usable"] == 0, "the gauge")


@pytest.mark.parametrize("config, order, expected", [
    ("keepalive 1 2", lambda server, client: client.stop(signal.SIGKILL), "ping_timeout"),
    ("proto tcp", lambda server, client: client.stop(signal.SIGKILL), "connection_closed"),
    ("inactive 1 100000", lambda *_: None, "inactive"),
    ("session-timeout 2", lambda *_: None, "session_timeout"),
    ("", lambda server, _: server.ctl("kick", "--halt", "client1"), "kicked"),
    ("", lambda server, _: server.ctl("drain"), "draining"),
    ("", lambda server, _: server.signal(signal.SIGHUP), "server_stopped"),
    ("", lambda server, _: server.signal(signal.SIGUSR1), "server_stopped"),
])
def test_departure(lab, config, order, expected):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, config)
    order(server, lab.client(STOCK, client_host, ONCE + config * ("proto" in config)))
    wait_for(lambda: story(server, "client1")[:2] == ["login", expected], expected)
    assert visits(server, "client1")[1]["event"] == "left"


def test_a_failed_renegotiation_is_a_departure(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "crl-verify keys/crl.pem\nreneg-sec 2")
    lab.client(STOCK, client_host, ONCE)
    lab.keys.revoke("client1")
    wait_for(lambda: story(server, "client1") == ["login", "revoked"], "its end")
    assert visits(server, "client1")[1]["common_name_verified"] and not refused(server)


@pytest.mark.parametrize("config, expected", [("max-clients 1", "server_full"),
                                              ("connect-freq 1 1000000", "rate_limit")])
def test_limits(lab, config, expected):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, config)
    lab.client(STOCK, client_host, ONCE)
    call(lab, client_host, "client2")
    assert list(wait_for(lambda: refused(server), "a refusal")) == [expected]


def test_the_management_interface_may_repeat_a_password_but_why_does_not(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "management 127.0.0.1 7505\nmanagement-client-auth")
    management = Management(server)
    call(lab, client_host, "client1", password="hunter2")
    asked = management.notice(r">CLIENT:CONNECT,(\d+),(\d+)")
    management.variables()
    management.do(f"client-deny {asked[1]} {asked[2]} hunter2 hunter2")
    wait_for(lambda: story(server, "client1") == ["management"], "the refusal")
    assert "hunter2" not in server.ctl("why", "--json", "client1").stdout


def test_a_health_check_is_no_login(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, "proto tcp")
    with client_host.socket() as check:
        check.connect((SERVER_OUTER, 1194))
    server.wait_log("connection-reset")
    assert not refused(server)


def test_the_script_queue(lab):
    host, client_host = lab.pair()
    lab.write("slow", "#!/bin/sh\nwhile [ ! -e go ]; do sleep 0.1; done\n", 0o755)
    server = lab.server(PENSTOCK, host, SCRIPTS + "client-connect ./slow")
    clients = [call(lab, client_host, name) for name in ("client1", "client2")]
    wait_for(lambda: series(server)["script_wait_seconds"] > 1, "a login to wait")
    assert [series(server)[f"scripts_{state}"] for state in ("running", "waiting")] == [1, 1]
    assert "Scripts: 1 running, 1 waiting" in server.ctl("status").stdout
    lab.write("go", "")
    for client in clients:
        client.wait_ready()
    page = series(server)
    assert page['login_duration_seconds_bucket{le="1"}'] == 0
    assert page["login_duration_seconds_sum"] > 2


def test_a_client_knows_its_own_dates(lab):
    host, client_host = lab.pair()
    lab.keys.issue("short", days=(-2, 2.5))
    lab.server(STOCK, host)
    client = lab.client(PENSTOCK, client_host, identity="short")
    assert client.status()["expiry"]["certificate"]["days_left"] == 2
    assert not [name for name in series(client) if name.startswith(("login", "pool", "crl"))]
    assert "not a server" in client.ctl("why", "server", check=False).stderr
