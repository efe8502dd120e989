// The text of the status file and of the management interface's `status`, as OpenVPN 2.6 has it.
// Other programs parse it by position, so no row or column may be added.
#pragma once

#include <stdint.h>
#include <time.h>

#include "common/address.h"
#include "common/title.h"

struct evbuffer;

struct status_client {
    const char *common_name, *username; // NULL or empty if unknown
    const char *cipher;
    struct endpoint real;
    struct ip_addr ipv4, ipv6;
    uint64_t bytes_received, bytes_sent;
    time_t since;
    uint64_t client_id;
    uint32_t peer_id;
};

// A server's status in the making.
struct status_pass {
    struct evbuffer *out;
    struct evbuffer *routes; // they follow the last client
    unsigned version;
    uint32_t slot; // of the next client
};

// A server's status is these five calls in order, with any number of clients and routes.
// `version` is 1, 2 or 3.
void status_begin(struct evbuffer *out, unsigned version, time_t now);
void status_add_client(struct evbuffer *out, unsigned version, const struct status_client *client);
void status_begin_routes(struct evbuffer *out, unsigned version);
void status_add_route(struct evbuffer *out, unsigned version, const char *address,
                      const struct status_client *owner, time_t last_used);
void status_end(struct evbuffer *out, unsigned version);

// The whole status of a client or a point-to-point daemon.
struct status_totals {
    uint64_t device_read, device_written;
    uint64_t link_read, link_written;
    uint64_t authentic_read;
};

void status_write_totals(struct evbuffer *out, const struct status_totals *totals, time_t now);

struct status_field {
    char text[256];
};

// A peer's text as one field: control characters and `separator` become '_', and nothing "UNDEF".
struct status_field status_field(const char *text, char separator);
struct address_text status_address(const struct ip_addr *addr); // empty if it is not set
struct address_text status_date(time_t when);                   // local time
