penstock(8) "Penstock"

# NAME

penstock - fast VPN daemon that is compatible with OpenVPN

# SYNOPSIS

*penstock* _FILE_

*penstock* *--*_DIRECTIVE_ [_ARGUMENT_ ...] ...

# DESCRIPTION

Penstock takes the place of the OpenVPN 2.6 daemon, as a server or as a client.
It reads the same configuration files and speaks the same protocol. Data packets
bypass the kernel's sockets through AF_XDP or DPDK, while a separate,
unprivileged process does the handshakes. Where AF_XDP cannot attach, it uses
kernel sockets and logs why.

The host's firewall, routing rules, IPsec policies and shapers apply as they do
under OpenVPN, and a change takes effect within two seconds. *tcpdump*(8) sees
only a few of a busy peer's encrypted packets: use *penstockctl capture*.

It needs an x86-64 CPU with AES-NI.

# OPTIONS

Every directive in *penstock.conf*(5) is also an option, with two dashes before
it. *--config* _FILE_ reads a file at that point. A single argument with no
dashes is the name of a file.

*--help* lists the options. *--version*, *--genkey* and the others under "Tools"
in *penstock.conf*(5) do one job and exit. The first line of *--version* starts
with "OpenVPN" and the version that Penstock matches, for the front ends that
read it. Penstock's own version follows in brackets.

# SIGNALS

Signal only the *penstock* process. It looks after its children.

*SIGTERM*, *SIGINT*
	Tell the peers, if *explicit-exit-notify* is set, wait for every client's
	*client-disconnect*, run the down scripts and exit.

*SIGHUP*
	The same, then read the configuration again and start afresh. A bad file ends
	the daemon. *penstockctl reload* keeps the tunnels instead.

*SIGUSR1*
	Restart the connections. Without *persist-key*, read keys and certificates
	again.

*SIGUSR2*
	Write the status to the log.

# SYSTEMD

_penstock-server@NAME_ runs _/etc/openvpn/server/NAME.conf_, and
_penstock-client@NAME_ runs _/etc/openvpn/client/NAME.conf_. Starting either
stops OpenVPN's unit for the same file. *systemctl reload* keeps the tunnels.

# EXIT STATUS

0 after a signal to end, and 1 after a failure. A bad configuration or key ends
it before the host is changed.

# FILES

_@LIBEXEC@/_
	The programs of its children.

_/run/penstock/PID.sock_, _/run/penstock/PID.name_
	Where *penstockctl*(8) calls the daemon, and finds its instance name.

_@DOCDIR@/examples/_
	Commented configurations.

_@DOCDIR@/docs/_
	The full manual. Start with _migrating.md_, which lists every difference from
	OpenVPN.

# EXAMPLES

Check the configuration of an OpenVPN server, and run it:

```
cd /etc/openvpn/server
penstockctl check server.conf
penstock --config server.conf
```

# SEE ALSO

*penstock.conf*(5), *penstockctl*(8), *openvpn*(8)
