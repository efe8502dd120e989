penstock-load(8) "Penstock"

# NAME

penstock-load - play thousands of OpenVPN clients from a DPDK port

# SYNOPSIS

*penstock-load* _EAL-OPTIONS_ *--* *--wan* _ADDRESS_,_GATEWAY_ [_OPTION_ ...] < _COMMANDS_

# DESCRIPTION

*penstock-load* connects clients to a server with real handshakes, sends traffic
through their tunnels, and checks what comes back. Its first DPDK port faces the
server, and with a second it also plays a host on the server's LAN. Point it
only at a server of your own.

It reads commands on standard input, and answers each with a line of JSON.
*penstock-load --help* lists them, and @DOCDIR@/docs/benchmarking.md explains them.

# OPTIONS

*--wan* _ADDRESS_,_GATEWAY_
	Its address on the first port, and the next hop to the server.

*--lan* _ADDRESS_,_GATEWAY_
	Its address on the second port, and the server's.

*--config* _FILE_
	A client's configuration. All clients share its certificate, so the server
	needs *duplicate-cn*.

*--sources* _PREFIX_
	The clients' outer addresses, which the server must route to the *--wan*
	address.

# FILES

_@DATADIR@/pktgen/_
	Scripts for Pktgen-DPDK: a sweep of frame sizes, and an RFC 2544 search.

# SEE ALSO

*penstock*(8), *penstock-bench*(1)
