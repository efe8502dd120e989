// Loads the XDP program, attaches it and fills its tables. One program serves every port.
// Functions that return int give 0, a descriptor, or a negative errno.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/messages/flow_tuple.h"
#include "common/messages/msg_dataplane.h"
#include "xdp/maps.h"

struct steering;

// Sends libbpf's complaints to the debug log.
void steering_quiet_library(void);

// `offloads` makes room for connections. `max_flows` is one more than the peers' slots. Returns
// NULL and sets errno on failure.
struct steering *steering_load(uint32_t max_flows, bool offloads);
void steering_free(struct steering *steering);

// Returns a link. The program stays attached for as long as that is open.
int steering_attach(struct steering *steering, unsigned ifindex, bool generic);
// Takes over a link from an earlier program, which does not reset the NIC.
int steering_adopt(struct steering *steering, int link);
// Gives a native link a program that sees stripped VLAN tags, if its driver tells them.
int steering_read_tags(struct steering *steering, int link, unsigned ifindex);

// `sockets` are bound AF_XDP sockets, by queue. The table holds no reference that keeps them open.
int steering_open_port(struct steering *steering, unsigned port, unsigned ifindex,
                       const int *sockets, unsigned count);
void steering_limit_port(struct steering *steering, unsigned port, uint32_t max_packet);
void steering_close_port(struct steering *steering, unsigned port);

// The descriptor stays the steering's. Mapped, it has a struct lease for each slot.
int steering_lease_map(const struct steering *steering);
// Has the dataplane's UDP socket renew leases while it overflows.
int steering_witness(const struct steering *steering, int socket);

int steering_add_flow(struct steering *steering, const struct endpoint *remote,
                      const struct endpoint *local, struct steer_flow flow);
// Leaves the flow alone if another slot has added it since.
void steering_delete_flow(struct steering *steering, const struct endpoint *remote,
                          const struct endpoint *local, uint32_t slot);

// Only the connections that were added for this `carrier` are taken, and with 0 none.
void steering_take_connections(struct steering *steering, uint32_t carrier);
int steering_add_connection(struct steering *steering, const struct flow_tuple *tuple, uint32_t id,
                            uint32_t carrier);
// Leaves it alone if it has been added under another id since.
void steering_delete_connection(struct steering *steering, const struct flow_tuple *tuple,
                                uint32_t id);

// Replaces all rules, of which there may be STEER_MAX_RULES. Packets over `mtu` are left to the
// kernel. After a failure all are.
int steering_set_bypass(struct steering *steering, const struct bypass_rule *rules, size_t count,
                        uint32_t mtu);
