// What the files of this library share. Nothing outside it includes this.
//
// The kernel is the only source of truth. A sweep asks it again about every peer and bypass hop
// soon after netlink reports a change, and about the hops every few seconds in any case.
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "common/messages/ipc.h"
#include "common/messages/msg_peer.h"
#include "kernel/driver.h"
#include "kernel/link.h"
#include "kernel/neighbour.h"
#include "kernel/route.h"
#include "supervisor/network/udp_group.h"
#include "supervisor/paths/dpdk/gateway.h"
#include "supervisor/paths/dpdk/health.h"
#include "supervisor/paths/settings.h"
#include "supervisor/paths/stack.h"
#include "xdp/steering.h"

#define PATHS_REASON_SIZE 160

// A kernel interface that some path has led through.
struct link {
    LIST_ENTRY(link) next;
    struct link_facts is;
    char refusal[PATHS_REASON_SIZE]; // why XDP cannot serve it; empty until that is known
    bool retry;                      // it has changed since
    uint64_t retry_ms;               // when to try again even if it has not, or 0
    struct driver driver;            // as it was at the last try
};

enum port_state {
    PORT_FREE,
    PORT_WAITING, // for a dataplane to open it
    PORT_OPEN,
    PORT_IDLE, // refused since, but detaching the program would reset the link
};

struct path_port {
    enum port_state state;
    struct msg_port about;
    struct msg_port_state report;
    int fd; // the mirror's TAP, or the XDP link, which is -1 until the sockets have been bound
    bool dpdk;
    bool required;   // a failure to open it ends the daemon
    bool announced;  // in the log
    bool busy;       // pinned workers run its driver
    bool reads_tags; // its program sees VLAN tags that the NIC has stripped
    unsigned serial; // differs each time that any port opens
    unsigned queue_count;
    int sockets[STEER_MAX_QUEUES]; // held only until the dataplane has bound them
    unsigned socket_count;
};

// What only a DPDK port has.
struct mirrored {
    struct dpdk_device about;
    struct gateways gateways;
    struct port_health health;
    struct msg_port_uses uses; // as the dataplane knows them
};

struct neighbour;
struct paths;

// How one bypass hop is reached.
struct path {
    TAILQ_ENTRY(path) in_sweep;
    LIST_ENTRY(path) at_neighbour;
    void (*refresh)(struct paths *paths, struct path *path);  // may remove and free the path
    void (*announce)(struct paths *paths, struct path *path); // `hop` has changed
    struct neighbour *neighbour;
    unsigned ifindex;
    uint32_t mtu;
    bool blocked; // something rules out any port
    struct next_hop hop;
    unsigned port_serial;
};

LIST_HEAD(path_list, path);

struct paths {
    struct paths_settings settings; // without its arrays
    struct event_base *base;
    struct ipc *dataplane;
    struct netlink *netlink;
    unsigned tunnel;
    unsigned bound_ifindex; // of `bind-dev`

    LIST_HEAD(, link) links;
    struct path_port ports[MAX_PORTS];
    struct mirrored mirrors[MAX_PORTS]; // likewise by number
    struct event *mend_timer;
    unsigned answers_due[MAX_PORTS];
    unsigned port_serial;
    struct steering *steering;
    int steering_error; // why the program would not load

    struct outer_socket {
        bool wanted;                  // its interface has yet to be attached to
        struct ip_addr local, remote; // not set for a wildcard
        struct udp_group group;
        bool probes;         // can be sent
    } outers[MAX_LISTENERS]; // a daemon that is no server has only the first

    TAILQ_HEAD(, path) all;
    unsigned path_count;
    unsigned sweep_number;
    void *neighbours; // a tsearch() tree

    struct peer_path **peers; // by slot
    uint32_t peer_slots;      // no peer has a slot this high
    struct merging {
        struct event *lapse; // pending for as long as the kernel may be merging
        bool on;
        unsigned objections; // peers whose incoming packets must be seen one by one
        uint32_t rules_version;
    } merging;
    bool leases_shared; // with this dataplane
    struct stack *stack;
    struct inspector *inspector;
    char *told[16]; // the reasons for the socket that have been logged
    struct hint {
        uint64_t key, value;
    } hints[1024];
    struct marks { // those that `ip rule` looks for
        unsigned sweep_number, count;
        uint32_t values[32];
    } marks;

    struct bypass_routes *bypass; // NULL without the directive
    struct offload *offload;      // likewise
    struct watch *watch;
};

// links.c. A link is valid until the event loop next runs. These return NULL if there is none.
struct link *link_get(struct paths *paths, unsigned ifindex);
struct link *link_get_by_name(struct paths *paths, const char *name);
struct link *link_find(const struct paths *paths, unsigned ifindex); // only if already known
// The interface that carries its frames: the parent of a VLAN device, or else itself.
struct link *link_carrier(struct paths *paths, struct link *link);
void links_refresh(struct paths *paths);
void links_free(struct paths *paths);

// ports.c
struct path_port *port_find(const struct paths *paths, unsigned ifindex);
// Finds or makes the port of a carrying link. With NULL, `link->refusal` says why, unless the link
// is merely down. It may yet be refused while it waits, and a refused link is tried again.
struct path_port *port_for_link(struct paths *paths, struct link *link, bool required);
// Does so for the NICs under any interface. Returns 0, or -ENODEV if all that are up are refused.
int ports_for_interface(struct paths *paths, unsigned ifindex, bool required);
int ports_load_steering(struct paths *paths);
void ports_witness_samples(struct paths *paths);
void ports_adopt(struct paths *paths, const struct paths_kept *kept);
void ports_follow_dataplane(struct paths *paths);
void ports_on_state(void *context, struct ipc_message *message);
void ports_refresh(struct paths *paths);
void ports_free(struct paths *paths);

// mirror.c. The first two return 0, or a negative errno after logging it.
int mirror_open(struct paths *paths, struct path_port *port, const struct paths_dpdk_port *settings,
                const struct paths_kept *kept);
int mirror_follow(struct paths *paths, struct path_port *port, const struct msg_port_state *report);
void mirrors_refresh(struct paths *paths);
void mirrors_free(struct paths *paths);

// outer.c
int outer_attach(struct paths *paths, bool required);
// The sockets that packets to `local` come to, or NULL if they cannot send a probe.
const struct udp_group *outer_prober(const struct paths *paths, const struct endpoint *local);

// routes.c
struct table_route {
    struct ip_prefix prefix;
    uint32_t table, type, metric;
    uint32_t ifindex; // 0 with several next hops
};

// With `from`, as for the daemon's own UDP packets. Returns 0 or a negative errno.
int route_get(struct paths *paths, const struct endpoint *to, const struct endpoint *from,
              struct kernel_route *route);
// The least MTU of the routes by which a firewall's mark could send them through that interface.
uint32_t routes_marked_mtu(struct paths *paths, const struct endpoint *to,
                           const struct endpoint *from, unsigned ifindex);
// The interface by which a packet is forwarded, or 0. `*mtu` is the least of the routes by which
// any mark could send it there, or UINT32_MAX.
unsigned routes_forward(struct paths *paths, const struct route_question *question, uint32_t *mtu);
// The main and local tables of both families. Returns their size, or a negative errno. The caller
// frees `*routes`.
int routes_dump(struct paths *paths, struct table_route **routes);

// path.c
void path_add(struct paths *paths, struct path *path);
void path_remove(struct paths *paths, struct path *path);
// Each works out `hop`, and announces it if it has changed.
void path_follow(struct paths *paths, struct path *path, const struct kernel_route *route);
void path_block(struct paths *paths, struct path *path);
void path_update(struct paths *paths, struct path *path);

// neighbours.c
void neighbour_join(struct paths *paths, struct path *path, unsigned ifindex,
                    const struct ip_addr *addr);
void neighbour_leave(struct paths *paths, struct path *path);
const uint8_t *neighbour_mac(const struct neighbour *neighbour); // NULL while unresolved
void neighbours_on_event(struct paths *paths, const struct neighbour_facts *news);

// peers.c
void peers_on_wanted(void *context, struct ipc_message *message);
// Visits some peers, from `*slot` on. Returns true if there are more.
bool peers_sweep(struct paths *paths, uint32_t *slot, bool changed, bool probes);
void peers_forget(struct paths *paths);

// merging.c
int merging_open(struct paths *paths);
void merging_follow_sockets(struct paths *paths);
// `objects` is the peer's own flag, which this sets to `value`.
void merging_object(struct paths *paths, bool *objects, bool value);
// For a busy peer on the socket, whose verdict is by that version of the rules.
void merging_renew(struct paths *paths, uint32_t rules_version);
void merging_free(struct paths *paths);

// hints.c. A MAC address of zeros, or a member of 0, says that there is none yet.
void hints_expect_mac(struct paths *paths, unsigned ifindex, const struct ip_addr *addr,
                      const uint8_t mac[MAC_SIZE]);
void hints_expect_member(struct paths *paths, const uint8_t mac[MAC_SIZE], unsigned member);
void hints_on_event(struct paths *paths, const struct neighbour_facts *news);

// bypass.c
int bypass_open(struct paths *paths, const struct paths_bypass *lans, unsigned count);
// Returns 0, or a negative errno if an interface that is up cannot have a port.
int bypass_refresh(struct paths *paths, bool required);
void bypass_on_hop_wanted(void *context, struct ipc_message *message);
void bypass_forget(struct paths *paths); // what the dataplane has been told
void bypass_free(struct paths *paths);

// watch.c
int watch_open(struct paths *paths);
void watch_sweep_soon(struct paths *paths);
void watch_free(struct paths *paths);
