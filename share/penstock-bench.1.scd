penstock-bench(1) "Penstock"

# NAME

penstock-bench - compare Penstock, OpenVPN and WireGuard between two machines

# SYNOPSIS

*penstock-bench* [_OPTION_ ...] [_HOST-A_ _HOST-B_]

# DESCRIPTION

*penstock-bench* reaches two machines by *ssh*(1), as root or through *sudo*(8),
and measures in turn the bare link, OpenVPN without and with its kernel module,
kernel WireGuard, and Penstock by sockets, AF_XDP and DPDK. What a host lacks is
skipped. _HOST-A_ is the server. With no hosts it uses two network namespaces,
and needs root.

It says what it will do to which interface, and asks before it starts. Its keys
are made for the run, and never leave the memory of their host. Each host undoes
everything at the end, after Ctrl-C, and when the connection ends or falls
silent. The result is one HTML page, with JSON beside it.

Both hosts need python3, iperf3, iproute2, ping and openssl.

# OPTIONS

*--interfaces* _A_ _B_
	The link to measure. The default is the fastest network that both hosts are
	on and that is not refused.

*--addresses* _A_ _B_
	The same, by an address that each host has. They may be on different
	networks, with no NAT between them.

*--dpdk* _A_ _B_
	Each host's device, as *dpdk-port* takes it. The default is its one free NIC
	on vfio-pci. Nothing is ever bound or unbound.

*--dpdk-addresses* _A/BITS_ _B/BITS_
	The addresses of those devices, where the network dictates them.

*--allow-ssh-interface*
	Use a link that carries the SSH session.

*--allow-vpn-interface*
	Use a link by which a running OpenVPN or Penstock can be reached.

*--only* _ROWS_
	Some of *bare*,*openvpn*,*dco*,*wireguard*,*socket*,*xdp*,*dpdk*.

*--cores* _A_ _B_
	Each Penstock's *dataplane-cores*, such as 2-5.

*--rounds* _N_, *--seconds* _N_, *--streams* _N_
	How often each figure is taken (3), for how long (4), and how many streams
	are many (8).

*--port* _N_
	The tunnels have this UDP port, and iperf3 the next for TCP and UDP. The
	default is the first free pair from 11940.

*--output* _FILE_
	The report. The default is penstock-bench-_DATE_-_TIME_.html.

*--ssh* _COMMAND_
	In place of ssh, such as 'ssh -F other.conf'.

*--path* _DIRECTORY_
	Look for the programs here first, on both hosts. It may be repeated.

*--timeout* _SECONDS_
	The silence after which a host undoes everything by itself (30). Daemons get
	as long to connect.

*--dry-run*
	Say what it would do, and stop.

*--yes*
	Do not ask. This is needed where there is no terminal.

*--help*
	List the options.

# EXIT STATUS

0 if every row was measured, skipped or not taken. 1 if the run was refused, a
row failed or a host was lost. 2 for bad usage, and 130 after Ctrl-C.

# SEE ALSO

*penstock*(8), *penstockctl*(8), *penstock-load*(8), @DOCDIR@/docs/benchmarking.md
