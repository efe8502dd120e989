// A client's part of a record in the shape of state.proto's Client.
#pragma once

#include "control/server/server.h"
#include "state/codec.h"

struct recorded_route {
    struct route_key key;
    bool is_seen;
    bool is_claim; // learn-address has yet to answer
};

struct client_record {
    const char *common_name, *username, *granted;
    bool is_renamed, is_unchecked;
    bool takes_updates, keeps_dns;
    struct push_digests sent; // zeros if unknown
    uint64_t address_names;
    struct assignment assignment;
    struct token_session token;
    // What its file and its scripts set, which are not run again.
    struct config_timers timers;
    uint32_t framing;
    int32_t shaper, max_routes, vlan;
    struct recorded_route *routes;
    size_t route_count;
};

extern const struct codec_format client_format;
