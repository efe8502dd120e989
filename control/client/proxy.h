// The conversations that open a way through an HTTP or SOCKS 5 proxy. They do no I/O. A reply is
// taken a byte at a time, so that the caller never reads past its end into the tunnel's stream.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/address.h"

#define PROXY_REPLY_MAX 16384
#define SOCKS_UDP_HEADER_MAX 22

struct config_proxy;
struct evbuffer;

// Or a negative errno, after logging the cause.
enum proxy_result {
    PROXY_MORE,  // send whatever is in `out`, and read on
    PROXY_DONE,  // what follows is the peer's
    PROXY_AGAIN, // it wants credentials: connect again, and call proxy_begin() with them
};

enum http_scheme {
    HTTP_NO_SCHEME,
    HTTP_BASIC,
    HTTP_DIGEST,
};

// Zero it, and set the first group, before the first proxy_begin().
struct proxy {
    const struct config_proxy *config;
    const char *host; // where to: a name or a numeric address, which the proxy resolves
    uint16_t port;
    bool udp;                        // SOCKS only: ask for a relay instead
    const char *username, *password; // NULL for none

    struct endpoint relay; // with `udp`, the result; its address is unset for "the proxy's own"

    unsigned step;
    enum http_scheme scheme; // of the latest request
    char challenge[2048];    // the parameters of Digest
    size_t size;
    char reply[PROXY_REPLY_MAX];
};

// Both return as enum proxy_result says.
int proxy_begin(struct proxy *proxy, struct evbuffer *out);
int proxy_take(struct proxy *proxy, uint8_t byte, struct evbuffer *out);

// The two kinds, for the functions above. `reply` has just grown by a byte.
int proxy_http_begin(struct proxy *proxy, struct evbuffer *out);
int proxy_http_read(struct proxy *proxy);
int proxy_socks_begin(struct proxy *proxy, struct evbuffer *out);
int proxy_socks_read(struct proxy *proxy, struct evbuffer *out);

// Writes what precedes a datagram to or from `peer` on its way through a relay. Returns its size.
size_t socks_udp_header(uint8_t header[SOCKS_UDP_HEADER_MAX], const struct endpoint *peer);
