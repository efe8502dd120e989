#include "supervisor/upgrade/handed.h"

#include "common/cipher.h"
#include "common/wire.h"
#include "state/fields.h"
#include "state/shared.h"

#define STRUCT struct config_input
static const struct codec_field input_fields[] = {
    {"key", CODEC_STRING, AT(key)},
    {"error", CODEC_NUMBER, AT(error)},
    {"data", CODEC_VIEW, SIZED(data, size)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_config
static const struct codec_field configuration_fields[] = {
    {"directory", CODEC_STRING, AT(directory)},
    {"arguments", CODEC_STRING, LIST(arguments, argument_count)},
    {"inputs", CODEC_MESSAGE, LIST(inputs, input_count), .fields = input_fields},
    {0},
};
#undef STRUCT

#define STRUCT struct held_socket
static const struct codec_field socket_fields[] = {
    {"fd", CODEC_DESCRIPTOR, AT(fd)},
    {"inherited", CODEC_NUMBER, AT(inherited)},
    {"request", CODEC_MESSAGE, AT(request), .fields = socket_request_fields},
    {"local", CODEC_MESSAGE, AT(local), .fields = endpoint_fields},
    {0},
};
#undef STRUCT

#define STRUCT struct sockets
static const struct codec_field sockets_fields[] = {
    {"held", CODEC_MESSAGE, ALL(held), .fields = socket_fields},
    {"data_fd", CODEC_DESCRIPTOR, AT(data_fd)},
    {"probe_fd", CODEC_DESCRIPTOR, AT(probe_fd)},
    {"more_fds", CODEC_DESCRIPTOR, COUNTED(more_fds, more_count)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_address
static const struct codec_field plan_address_fields[] = {
    {"kind", CODEC_NUMBER, AT(kind), .limit = ADDRESS_DHCP + 1},
    {"name", CODEC_STRING, AT(name)},
    {"ip", CODEC_BYTES, AT(ip)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_route
static const struct codec_field plan_route_fields[] = {
    {"network", CODEC_MESSAGE, AT(network), .fields = plan_address_fields},
    {"gateway", CODEC_MESSAGE, AT(gateway), .fields = plan_address_fields},
    {"ipv6", CODEC_NUMBER, AT(ipv6)},
    {"length", CODEC_NUMBER, AT(length)},
    {"metric", CODEC_NUMBER, AT(metric)},
    {"table", CODEC_NUMBER, AT(table)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_plan
static const struct codec_field plan_fields[] = {
    {"address4", CODEC_MESSAGE, AT(fixed.address4), .fields = prefix_fields},
    {"address6", CODEC_MESSAGE, AT(fixed.address6), .fields = prefix_fields},
    {"peer4", CODEC_BYTES, AT(fixed.peer4)},
    {"peer6", CODEC_BYTES, AT(fixed.peer6)},
    {"gateway4", CODEC_MESSAGE, AT(gateway4), .fields = plan_address_fields},
    {"gateway6", CODEC_BYTES, AT(fixed.gateway6)},
    {"mtu", CODEC_NUMBER, AT(fixed.mtu)},
    {"redirect", CODEC_NUMBER, AT(fixed.redirect)},
    {"route_delay", CODEC_NUMBER, AT(fixed.route_delay)},
    {"lladdr", CODEC_BYTES, AT(fixed.lladdr)},
    {"ifconfig_noexec", CODEC_NUMBER, AT(fixed.ifconfig_noexec)},
    {"routes", CODEC_MESSAGE, LIST(routes, route_count), .fields = plan_route_fields},
    {"variables", CODEC_VIEW, SIZED(variables, variables_size)},
    {0},
};
#undef STRUCT

#define STRUCT struct route
static const struct codec_field route_fields[] = {
    {"prefix", CODEC_MESSAGE, AT(prefix), .fields = prefix_fields},
    {"gateway", CODEC_BYTES, AT(gateway)},
    {"ifindex", CODEC_NUMBER, AT(ifindex)},
    {"metric", CODEC_NUMBER, AT(metric)},
    {"listed", CODEC_NUMBER, AT(listed)},
    {"outside", CODEC_NUMBER, AT(outside)},
    {"direct", CODEC_NUMBER, AT(direct)},
    {"installed", CODEC_NUMBER, AT(installed)},
    {"table", CODEC_NUMBER, AT(table)},
    {0},
};
#undef STRUCT

#define STRUCT struct routes
static const struct codec_field routes_fields[] = {
    {"items", CODEC_MESSAGE, LIST(items, count), .fields = route_fields},
    {"errors", CODEC_NUMBER, AT(errors)},
    {"tunnel", CODEC_NUMBER, AT(tunnel)},
    {"replaces_default", CODEC_NUMBER, AT(replaces_default)},
    {"vpn_gateway", CODEC_BYTES, AT(vpn_gateway)},
    {"net_gateway", CODEC_BYTES, AT(net_gateway)},
    {"net_gateway6", CODEC_BYTES, AT(net_gateway6)},
    {"pin", CODEC_MESSAGE, AT(pin), .fields = route_fields},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_device
static const struct codec_field device_fields[] = {
    {"plan", CODEC_MESSAGE, POINTER(plan), .fields = plan_fields},
    {"routes", CODEC_MESSAGE, AT(routes), .fields = routes_fields},
    {"name", CODEC_TEXT, AT(tun.name)},
    {"ifindex", CODEC_NUMBER, AT(tun.ifindex)},
    {"borrowed", CODEC_NUMBER, AT(tun.borrowed)},
    {"mac", CODEC_BYTES, AT(tun.mac)},
    {"queues", CODEC_DESCRIPTOR, COUNTED(tun.queues, tun.queue_count)},
    {"remote", CODEC_MESSAGE, AT(peer.remote), .fields = endpoint_fields},
    {"sndbuf", CODEC_NUMBER, AT(peer.sndbuf)},
    {"rcvbuf", CODEC_NUMBER, AT(peer.rcvbuf)},
    {"common_name", CODEC_TEXT, AT(peer.common_name)},
    {"peer_is_there", CODEC_NUMBER, AT(link.peer_is_there)},
    {"hold", CODEC_NUMBER, AT(link.hold), .limit = HOLD_ALL + 1},
    {"dhcp_router", CODEC_BYTES, AT(dhcp_router)},
    {"routed", CODEC_NUMBER, AT(routed)},
    {"paused", CODEC_NUMBER, AT(paused)},
    {0},
};
#undef STRUCT

#define STRUCT struct paths_kept_port
static const struct codec_field port_fields[] = {
    {"fd", CODEC_DESCRIPTOR, AT(fd)},
    {"ifindex", CODEC_NUMBER, AT(ifindex)},
    {"mirror", CODEC_NUMBER, AT(mirror)},
    {"generic", CODEC_NUMBER, AT(generic)},
    {"link_losses", CODEC_NUMBER, AT(events.link_losses)},
    {"resets", CODEC_NUMBER, AT(events.resets)},
    {"unplugs", CODEC_NUMBER, AT(events.unplugs)},
    {"failovers", CODEC_NUMBER, AT(events.failovers)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_entry
static const struct codec_field stored_fields[] = {
    {"kind", CODEC_NUMBER, AT(key.kind)},       {"index", CODEC_NUMBER, AT(key.index)},
    {"lasting", CODEC_NUMBER, AT(key.lasting)}, {"data", CODEC_VIEW, SIZED(data, size)},
    {"fd", CODEC_DESCRIPTOR, AT(fd)},           {0},
};
#undef STRUCT

#define STRUCT struct handed_stream
static const struct codec_field stream_fields[] = {
    {"id", CODEC_NUMBER, AT(id)},
    {"fd", CODEC_DESCRIPTOR, AT(fd)},
    {"buffered", CODEC_VIEW, SIZED(buffered, size)},
    {0},
};
#undef STRUCT

#define STRUCT struct nat_rule
static const struct codec_field nat_rule_fields[] = {
    {"network", CODEC_NUMBER, AT(network)},
    {"mask", CODEC_NUMBER, AT(mask)},
    {"alias", CODEC_NUMBER, AT(alias)},
    {"destination", CODEC_NUMBER, AT(destination)},
    {0},
};
#undef STRUCT

#define STRUCT struct msg_peer
static const struct codec_field peer_settings_fields[] = {
    {"ref", CODEC_MESSAGE, AT(peer), .fields = peer_ref_fields},
    {"peer_id", CODEC_NUMBER, AT(format.peer_id), .limit = WIRE_PEER_ID_NONE + 1},
    {"cipher", CODEC_NUMBER, AT(format.cipher), .limit = CIPHER_COUNT},
    {"digest", CODEC_NUMBER, AT(format.digest), .limit = DIGEST_COUNT},
    {"framing", CODEC_NUMBER, AT(format.framing), .limit = FRAMING_COUNT},
    {"compress", CODEC_NUMBER, AT(format.compress)},
    {"epoch", CODEC_NUMBER, AT(format.epoch)},
    {"static_key", CODEC_NUMBER, AT(format.static_key)},
    {"fragment", CODEC_NUMBER, AT(format.fragment)},
    {"remote", CODEC_MESSAGE, AT(remote), .fields = endpoint_fields},
    {"local", CODEC_MESSAGE, AT(local), .fields = endpoint_fields},
    {"stream", CODEC_NUMBER, AT(stream)},
    {"may_float", CODEC_NUMBER, AT(may_float)},
    {"mss", CODEC_NUMBER, AT(mss)},
    {"ping_seconds", CODEC_NUMBER, AT(ping_seconds)},
    {"rekey_seconds", CODEC_NUMBER, AT(rekey_seconds)},
    {"max_learned", CODEC_NUMBER, AT(max_learned)},
    {"vlan", CODEC_NUMBER, AT(vlan)},
    {"block_ipv6", CODEC_NUMBER, AT(block_ipv6)},
    {"allow_recursion", CODEC_NUMBER, AT(allow_recursion)},
    {"takes_router", CODEC_NUMBER, AT(takes_router)},
    {"rekey_bytes", CODEC_NUMBER, AT(rekey_bytes)},
    {"rekey_packets", CODEC_NUMBER, AT(rekey_packets)},
    {"shaper", CODEC_NUMBER, AT(shaper)},
    {"nat", CODEC_MESSAGE, COUNTED(nat, nat_count), .fields = nat_rule_fields},
    {0},
};
#undef STRUCT

#define STRUCT struct peer_key
static const struct codec_field key_fields[] = {
    {"peer", CODEC_MESSAGE, AT(key.key.peer), .fields = peer_ref_fields},
    {"serial", CODEC_NUMBER, AT(key.key.serial)},
    {"key_id", CODEC_NUMBER, AT(key.key_id), .limit = WIRE_KEY_ID_MASK + 1},
    {"use", CODEC_NUMBER, AT(key.use), .limit = KEY_RECEIVE_ONLY + 1},
    {"lifetime", CODEC_NUMBER, AT(key.lifetime)},
    {"sent", CODEC_NUMBER, AT(key.sent)},
    {"accepted", CODEC_NUMBER, AT(key.accepted)},
    {"sent_usage", CODEC_NUMBER, AT(key.sent_usage)},
    {"send_cipher", CODEC_BYTES, AT(key.send.cipher)},
    {"send_mac", CODEC_BYTES, AT(key.send.mac)},
    {"receive_cipher", CODEC_BYTES, AT(key.receive.cipher)},
    {"receive_mac", CODEC_BYTES, AT(key.receive.mac)},
    {"created_ms", CODEC_NUMBER, AT(created_ms)},
    {"expires_ms", CODEC_NUMBER, AT(expires_ms)},
    {"date_ns", CODEC_NUMBER, AT(date_ns)},
    {"exposed", CODEC_NUMBER, AT(exposed)},
    {"ready_told", CODEC_NUMBER, AT(ready_told)},
    {"used_told", CODEC_NUMBER, AT(used_told)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_peer
static const struct codec_field peer_fields[] = {
    {"settings", CODEC_MESSAGE, AT(state.peer), .fields = peer_settings_fields},
    {"keys", CODEC_MESSAGE, ALL(state.keys), .fields = key_fields},
    {"last_serial", CODEC_NUMBER, AT(state.last_serial)},
    {"sending_serial", CODEC_NUMBER, AT(state.sending_serial)},
    {"login_date", CODEC_NUMBER, AT(state.login_date)},
    {"recorded", CODEC_NUMBER, AT(state.recorded)},
    {"client_id", CODEC_NUMBER, AT(state.record.client_id)},
    {"connected_since", CODEC_NUMBER, AT(state.record.connected_since)},
    {"address4", CODEC_BYTES, AT(state.record.address4)},
    {"address6", CODEC_BYTES, AT(state.record.address6)},
    {"common_name", CODEC_TEXT, AT(state.record.common_name)},
    {"username", CODEC_TEXT, AT(state.record.username)},
    {"record", CODEC_VIEW, SIZED(record, record_size)},
    {"gone", CODEC_NUMBER, AT(state.gone)},
    {"floated", CODEC_NUMBER, AT(state.floated)},
    {"kicked", CODEC_NUMBER, AT(state.kicked)},
    {"halted", CODEC_NUMBER, AT(state.halted)},
    {"routes", CODEC_MESSAGE, LIST(routes, route_count), .fields = prefix_fields},
    {0},
};
#undef STRUCT

#define STRUCT struct traffic
static const struct codec_field traffic_fields[] = {
    {"packets", CODEC_NUMBER, AT(packets)},
    {"bytes", CODEC_NUMBER, AT(bytes)},
    {0},
};
#undef STRUCT

#define STRUCT struct worker_counters
static const struct codec_field worker_counters_fields[] = {
    {"received", CODEC_MESSAGE, TOTALS(received), .fields = traffic_fields},
    {"sent", CODEC_MESSAGE, TOTALS(sent), .fields = traffic_fields},
    {"fast_payload_received", CODEC_NUMBER, AT(fast_payload_received)},
    {"fast_payload_sent", CODEC_NUMBER, AT(fast_payload_sent)},
    {"drops", CODEC_NUMBER, TOTALS(drops)},
    {"dropped_from", CODEC_NUMBER, TOTALS(dropped_from)},
    {"busy_ns", CODEC_NUMBER, AT(busy_ns)},
    {"sleeps", CODEC_NUMBER, AT(sleeps)},
    {0},
};
#undef STRUCT

#define STRUCT struct peer_direction
static const struct codec_field direction_fields[] = {
    {"wire", CODEC_MESSAGE, AT(wire), .fields = traffic_fields},
    {"inner_bytes", CODEC_NUMBER, AT(inner_bytes)},
    {"last_ms", CODEC_NUMBER, AT(last_ms)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_counters
static const struct codec_field peer_counters_fields[] = {
    {"slot", CODEC_NUMBER, AT(slot)},
    {"generation", CODEC_NUMBER, AT(counters.generation)},
    {"received", CODEC_MESSAGE, AT(counters.received), .fields = direction_fields},
    {"sent", CODEC_MESSAGE, AT(counters.sent), .fields = direction_fields},
    {"accepted", CODEC_NUMBER, ALL(counters.accepted)},
    {"accepted_serial", CODEC_NUMBER, ALL(counters.accepted_serial)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_totals
static const struct codec_field totals_fields[] = {
    {"workers", CODEC_MESSAGE, TOTALS(workers), .fields = worker_counters_fields},
    {"peers", CODEC_MESSAGE, LIST(peers, peer_count), .fields = peer_counters_fields},
    {"handshakes", CODEC_NUMBER, AT(handshakes)},
    {"rekeys", CODEC_NUMBER, AT(rekeys)},
    {"control_restarts", CODEC_NUMBER, AT(control_restarts)},
    {"dataplane_restarts", CODEC_NUMBER, AT(dataplane_restarts)},
    {0},
};
#undef STRUCT

#define STRUCT struct child_kept
static const struct codec_field hooks_process_fields[] = {
    {"pid", CODEC_NUMBER, AT(pid), .limit = INT32_MAX},
    {"channel", CODEC_DESCRIPTOR, AT(channel)},
    {"output", CODEC_DESCRIPTOR, AT(output)},
    {"restarts", CODEC_NUMBER, AT(restarts)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_dataplane
static const struct codec_field running_dataplane_fields[] = {
    {"pid", CODEC_NUMBER, AT(process.pid), .limit = INT32_MAX},
    {"channel", CODEC_DESCRIPTOR, AT(process.channel)},
    {"output", CODEC_DESCRIPTOR, AT(process.output)},
    {"tally_pid", CODEC_NUMBER, AT(tally.pid), .limit = INT32_MAX},
    {"tally_channel", CODEC_DESCRIPTOR, AT(tally.channel)},
    {"tally_totals", CODEC_DESCRIPTOR, AT(tally.totals)},
    {0},
};
#undef STRUCT

#define STRUCT struct handed_state
static const struct codec_field handover_fields[] = {
    {"trial", CODEC_NUMBER, AT(trial)},
    {"configuration", CODEC_MESSAGE, AT(config), .fields = configuration_fields},
    {"hooks_channel", CODEC_NUMBER, AT(hooks_channel)},
    {"start_time", CODEC_NUMBER, AT(start_time)},
    {"call", CODEC_DESCRIPTOR, AT(call)},
    {"last_generation", CODEC_NUMBER, AT(last_generation)},
    {"last_stream", CODEC_NUMBER, AT(last_stream)},
    {"keys_sealed", CODEC_NUMBER, AT(keys_sealed)},
    {"drain_rate", CODEC_NUMBER, AT(drain.rate)},
    {"drain_clients", CODEC_NUMBER, AT(drain.clients)},
    {"drain_done", CODEC_NUMBER, AT(drain.done)},
    {"sockets", CODEC_MESSAGE, AT(sockets), .fields = sockets_fields},
    {"more_sockets", CODEC_MESSAGE, COUNTED(more_sockets, more_socket_count),
     .fields = sockets_fields},
    {"listeners", CODEC_NUMBER, AT(listeners)},
    {"slots", CODEC_NUMBER, AT(slots)},
    {"device", CODEC_MESSAGE, AT(device), .fields = device_fields},
    {"ports", CODEC_MESSAGE, COUNTED(paths.ports, paths.count), .fields = port_fields},
    {"stored", CODEC_MESSAGE, LIST(stored, stored_count), .fields = stored_fields},
    {"streams", CODEC_MESSAGE, LIST(streams, stream_count), .fields = stream_fields},
    {"peers", CODEC_MESSAGE, LIST(peers, peer_count), .fields = peer_fields},
    {"totals", CODEC_MESSAGE, AT(totals), .fields = totals_fields},
    {"logins", CODEC_MESSAGE, AT(logins), .fields = logins_fields},
    {"scripts", CODEC_MESSAGE, POINTER(scripts), .fields = scripts_fields},
    {"hooks_process", CODEC_MESSAGE, AT(hooks_process), .fields = hooks_process_fields},
    {"dns_process", CODEC_MESSAGE, AT(dns_process), .fields = hooks_process_fields},
    {"export_channel", CODEC_NUMBER, AT(export_channel)},
    {"dataplane", CODEC_MESSAGE, AT(dataplane), .fields = running_dataplane_fields},
    {0},
};
#undef STRUCT

const struct codec_format handover_format = {&state__handover__descriptor, handover_fields};
