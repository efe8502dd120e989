penstockctl(8) "Penstock"

# NAME

penstockctl - inspect and control the Penstock VPN daemon

# SYNOPSIS

*penstockctl* [*--instance* _NAME_ | *--pid* _PID_] _COMMAND_ [_ARGUMENT_ ...]

# DESCRIPTION

*penstockctl* calls a running *penstock*(8) on a socket that only root and the
daemon's user can open. It also checks configurations and prepares NICs, for
which it needs no daemon.

# OPTIONS

*--instance* _NAME_, *--pid* _PID_
	Choose the daemon, where several run. _NAME_ is that of its configuration
	file without _.conf_ or _.ovpn_, as in _penstock-server@NAME_.

*--help*, *--version*
	List the commands, or show the version.

# LOOKING AT A DAEMON

*list* [*--names*]
	List the daemons that run, with the role, state, device and peers of those
	that the caller may ask. *--names* prints only their instance names.

*status* [*--json*]
	Show traffic by the way that it took, drops by reason, workers, ports and
	peers.

*top* [*--interval* _SECONDS_] [*--count* _N_]
	Watch rates, cores, drops and the busiest clients. *q* quits. With *--count*,
	or into a pipe, it prints plain text.

*doctor* [*--seconds* _N_] [_NAME_ | _ADDRESS_]
	Watch the counters, ping the busiest peers or those named, and say what slows
	the tunnel or its logins, and how to fix it. It warns 30 days before a
	certificate, CA or revocation list expires. It changes nothing.

*why* [*--json*] _NAME_ | _ADDRESS_[:_PORT_]
	Show the last logins, refusals and departures of the clients with that common
	name, username, outer address or tunnel address, each with its reason. What a
	peer has not proved is marked *(unverified)*.

*capture* [*--inner* | *--outer*] [*-w* _FILE_] [*-c* _COUNT_] [*-s* _BYTES_] [_FILTER_]
	Write packets as pcapng, to _FILE_ or standard output: the clear ones, or
	with *--outer* the frames on AF_XDP and DPDK ports. It stops after _COUNT_
	packets and keeps _BYTES_ of each. _FILTER_ is as in *pcap-filter*(7).

*metrics*
	Print the counters in Prometheus's format.

# CHANGING A DAEMON

*kick* [*--halt*] _NAME_ | _ADDRESS_[:_PORT_] | *--id* _ID_
	Disconnect every client with that common name, username, address or client
	id. They reconnect, unless *--halt* tells them to exit.

*drain* [*--rate* _CLIENTS_PER_SECOND_] [*--wait*] | *--cancel*
	Refuse new logins, and tell the clients to reconnect to another server, 10 a
	second unless *--rate* says otherwise. When none is left, withdraw the
	addresses of *export-address*. *--wait* shows the progress until then.
	*--cancel* takes clients again.

*reload* [*--dry-run*]
	Apply new certificates, revocation lists, pushes, per-client files, routes,
	scripts, and *verb*, *max-clients*, *metrics* and *bypass* lines, with no
	loss. Print what changed, and which clients get new pushes only when they
	reconnect. A bad file, or a change that needs a restart, alters nothing and
	is named. *--dry-run* only prints.

*upgrade* [_PROGRAM_]
	Move to newly installed programs, keeping every tunnel. _PROGRAM_ is the new
	*penstock*, if its path differs from the running one's. It is first run as a
	trial; if that fails, nothing has changed. Scripts carry on, and plugins stay
	loaded.

# WITHOUT A DAEMON

*check* [*--elsewhere*] _FILE_ [*--*_OPTION_ ...]
	Take the daemon's arguments, report every error at once, and say which
	packets will take the fast path. Whatever would stop the start on this host,
	or refuse every peer, is an error. *--elsewhere* makes warnings of what
	depends on the host or the moment. It needs no privilege.

*switch* [*--back*] [*--wait* _SECONDS_] _UNIT_
	Make one of OpenVPN's systemd units run Penstock, or with *--back* OpenVPN
	again. _UNIT_ is _openvpn-server@NAME_, _openvpn-client@NAME_ or
	_openvpn@NAME_, or just _NAME_. The unit keeps its name, arguments and
	drop-ins, so whatever restarts it goes on working. The file is checked first.
	A unit that runs is restarted, and is put back as it was if the daemon does
	not come up, or a client that was connected is not so again, within 60
	seconds or _SECONDS_. A unit that is stopped stays so.

*nics* [*--json*]
	List the NICs, and what each can do with AF_XDP and DPDK.

*bind* [*--force*] [*--persist*] [*--no-iommu*] [*--hugepages* _MB_] _NIC_...
	Give NICs, named by interface or PCI address, to DPDK through vfio-pci, and
	reserve hugepages. That cuts off whatever uses them, so a NIC that is in use
	needs *--force*. With *--persist* they are bound at every boot too.
	*--no-iommu* accepts a NIC that is behind no IOMMU. That NIC, and so the
	dataplane, can then read and write all of the machine's memory.

*bind* *--restore*
	Bind the NICs that *--persist* has recorded. _penstock-bind.service_ does
	this at boot.

*unbind* _NIC_...
	Give NICs back to the drivers that they had, without their addresses, and
	undo *--persist*.

*speed* [*--json*] [*--cipher* _NAME_] [*--size* _N_]
	Time the ciphers on this CPU, with packets of _N_ bytes.

# EXIT STATUS

0 on success, 1 after a failure, and 2 for bad usage.

# FILES

_/run/penstock/PID.sock_, _/run/penstock/PID.name_
	The socket of each daemon, and a link whose text is its instance name.

_/etc/penstock/nics_
	The NICs to bind at boot.

_/etc/systemd/system/UNIT.service.d/00-penstock\*.conf_
	The links that *switch* makes.

_/usr/share/penstock/monitoring/_
	Alert rules for Prometheus, and a dashboard for Grafana.

_@DOCDIR@/docs/_
	The full manual: see _operating.md_, _observing.md_, _monitoring.md_ and _dpdk.md_.

# SEE ALSO

*penstock*(8), *penstock.conf*(5)
