"""The management interface. Where both can take the same steps, the replies must be stock's."""

import base64
import re
import signal
import subprocess

import pytest

from harness import PENSTOCK, READY, SERVER_INNER, STOCK, Roles, UdpStream, ping, wait_for
from harness.management import LISTEN, Management
from harness.process import is_asleep

COMMANDS = """
    bogus | pid | state | state 1 | state 0 | state on | state off | log | log off | log x
    echo all | hold | hold on | hold | hold off | hold x | hold release | verb | verb 99 | verb 2
    verb | mute | mute 5 | mute | mute -1 | bytecount | bytecount 0 | load-stats | nclients
    status | status 2 | status 3 | status 9 | kill | kill nobody | kill 192.0.2.9:5
    kill 192.0.2.9:0 | kill a.b:5 | client-kill | client-kill x | client-kill 99 | client-auth-nt 1
    client-auth-nt 9 9 | client-auth-nt 9 x | client-deny 9 9 | client-deny 9 9 "a b"
    client-pending-auth 9 9 x 5 | signal | signal x | signal SIGUSR2 | auth-retry
    auth-retry interact | auth-retry | username a b | password a | needok a ok | needstr a b
    forget-passwords | remote ACCEPT | proxy NONE | remote-entry-count | env-filter 1 | pk-sig
    certificate | kill client1
"""


def blur(lines):
    """Takes out what differs between any two runs."""
    text = re.sub(r"(?m)^(TITLE.|OpenVPN Version: )OpenVPN 2\.6\.\d+ .*", r"\1", "\n".join(lines))
    return re.sub(r"(?<=pid=)\d+|\d{4}-\d\d-\d\d \d\d:\d\d:\d\d|(?<![.\d])\d{4,}", "#", text)


def test_a_server_replies_as_stock_does(lab):
    def replies(kind):
        tunnel = lab.tunnel(Roles(kind, STOCK), LISTEN)
        assert ping(tunnel.client.host, SERVER_INNER, count=10, size=1000)
        management = Management(tunnel.server)
        assert management.ask("pid") == [f"SUCCESS: pid={tunnel.server.pid}"]
        commands = ["version"] + re.split(r"\s*[|\n]\s*", COMMANDS.strip())
        answers = [f"{command}: {blur(management.ask(command))}" for command in commands]
        # Ours is OpenVPN 2.7's version of the protocol.
        return [re.sub(r"(Management (Interface )?Version:?) 5", r"\1 6", text)
                for text in answers + management.notices]

    assert replies(PENSTOCK) == replies(STOCK)


def login(lab, host, name):
    lab.write(f"{name}.login", f"{name}\nsecret\n")
    return lab.client(STOCK, host, f"auth-user-pass {name}.login\nsetenv IV_SSO crtext\n"
                      f"{LISTEN}explicit-exit-notify\nreneg-sec 3", identity=name, wait=False)


def test_deciding_logins(lab):
    server_host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, server_host, LISTEN + "management-client-auth")
    management = Management(server)
    management.do("bytecount 1")

    refused = login(lab, hosts[1], "client2")
    ids = management.notice(r">CLIENT:CONNECT,(\d+),(\d+)").expand(r"\1 \2")
    management.do(f'client-deny {ids} "for the log" "for the client"')
    refused.wait_log("AUTH_FAILED,for the client")

    client = login(lab, hosts[0], "client1")
    cid, kid = management.notice(r">CLIENT:CONNECT,(\d+),(\d+)").groups()
    assert management.variables().items() >= {
        "username": "client1", "password": "secret", "common_name": "client1", "IV_SSO": "crtext",
        "untrusted_ip": "192.0.2.2", "tls_id_0": "CN=client1", "X509_1_CN": "ca"}.items()
    front_end = Management(client)
    management.do(f'client-pending-auth {cid} {kid} "CR_TEXT:R:Code?" 60')
    front_end.notice(r">INFOMSG:CR_TEXT:R:Code\?")
    front_end.do("cr-response MTIz")
    management.notice(f">CLIENT:CR_RESPONSE,{cid},{kid},MTIz$")
    assert not client.count(READY)
    management.do(f"client-auth {cid} {kid}\nifconfig-push 10.8.0.77 255.255.255.0\nEND")
    management.notice(f">CLIENT:ESTABLISHED,{cid}$")
    assert client.wait_ready().address() == "10.8.0.77" and ping(hosts[0], SERVER_INNER)

    again = management.notice(rf">CLIENT:REAUTH,{cid},(\d+)")[1]
    assert int(again) > int(kid)
    assert management.ask(f"client-auth-nt {cid} {kid}") == ["ERROR: client-auth command failed"]
    management.do(f"client-auth-nt {cid} {again}")
    assert int(management.notice(rf">BYTECOUNT_CLI:{cid},(\d+),\d+$")[1]) > 1000
    management.do(f"client-kill {cid} HALT")
    assert client.wait() == 0
    management.notice(f">CLIENT:DISCONNECT,{cid}$")
    assert int(management.variables()["bytes_received"]) > 1000


def test_a_front_end_drives_a_client_as_it_does_stock(lab):
    """The steps of NetworkManager and the like."""
    def steps(kind):
        server_host, host = lab.pair()
        lab.write("check", '#!/bin/sh\ntest "$username/$password" = \'alice/a "b\'\n', 0o755)
        lab.server(STOCK, server_host, 'script-security 3\nauth-user-pass-verify check via-env\n'
                                       'push "echo hello"')
        client = lab.client(kind, host, f"""
            management {kind.name}.sock unix
            management-hold
            management-query-passwords
            management-up-down
            auth-user-pass
            auth-retry interact
        """, wait=False)
        management = Management(client, path=f"{kind.name}.sock")
        seen = [management.notice(">HOLD:")[0]]
        for command in "state on", "echo on", "hold off", "hold release":
            management.do(command)
        for password in "wrong", r'"a \"b"':
            seen.append(management.notice(">PASSWORD:Need.*")[0])
            seen += management.ask("username Auth alice") + management.ask("password Other x")
            seen += management.ask(f"password Auth {password}")
            seen.append(management.notice(r">PASSWORD:Verif.*|>ECHO:.*")[0])
        management.notice(">UPDOWN:UP")
        seen.append(management.variables()["ifconfig_local"])
        seen.append(management.notice(r">STATE:\d+,CONNECTED.*")[0])
        # Whether stock passes through GET_CONFIG depends on how soon the server pushes.
        seen += [line.split(",")[1] for line in management.ask("state all")[:-1]
                 if "GET_CONFIG" not in line]
        management.do("bytecount 1")
        assert ping(host, SERVER_INNER, count=6, interval=0.25)  # stock reports only when awake
        management.notice(r">BYTECOUNT:[1-9]\d+,[1-9]\d+$")
        seen += management.ask("remote-entry-get all") + management.ask("signal SIGTERM")
        seen.append(management.notice(r">STATE:\d+,EXITING.*")[0])
        assert client.wait() == 0
        return blur(seen).splitlines()

    assert steps(PENSTOCK) == steps(STOCK)


def test_a_front_end_gives_the_passphrase_and_chooses_the_remote(lab):
    subprocess.run("openssl pkey -in client1.key -aes256 -passout pass:sesame -out own".split(),
                   cwd=lab.keys.directory, check=True)
    server_host, host = lab.pair()
    lab.server(STOCK, server_host)
    client = lab.client(PENSTOCK, host, LISTEN + """key keys/own
        remote 192.0.2.8
        remote 192.0.2.9 443
        management-query-passwords
        management-query-remote
        management-hold
    """, wait=False)
    management = Management(client)
    assert management.notice(">(HOLD|PASSWORD)")[1] == "HOLD"
    management.do("hold release")
    management.notice(">PASSWORD:Need 'Private Key' password$")
    management.do('password "Private Key" sesame')
    management.notice(">REMOTE:192.0.2.8,1194,udp$")
    management.do("remote SKIP")
    management.notice(">REMOTE:192.0.2.9,443,udp$")
    management.do("remote MOD 192.0.2.1 1194")
    assert client.wait_ready() and ping(host, SERVER_INNER)


def test_only_the_password_opens_it(lab):
    lab.write("secret", "sesame\n")
    server = lab.server(PENSTOCK, lab.pair()[0], LISTEN.strip() + " secret\nverb 4")
    guesser = Management(server, password="sesam")
    guesser.send("signal SIGTERM\nsesame!")
    assert guesser.reader.read() == b"ENTER PASSWORD:" * 2
    management = Management(server, password="sesame")
    assert management.reply() == ["SUCCESS: password is correct"]
    management.ask("password Auth hunter2")
    assert management.ask("nclients") == ["SUCCESS: nclients=0"]
    assert not server.count("sesam|hunter2")


def test_only_the_named_user_may_connect(lab):
    server = lab.server(PENSTOCK, lab.pair()[0], "management m unix\nmanagement-client-user nobody")
    assert Management(server, path="m").reader.read() == b""
    client = "import socket as s; c = s.socket(s.AF_UNIX); c.connect('m'); print(c.recv(99))"
    assert ">INFO:" in server.host.run("setpriv", "--reuid", "nobody", "/usr/bin/python3", "-c",
                                       client).stdout


def test_a_reader_that_stalls_blocks_nothing(lab):
    server_host, hosts = lab.switched(2)
    server = lab.server(PENSTOCK, server_host, "management m unix")
    lab.client(STOCK, hosts[0])
    management = Management(server, path="m")
    management.do("log on")
    with UdpStream(hosts[0], server_host, SERVER_INNER) as stream:
        management.send("help\n" * 2000 + "quit")
        lab.client(STOCK, hosts[1], identity="client2")
        assert ping(hosts[1], SERVER_INNER)
    stream.assert_perfect()
    assert management.reader.read().count(b"\r\nEND\r\n") == 2000


def test_commands_that_wait_for_a_stalled_reader_cost_no_cpu(lab):
    server = lab.server(PENSTOCK, lab.host("server"), "management m unix")
    management = Management(server, path="m")
    management.do("pid")
    management.send("help\n" * 1000 + "pid\n" * 20_000 + "quit")
    wait_for(lambda: server.count("CMD 'help'") > 100, "the first replies")
    wait_for(lambda: is_asleep(server.children()["control"]), "control to sleep")
    assert management.reader.read().count(b"SUCCESS: pid=") == 20_000


def test_a_hostile_name_stays_on_its_line(lab):
    lab.keys.issue("odd", common_name='a,"b"\r\n>CLIENT:X\x1b[2J')
    server_host, host = lab.pair()
    server = lab.server(PENSTOCK, server_host, LISTEN + "management-client-auth\n"
                                                        "auth-user-pass-optional")
    management = Management(server)
    management.do("log on")
    lab.client(STOCK, host, identity="odd", wait=False)
    ids = management.notice(r">CLIENT:CONNECT,(\d+),(\d+)").expand(r"\1 \2")
    management.do(f"client-auth-nt {ids}")
    wait_for(lambda: "10.8.0.2" in "".join(management.ask("status 2")), "the client's row")
    lines = management.ask("status 2") + management.ask("log all") + management.notices
    assert not [line for line in lines if re.search(r"[\x00-\x08\x0a-\x1f]|^>CLIENT:X", line)]


@pytest.mark.parametrize("event", ["crash", "sighup"])
def test_the_connection_outlives_the_control_process(lab, event):
    tunnel = lab.tunnel(Roles(PENSTOCK, STOCK), LISTEN)
    management = Management(tunnel.server)
    management.do("state on")
    management.do("log on")
    management.do("env-filter 0")  # by its reply, the supervisor has been told of the others
    if event == "crash":
        tunnel.server.kill_child("control", signal.SIGKILL)
        assert ",CONNECTED,SUCCESS,10.8.0.1," in management.ask("state")[0]
        assert management.ask("nclients") == ["SUCCESS: nclients=1"]
    else:
        management.do("signal SIGHUP")
        management.notice(r">STATE:\d+,RECONNECTING,SIGHUP,")
        management.notice(r">STATE:\d+,CONNECTED,SUCCESS,")
    management.ask("hold")
    management.notice(r">LOG:\d+,\w*,MANAGEMENT: CMD 'hold'")
    management.close()
    Management(tunnel.server).notice(">INFO:")


def test_management_signal_restarts_a_client_when_its_front_end_leaves(lab):
    tunnel = lab.tunnel(Roles(STOCK, PENSTOCK), client=LISTEN + "management-signal")
    management = Management(tunnel.client)
    management.do("pid")
    management.close()
    tunnel.client.wait_ready(2)
    assert tunnel.client.count(r"SIGUSR1\[soft,management-disconnect\]") == 1
    tunnel.check()


def test_it_can_call_its_client_and_ends_with_it(lab):
    host, _ = lab.pair()
    with host.socket() as listener:
        listener.bind(("127.0.0.1", 7505))
        listener.listen()
        listener.settimeout(30)
        server = lab.server(PENSTOCK, host, LISTEN + "management-client")
        with listener.accept()[0] as connection:
            assert connection.recv(99).startswith(b">INFO:OpenVPN Management Interface Version ")
    assert server.wait() == 0


@pytest.mark.parametrize("rsa_bits, flags, scheme, options", [
    (0, "nopadding", "ECDSA", ""),
    (2048, "nopadding", "RSA_NO_PADDING", "-decrypt -pkeyopt rsa_padding_mode:none"),
    (2048, "pkcs1 pss", "RSA_PKCS1_PSS_PADDING,hashalg=SHA256,saltlen=digest",
     "-pkeyopt rsa_padding_mode:pss -pkeyopt digest:sha256 -pkeyopt rsa_pss_saltlen:digest"),
], ids=["ecdsa", "raw", "pss"])
def test_a_front_end_keeps_the_key(lab, rsa_bits, flags, scheme, options):
    lab.keys.issue("own", rsa_bits=rsa_bits)
    server_host, host = lab.pair()
    lab.server(STOCK, server_host)
    client = lab.client(PENSTOCK, host, f"-cert\n-key\n{LISTEN}management-external-key {flags}\n"
                                        "management-external-cert hint", wait=False)
    management = Management(client)
    management.send("version 3")
    management.notice(">NEED-CERTIFICATE:hint$")
    management.do(f"certificate\n{(lab.keys / 'own.crt').read_text()}END")
    data = base64.b64decode(management.notice(f">PK_SIGN:(.*),{scheme}$")[1])
    signature = subprocess.run(f"openssl pkeyutl -inkey own.key {options}".split(), input=data,
                               cwd=lab.keys.directory, check=True, capture_output=True).stdout
    management.do(f"pk-sig\n{base64.encodebytes(signature).decode()}END")
    assert client.wait_ready() and ping(host, SERVER_INNER)
