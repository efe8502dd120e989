"""The plugin interface: Debian's plugins, and a probe that is run under stock too."""

import contextlib
import functools
import os
import re
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import PENSTOCK, SERVER_INNER, STOCK, Roles, UdpStream, ping, wait_for
from harness.daemon import not_root
from harness.process import process_status
from harness.scripts import SCRIPTS, waiting_script, lines, needs_penstock

REFUSED = "AUTH_FAILED"
CAP_IPC_LOCK = 14


@functools.cache
def compiled_probe(api):
    with tempfile.NamedTemporaryFile() as output:
        subprocess.run(["cc", "-shared", "-fPIC", f"-DAPI={api}", "-o", output.name,
                        Path(__file__).parents[2] / "programs/probe_plugin.c"], check=True)
        return Path(output.name).read_bytes()


def probe(lab, api, notes="notes"):
    """The directive that loads it."""
    (lab.directory / f"probe{api}.so").write_bytes(compiled_probe(api))
    return f"plugin ./probe{api}.so {notes}\n"


def maps_of(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/maps").read_text()
    return ""


def log_in(lab, host, user, password, *, wait=True):
    lab.write(f"{user}.login", f"{user}\n{password}\n", 0o600)
    return lab.client(STOCK, host, f"auth-user-pass {user}.login\nexplicit-exit-notify",
                      identity=user, wait=wait)


def assert_refused(lab, host, user, password):
    client = log_in(lab, host, user, password, wait=False)
    client.wait_log(REFUSED)
    assert "PUSH_REPLY" not in client.log()
    client.stop()


@pytest.mark.parametrize("api", [1, 2, 3])
def test_a_plugin_is_called_as_stock_calls_it(lab, api):
    def calls(kind):
        server_host, client_host = lab.pair()
        notes = lab.directory / f"{kind.name}.notes"
        notes.unlink(missing_ok=True)
        server = lab.server(kind, server_host, probe(lab, api, notes) + "user nobody")
        client = log_in(lab, client_host, "client1", "good")
        assert client.address() == f"10.8.0.7{api}"
        assert ping(client_host, SERVER_INNER)
        server.stop()
        assert api != 3 or "PLUGIN probe: probe is open" in server.log()
        # Stock frees a client's context before it forgets the address, and we do so after.
        return sorted(notes.read_text().splitlines(), key=lambda line: line.startswith("forget"))

    ours, stocks = calls(PENSTOCK), calls(STOCK)
    assert ours == stocks and len(ours) >= 10


@pytest.mark.parametrize("config, prefix, kept", [
    ("mlock", [], 1 << CAP_IPC_LOCK), ("", not_root(12346), 0)], ids=["mlock", "not root"])
def test_plugins_and_scripts_give_up_capabilities_with_the_user(lab, config, prefix, kept):
    server_host, client_host = lab.pair()
    lab.directory.chmod(0o777)
    lab.write("connect", "#!/bin/sh\ngrep -E '^(CapPrm|NoNewPrivs)' /proc/$$/status >seen\n", 0o755)
    lab.server(PENSTOCK, server_host, probe(lab, 3) + "user nobody\nscript-security 2\n"
               f"client-connect connect\n{config}", prefix=prefix)
    log_in(lab, client_host, "client1", "good")
    plugin = process_status(plugin_process(server_host, "probe3.so"))
    assert plugin["Uid"] == ["65534"] * 4 and int(plugin["CapPrm"][0], 16) == kept
    # A script may still use sudo.
    assert (lab.directory / "seen").read_text().split() == [
        "CapPrm:", "0" * 16, "NoNewPrivs:", *process_status("self")["NoNewPrivs"]]


def test_every_deferred_plugin_must_accept(lab):
    server_host, hosts = lab.switched(3)
    lab.server(PENSTOCK, server_host, probe(lab, 1) + probe(lab, 2))
    assert_refused(lab, hosts[0], "first", "defer-10")
    assert_refused(lab, hosts[1], "second", "defer-01")
    assert log_in(lab, hosts[2], "third", "defer-11").address() == "10.8.0.72"


@pytest.mark.parametrize("api", [1, 3])
def test_a_plugin_may_defer_client_connect(lab, api):
    server_host, hosts = lab.switched(2)
    lab.server(PENSTOCK, server_host, probe(lab, api) + "setenv slow_connect 1")
    assert_refused(lab, hosts[0], "unwelcome", "good")
    assert log_in(lab, hosts[1], "client1", "good").address() == f"10.8.0.7{api}"
    asked_again = f"hook {13 if api == 1 else 14} uid=0 name=client1"
    assert (lab.directory / "notes").read_text().count(asked_again) == 2


def test_both_ends_export_the_same_keying_material(lab, roles):
    lab.tunnel(roles, both=probe(lab, 2) + "setenv count_handshakes 1\n"
                                           "keying-material-exporter EXPORTER-probe 24")
    first, second = re.findall("exported (.*)", (lab.directory / "notes").read_text())
    assert first == second and len(bytes.fromhex(first)) == 24


@pytest.mark.parametrize("fault", ["hang", "crash"])
def test_a_faulty_plugin_fails_one_login_and_no_tunnel(lab, fault):
    server_host, hosts = lab.switched(3)
    lab.write("settings", "#!/bin/sh\necho ifconfig-push 10.8.0.$((${#username} + 10)) "
              '255.255.255.0 > "$1"\n', 0o755)
    server = lab.server(PENSTOCK, server_host, probe(lab, 1) + "hand-window 4\n"
                        "script-security 2\nclient-connect settings")
    log_in(lab, hosts[0], "early", "good")
    with UdpStream(hosts[0], server_host, SERVER_INNER) as stream:
        victim = log_in(lab, hosts[1], "victim", fault, wait=False)
        server.wait_log("will be loaded again")
        victim.stop(9)
        log_in(lab, hosts[2], "late", "good")
    stream.assert_perfect()
    assert "PUSH_REPLY" not in victim.log()


def test_a_plugin_that_comes_back_without_its_check_admits_nobody(lab):
    server_host, client_host = lab.pair()
    server = lab.server(PENSTOCK, server_host, probe(lab, 1) + "setenv count_handshakes 1")
    # With that variable, the second probe does not ask for passwords.
    (lab.directory / "probe1.so").unlink()
    (lab.directory / "probe1.so").write_bytes(compiled_probe(2))
    server.kill_child("hooks")
    server.wait_log("probe1.so is loaded", 2)
    client = log_in(lab, client_host, "client1", "wrong", wait=False)
    assert client.wait_log(f"{REFUSED}|PUSH_REPLY")[0] == REFUSED


def plugin_process(host, name):
    (pid,) = [pid for pid in host.pids() if name in maps_of(pid)]
    return pid


def test_a_crash_in_a_plugin_makes_the_client_try_again(lab):
    server_host, client_host = lab.pair()
    lab.server(PENSTOCK, server_host, probe(lab, 2))
    lab.write("crash-5", "")
    client = log_in(lab, client_host, "client1", "good")
    assert client.count("AUTH_FAILED,TEMP")


def test_a_plugin_that_is_loaded_again_finishes_no_login_whose_start_it_has_forgotten(lab):
    waiting_script(lab, "check")
    server_host, client_host = lab.pair()
    server = lab.server(PENSTOCK, server_host,
                        probe(lab, 2) + SCRIPTS + "auth-user-pass-verify check via-file")
    client = log_in(lab, client_host, "client1", "good", wait=False)
    wait_for(lambda: lines(lab, "begun"), "the plugin to pass the password on")
    os.kill(plugin_process(server_host, "probe2.so"), signal.SIGKILL)
    server.wait_log("will be loaded again")
    lab.write("go", "")
    assert client.wait_log("AUTH_FAILED,TEMP|PUSH_REPLY")[0] == "AUTH_FAILED,TEMP"


def test_a_plugin_that_is_loaded_again_judges_nobody_until_its_up_has_succeeded(lab):
    server_host, client_host = lab.pair()
    server = lab.server(PENSTOCK, server_host, probe(lab, 2))
    failure = lab.write("fail-0", "")
    os.kill(plugin_process(server_host, "probe2.so"), signal.SIGKILL)
    server.wait_log("will be loaded again")
    client = log_in(lab, client_host, "client1", "good", wait=False)
    server.wait_log("up failed in")
    server.wait_log("will be loaded again", 2)
    assert not [line for line in lines(lab, "notes") if line.startswith("hook 4")]
    client.stop(signal.SIGKILL)
    failure.unlink()
    log_in(lab, client_host, "client1", "good")


def test_a_crash_in_a_plugin_does_not_cost_the_script_its_client_disconnect(lab):
    lab.write("note", "#!/bin/sh\necho $common_name >> left\n", 0o755)
    server_host, client_host = lab.pair()
    server = lab.server(PENSTOCK, server_host, probe(lab, 1) + SCRIPTS + "client-disconnect note")
    log_in(lab, client_host, "client1", "good")
    lab.write("crash-7", "")
    server.stop()
    assert lines(lab, "left") == ["client1"] and server.count("will be loaded again") == 1


def test_a_plugin_whose_directives_would_be_lost_stops_the_start(lab):
    host, _ = lab.pair()
    server = lab.server(PENSTOCK, host, probe(lab, 2) + "setenv add_directive ccd-exclusive",
                        wait=False)
    server.deaths_expected = 1
    assert server.wait() != 0 and "adds directives" in server.log()


@pytest.mark.parametrize("plugin, cause", [
    ("./missing.so", "No such file"),
    ("/usr/lib/x86_64-linux-gnu/libz.so.1", "not an OpenVPN plugin"),
    ("openvpn-plugin-auth-pam.so", "failed to initialize"),
])
def test_a_plugin_that_cannot_be_loaded_stops_the_start(lab, plugin, cause):
    host, _ = lab.pair()
    server = lab.server(PENSTOCK, host, f"plugin {plugin}", wait=False)
    server.deaths_expected = 1
    assert server.wait() != 0
    assert cause in server.log() and server.count(r"server\.conf:\d+: plugin") == 1
    assert "tun0" not in server.log()


@pytest.mark.parametrize("extra", ["", "setenv deferred_auth_pam 1"], ids=["blocking", "deferred"])
def test_auth_pam(lab, extra):
    # Only root can run this, which shows that the plugin's helper has kept its rights.
    check = lab.write("check",
                      '#!/bin/sh\n[ "$PAM_USER:$(tr -d "\\0")" = "alice:s3cret" ]\n', 0o700)
    lab.write("pam.d/vpn", f"auth required pam_exec.so expose_authtok quiet {check}\n"
                           "account required pam_permit.so\n")
    server_host, hosts = lab.switched(2)
    lab.server(PENSTOCK, server_host,
               f"plugin openvpn-plugin-auth-pam.so vpn\nuser nobody\n{extra}",
               mounts={"/etc/pam.d": lab.directory / "pam.d"})
    assert_refused(lab, hosts[0], "bob", "s3cret")
    log_in(lab, hosts[1], "alice", "s3cret")
    assert ping(hosts[1], SERVER_INNER)


@pytest.mark.parametrize("event", [
    "", *(pytest.param(event, marks=needs_penstock) for event in ["upgrade", "crash"])])
@pytest.mark.parametrize("end, roles", [("server", Roles(PENSTOCK, STOCK)),
                                        ("client", Roles(STOCK, PENSTOCK))],
                         ids=["server", "client"])
def test_down_root(lab, end, roles, event):
    lab.write("down", '#!/bin/sh\necho "$(id -u) $dev $1" > down.out\n', 0o755)
    line = 'plugin openvpn-plugin-down-root.so "./down mine"\nuser nobody\ngroup nogroup'
    tunnel = lab.tunnel(roles, **{end: line})
    tunnel.check()
    daemon = getattr(tunnel, end)
    if event == "upgrade":
        daemon.ctl("upgrade")
    elif event == "crash":
        daemon.kill_child("hooks")
        daemon.wait_log("down-root.so is loaded", 2)
    assert daemon.stop() == 0
    assert (lab.directory / "down.out").read_text() == "0 tun0 mine\n"


def start_directory(lab, host):
    """An LDAP server that knows alice."""
    (lab.directory / "ldap").mkdir()
    lab.write("slapd.conf", """
        include /etc/ldap/schema/core.schema
        database ldif
        suffix "o=example"
        directory ldap
    """)
    lab.write("people.ldif", """
        dn: o=example
        objectClass: organization
        o: example

        dn: cn=alice,o=example
        objectClass: person
        cn: alice
        sn: alice
        userPassword: s3cret
    """)
    host.run("slapadd", "-f", "slapd.conf", "-l", "people.ldif")
    slapd = lab.start(host, "slapd", "-d", "0", "-f", "slapd.conf", "-h", "ldap://127.0.0.1/")
    wait_for(lambda: host.listens(389), "slapd to listen")
    return slapd


def test_auth_ldap(lab):
    server_host, hosts = lab.switched(2)
    start_directory(lab, server_host)
    lab.write("ldap.conf", """
        <LDAP>
            URL ldap://127.0.0.1
            Timeout 15
        </LDAP>
        <Authorization>
            BaseDN "o=example"
            SearchFilter "(cn=%u)"
            RequireGroup false
        </Authorization>
    """)
    server = lab.server(PENSTOCK, server_host,
                        "plugin /usr/lib/openvpn/openvpn-auth-ldap.so ldap.conf\nuser nobody")
    assert_refused(lab, hosts[0], "alice", "wrong")
    log_in(lab, hosts[1], "alice", "s3cret")
    assert ping(hosts[1], SERVER_INNER)
    server.stop()
    assert server.count("PLUGIN_CALL: .* failed") == 1


def test_a_plugin_hears_of_a_client_that_a_later_script_refuses(lab):
    server_host, client_host = lab.pair()
    lab.server(PENSTOCK, server_host,
               probe(lab, 1) + "script-security 2\nclient-connect /bin/false")
    assert_refused(lab, client_host, "client1", "good")
    wait_for(lambda: "hook 7 uid=0 name=client1" in (lab.directory / "notes").read_text(),
             "the plugin's client-disconnect")


def test_a_plugin_keeps_its_clients_through_an_upgrade_and_tokens_are_renewed(lab):
    host, client_host = lab.pair()
    server = lab.server(PENSTOCK, host, probe(lab, 2) + "auth-gen-token 0 10")
    client = log_in(lab, client_host, "alice", "good")
    server.ctl("upgrade")
    client.wait_log("PUSH_REPLY,auth-token", client.count("PUSH_REPLY,auth-token") + 1)
    server.stop()
    notes = "\n".join(lines(lab, "notes"))
    assert re.findall("hook [07]|forget.*|close", notes) == [
        "hook 0", "hook 7", "forget a client after 1 logins", "close"]


def test_a_plugin_that_checks_no_password_cannot_replace_certificates(lab):
    host, _ = lab.pair()
    server = lab.server(PENSTOCK, host, "plugin openvpn-plugin-down-root.so /bin/true\n"
                                        "verify-client-cert none", wait=False)
    assert server.wait() != 0 and "verify-client-cert" in server.log()


def test_a_caller_that_is_dropped_leaves_the_context_of_a_links_peer(lab):
    host, (near, far) = lab.switched(2)
    listener = lab.server(PENSTOCK, host, probe(lab, 2) + "-server\n-topology\ntls-server\n"
                          "ifconfig 10.8.0.1 10.8.0.2\nsetenv count_handshakes 1", wait=False)
    wait_for(lambda: host.listens(1194, "udp"), "the listener")
    link = "-client\ntls-client\nifconfig 10.8.0.2 10.8.0.1\n"
    peer = lab.client(STOCK, near, link + "reneg-sec 2")

    lab.client(STOCK, far, link + "hand-window 1\ntls-exit", identity="foreign", wait=False).wait()
    # Between two renegotiations: one that is cut short waits out the peer's hand-window.
    peer.wait_log("Control Channel: TLS", peer.count("Control Channel: TLS") + 1)
    listener.kill_child("control")
    peer.wait_log("Control Channel: TLS", peer.count("Control Channel: TLS") + 1)
    listener.stop()
    assert (lab.directory / "notes").read_text().count("forget a client") == 1
