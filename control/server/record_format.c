#include "control/server/record_format.h"

#include "common/wire.h"
#include "state/fields.h"
#include "state/shared.h"

#define STRUCT struct recorded_route
static const struct codec_field client_route_fields[] = {
    {"prefix", CODEC_MESSAGE, AT(key.prefix), .fields = prefix_fields},
    {"mac", CODEC_BYTES, AT(key.mac)},
    {"vlan", CODEC_NUMBER, AT(key.vlan)},
    {"is_seen", CODEC_NUMBER, AT(is_seen)},
    {"is_claim", CODEC_NUMBER, AT(is_claim)},
    {0},
};
#undef STRUCT

#define STRUCT struct client_record
static const struct codec_field client_fields[] = {
    {"common_name", CODEC_STRING, AT(common_name)},
    {"username", CODEC_STRING, AT(username)},
    {"granted", CODEC_STRING, AT(granted)},
    {"address_names", CODEC_NUMBER, AT(address_names)},
    {"ipv4", CODEC_BYTES, AT(assignment.ipv4)},
    {"remote_netmask", CODEC_BYTES, AT(assignment.remote_netmask)},
    {"ipv6", CODEC_MESSAGE, AT(assignment.ipv6), .fields = prefix_fields},
    {"remote6", CODEC_BYTES, AT(assignment.remote6)},
    {"lease", CODEC_NUMBER, AT(assignment.lease)},
    {"is_fixed", CODEC_NUMBER, AT(assignment.is_fixed)},
    {"token_id", CODEC_BYTES, AT(token.id)},
    {"token_empty_user", CODEC_NUMBER, AT(token.empty_user)},
    {"token_first", CODEC_NUMBER, AT(token.first)},
    {"ping", CODEC_NUMBER, AT(timers.ping)},
    {"ping_restart", CODEC_NUMBER, AT(timers.ping_restart)},
    {"ping_exit", CODEC_NUMBER, AT(timers.ping_exit)},
    {"ping_timer_rem", CODEC_NUMBER, AT(timers.ping_timer_rem)},
    {"inactive", CODEC_NUMBER, AT(timers.inactive)},
    {"inactive_bytes", CODEC_NUMBER, AT(timers.inactive_bytes)},
    {"session_timeout", CODEC_NUMBER, AT(timers.session_timeout)},
    {"framing", CODEC_NUMBER, AT(framing), .limit = FRAMING_COUNT},
    {"shaper", CODEC_NUMBER, AT(shaper)},
    {"max_routes", CODEC_NUMBER, AT(max_routes)},
    {"vlan", CODEC_NUMBER, AT(vlan)},
    {"routes", CODEC_MESSAGE, LIST(routes, route_count), .fields = client_route_fields},
    {"is_renamed", CODEC_NUMBER, AT(is_renamed)},
    {"takes_updates", CODEC_NUMBER, AT(takes_updates)},
    {"keeps_dns", CODEC_NUMBER, AT(keeps_dns)},
    {"is_unchecked", CODEC_NUMBER, AT(is_unchecked)},
    {"push_digests", CODEC_BYTES, AT(sent)},
    {0},
};
#undef STRUCT

const struct codec_format client_format = {&state__client__descriptor, client_fields};
