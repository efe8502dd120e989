// Logs and counts what happens to a DPDK port's devices, and brings back those that the dataplane
// cannot: it has no privileges left, so a new one has to open them.
#pragma once

#include "common/messages/msg_dataplane.h"
#include "supervisor/paths/dpdk/settings.h"
#include "supervisor/paths/dpdk/slot.h"

struct event_base;
struct job;

struct device_health {
    const struct dpdk_device *port;
    char name[PORT_DEVICE_SIZE]; // without its arguments
    struct pci_slot slot;
    struct device_report report;
    uint8_t mac[MAC_SIZE]; // as first reported
    struct slot_view view; // as last seen
    bool replugged;        // and not yet bound
    unsigned looks;        // since then
    struct job *bind;
    unsigned tries; // with this binding
    uint64_t next_try_ms;
};

struct port_health {
    unsigned count;
    struct device_health devices[PORT_DEVICES];
    bool known, link_up;
    struct port_events events;
};

// `about` must outlive it.
void health_init(struct port_health *health, const struct dpdk_device *about);
// `anew` for a dataplane's first report.
void health_follow(struct port_health *health, const struct msg_port_state *report, bool anew);
bool health_needs_help(const struct port_health *health);
// Call it about twice a second while help is needed. Returns whether a new dataplane is worth its
// cost now. penstockctl is in `folder`.
bool health_look(struct port_health *health, struct event_base *base, const char *folder);
void health_note_new_dataplane(struct port_health *health);
void health_free(struct port_health *health);

const char *health_condition_name(enum device_condition condition);
