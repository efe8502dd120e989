// Every value in the frozen samples of the supervisor's state.
#include "common/cipher.h"
#include "common/wire.h"
#include "supervisor/upgrade/handed.h"
#include "tests/unit/state_sample.h"

static void check_sockets(const struct sockets *it)
{
    assert_int_equal(it->held[0].fd, 120);
    assert_true(it->held[0].inherited);
    assert_int_equal(it->held[0].request.id, 123);
    assert_int_equal(it->held[0].request.kind, SOCKET_TCP_LISTEN);
    assert_int_equal(it->held[0].request.family, 125);
    assert_true(it->held[0].request.ipv6_only);
    ASSERT_RISING(it->held[0].request.local.addr, 128);
    assert_int_equal(it->held[0].request.local.port, 129);
    assert_int_equal(it->held[0].request.local.scope, 130);
    ASSERT_RISING(it->held[0].request.remote.addr, 132);
    assert_int_equal(it->held[0].request.remote.port, 133);
    assert_int_equal(it->held[0].request.remote.scope, 134);
    ASSERT_RISING(it->held[0].local.addr, 136);
    assert_int_equal(it->held[0].local.port, 137);
    assert_int_equal(it->held[0].local.scope, 138);
    assert_int_equal(it->held[1].fd, 140);
    assert_true(it->held[1].inherited);
    assert_int_equal(it->held[1].request.id, 143);
    assert_int_equal(it->held[1].request.kind, SOCKET_TCP_LISTEN);
    assert_int_equal(it->held[1].request.family, 145);
    assert_true(it->held[1].request.ipv6_only);
    ASSERT_RISING(it->held[1].request.local.addr, 148);
    assert_int_equal(it->held[1].request.local.port, 149);
    assert_int_equal(it->held[1].request.local.scope, 150);
    ASSERT_RISING(it->held[1].request.remote.addr, 152);
    assert_int_equal(it->held[1].request.remote.port, 153);
    assert_int_equal(it->held[1].request.remote.scope, 154);
    ASSERT_RISING(it->held[1].local.addr, 156);
    assert_int_equal(it->held[1].local.port, 157);
    assert_int_equal(it->held[1].local.scope, 158);
    assert_int_equal(it->held[2].fd, 160);
    assert_true(it->held[2].inherited);
    assert_int_equal(it->held[2].request.id, 163);
    assert_int_equal(it->held[2].request.kind, SOCKET_TCP_LISTEN);
    assert_int_equal(it->held[2].request.family, 165);
    assert_true(it->held[2].request.ipv6_only);
    ASSERT_RISING(it->held[2].request.local.addr, 168);
    assert_int_equal(it->held[2].request.local.port, 169);
    assert_int_equal(it->held[2].request.local.scope, 170);
    ASSERT_RISING(it->held[2].request.remote.addr, 172);
    assert_int_equal(it->held[2].request.remote.port, 173);
    assert_int_equal(it->held[2].request.remote.scope, 174);
    ASSERT_RISING(it->held[2].local.addr, 176);
    assert_int_equal(it->held[2].local.port, 177);
    assert_int_equal(it->held[2].local.scope, 178);
    assert_int_equal(it->held[3].fd, 180);
    assert_true(it->held[3].inherited);
    assert_int_equal(it->held[3].request.id, 183);
    assert_int_equal(it->held[3].request.kind, SOCKET_TCP_LISTEN);
    assert_int_equal(it->held[3].request.family, 185);
    assert_true(it->held[3].request.ipv6_only);
    ASSERT_RISING(it->held[3].request.local.addr, 188);
    assert_int_equal(it->held[3].request.local.port, 189);
    assert_int_equal(it->held[3].request.local.scope, 190);
    ASSERT_RISING(it->held[3].request.remote.addr, 192);
    assert_int_equal(it->held[3].request.remote.port, 193);
    assert_int_equal(it->held[3].request.remote.scope, 194);
    ASSERT_RISING(it->held[3].local.addr, 196);
    assert_int_equal(it->held[3].local.port, 197);
    assert_int_equal(it->held[3].local.scope, 198);
    assert_int_equal(it->data_fd, 199);
    assert_int_equal(it->probe_fd, 200);
}

static void check_plan(const struct handed_plan *it)
{
    ASSERT_RISING(it->fixed.address4.addr, 204);
    assert_int_equal(it->fixed.address4.length, 24);
    ASSERT_RISING(it->fixed.address6.addr, 207);
    assert_int_equal(it->fixed.address6.length, 24);
    ASSERT_RISING(it->fixed.peer4, 209);
    ASSERT_RISING(it->fixed.peer6, 210);
    assert_int_equal(it->gateway4.kind, ADDRESS_NAME);
    assert_string_equal(it->gateway4.name, "name 213");
    ASSERT_RISING(it->gateway4.ip, 214);
    ASSERT_RISING(it->fixed.gateway6, 215);
    assert_int_equal(it->fixed.mtu, 216);
    assert_int_equal(it->fixed.redirect, 217);
    assert_int_equal(it->fixed.route_delay, 218);
    ASSERT_RISING(it->fixed.lladdr, 219);
    assert_true(it->fixed.ifconfig_noexec);
    assert_int_equal(it->route_count, 1);
    assert_int_equal(it->routes[0].network.kind, ADDRESS_NAME);
    assert_string_equal(it->routes[0].network.name, "name 224");
    ASSERT_RISING(it->routes[0].network.ip, 225);
    assert_int_equal(it->routes[0].gateway.kind, ADDRESS_NAME);
    assert_string_equal(it->routes[0].gateway.name, "name 228");
    ASSERT_RISING(it->routes[0].gateway.ip, 229);
    assert_true(it->routes[0].ipv6);
    assert_int_equal(it->routes[0].length, 231);
    assert_int_equal(it->routes[0].metric, 232);
    ASSERT_VIEW(it->variables, it->variables_size, "variables\0b233");
}

static void check_device(const struct handed_device *it)
{
    assert_int_equal(it->routes.count, 1);
    ASSERT_RISING(it->routes.items[0].prefix.addr, 237);
    assert_int_equal(it->routes.items[0].prefix.length, 24);
    ASSERT_RISING(it->routes.items[0].gateway, 239);
    assert_int_equal(it->routes.items[0].ifindex, 240);
    assert_int_equal(it->routes.items[0].metric, 241);
    assert_true(it->routes.items[0].listed);
    assert_true(it->routes.items[0].outside);
    assert_true(it->routes.items[0].direct);
    assert_true(it->routes.items[0].installed);
    assert_int_equal(it->routes.errors, 246);
    assert_int_equal(it->routes.tunnel, 247);
    assert_true(it->routes.replaces_default);
    ASSERT_RISING(it->routes.vpn_gateway, 249);
    ASSERT_RISING(it->routes.net_gateway, 250);
    ASSERT_RISING(it->routes.net_gateway6, 251);
    ASSERT_RISING(it->routes.pin.prefix.addr, 254);
    assert_int_equal(it->routes.pin.prefix.length, 24);
    ASSERT_RISING(it->routes.pin.gateway, 0);
    assert_int_equal(it->routes.pin.ifindex, 257);
    assert_int_equal(it->routes.pin.metric, 258);
    assert_true(it->routes.pin.listed);
    assert_true(it->routes.pin.outside);
    assert_true(it->routes.pin.direct);
    assert_true(it->routes.pin.installed);
    assert_string_equal(it->tun.name, "name 263");
    assert_int_equal(it->tun.ifindex, 264);
    assert_true(it->tun.borrowed);
    ASSERT_RISING(it->tun.mac, 10);
    assert_int_equal(it->tun.queue_count, 1);
    assert_int_equal(it->tun.queues[0], 267);
    ASSERT_RISING(it->peer.remote.addr, 13);
    assert_int_equal(it->peer.remote.port, 270);
    assert_int_equal(it->peer.remote.scope, 271);
    assert_int_equal(it->peer.sndbuf, 272);
    assert_int_equal(it->peer.rcvbuf, 273);
    assert_string_equal(it->peer.common_name, "common_n 274");
    assert_true(it->link.peer_is_there);
    assert_int_equal(it->link.hold, HOLD_INBOUND);
    ASSERT_RISING(it->dhcp_router, 21);
    assert_true(it->routed);
    assert_true(it->paused);
}

static void check_key_0(const struct peer_key *it)
{
    assert_int_equal(it->key.key.peer.slot, 336);
    assert_int_equal(it->key.key.peer.generation, 337);
    assert_int_equal(it->key.key.serial, 338);
    assert_int_equal(it->key.key_id, 5);
    assert_int_equal(it->key.use, KEY_RECEIVE_ONLY);
    assert_int_equal(it->key.lifetime, 341);
    assert_int_equal(it->key.sent, 0x10000000156);
    assert_int_equal(it->key.accepted, 0x10000000157);
    assert_int_equal(it->key.sent_usage, 0x10000000158);
    ASSERT_RISING(it->key.send.cipher, 89);
    ASSERT_RISING(it->key.send.mac, 90);
    ASSERT_RISING(it->key.receive.cipher, 91);
    ASSERT_RISING(it->key.receive.mac, 92);
    assert_int_equal(it->created_ms, 0x1000000015d);
    assert_int_equal(it->expires_ms, 0x1000000015e);
    assert_int_equal(it->date_ns, 0x1000000015f);
    assert_true(it->exposed);
    assert_true(it->ready_told);
    assert_true(it->used_told);
}

static void check_key_1(const struct peer_key *it)
{
    assert_int_equal(it->key.key.peer.slot, 357);
    assert_int_equal(it->key.key.peer.generation, 358);
    assert_int_equal(it->key.key.serial, 359);
    assert_int_equal(it->key.key_id, 5);
    assert_int_equal(it->key.use, KEY_RECEIVE_ONLY);
    assert_int_equal(it->key.lifetime, 362);
    assert_int_equal(it->key.sent, 0x1000000016b);
    assert_int_equal(it->key.accepted, 0x1000000016c);
    assert_int_equal(it->key.sent_usage, 0x1000000016d);
    ASSERT_RISING(it->key.send.cipher, 110);
    ASSERT_RISING(it->key.send.mac, 111);
    ASSERT_RISING(it->key.receive.cipher, 112);
    ASSERT_RISING(it->key.receive.mac, 113);
    assert_int_equal(it->created_ms, 0x10000000172);
    assert_int_equal(it->expires_ms, 0x10000000173);
    assert_int_equal(it->date_ns, 0x10000000174);
    assert_true(it->exposed);
    assert_true(it->ready_told);
    assert_true(it->used_told);
}

static void check_peer(const struct handed_peer *it)
{
    assert_int_equal(it->state.peer.peer.slot, 298);
    assert_int_equal(it->state.peer.peer.generation, 299);
    assert_int_equal(it->state.peer.format.peer_id, 70000);
    assert_int_equal(it->state.peer.format.cipher, CIPHER_AES_256_CBC);
    assert_int_equal(it->state.peer.format.digest, DIGEST_SHA256);
    assert_int_equal(it->state.peer.format.framing, FRAMING_LZ4_V2);
    assert_true(it->state.peer.format.compress);
    assert_true(it->state.peer.format.epoch);
    assert_true(it->state.peer.format.static_key);
    assert_int_equal(it->state.peer.format.fragment, 307);
    ASSERT_RISING(it->state.peer.remote.addr, 53);
    assert_int_equal(it->state.peer.remote.port, 310);
    assert_int_equal(it->state.peer.remote.scope, 311);
    ASSERT_RISING(it->state.peer.local.addr, 57);
    assert_int_equal(it->state.peer.local.port, 314);
    assert_int_equal(it->state.peer.local.scope, 315);
    assert_int_equal(it->state.peer.stream, 316);
    assert_true(it->state.peer.may_float);
    assert_int_equal(it->state.peer.mss, 318);
    assert_int_equal(it->state.peer.ping_seconds, 319);
    assert_int_equal(it->state.peer.rekey_seconds, 320);
    assert_int_equal(it->state.peer.max_learned, 321);
    assert_int_equal(it->state.peer.vlan, 322);
    assert_true(it->state.peer.block_ipv6);
    assert_true(it->state.peer.allow_recursion);
    assert_true(it->state.peer.takes_router);
    assert_int_equal(it->state.peer.rekey_bytes, 0x10000000146);
    assert_int_equal(it->state.peer.rekey_packets, 0x10000000147);
    assert_int_equal(it->state.peer.shaper, 0x10000000148);
    assert_int_equal(it->state.peer.nat_count, 1);
    assert_int_equal(it->state.peer.nat[0].network, 330);
    assert_int_equal(it->state.peer.nat[0].mask, 331);
    assert_int_equal(it->state.peer.nat[0].alias, 332);
    assert_true(it->state.peer.nat[0].destination);
    assert_int_equal(it->state.last_serial, 376);
    assert_int_equal(it->state.sending_serial, 377);
    assert_int_equal(it->state.login_date, 0x1000000017a);
    assert_true(it->state.recorded);
    assert_int_equal(it->state.record.client_id, 0x1000000017c);
    assert_int_equal(it->state.record.connected_since, 0x1000000017d);
    ASSERT_RISING(it->state.record.address4, 126);
    ASSERT_RISING(it->state.record.address6, 127);
    assert_string_equal(it->state.record.common_name, "common_n 384");
    assert_string_equal(it->state.record.username, "username 385");
    ASSERT_VIEW(it->record, it->record_size, "record\0c386");
    assert_true(it->state.gone);
    assert_true(it->state.floated);
    assert_true(it->state.kicked);
    assert_true(it->state.halted);
    assert_int_equal(it->route_count, 1);
    ASSERT_RISING(it->routes[0].addr, 136);
    assert_int_equal(it->routes[0].length, 24);
}

static void check_totals(const struct handed_totals *it)
{
    assert_int_equal(it->workers[0].received[0].packets, 0x1000000018d);
    assert_int_equal(it->workers[0].received[0].bytes, 0x1000000018e);
    assert_int_equal(it->workers[0].sent[0].packets, 0x10000000190);
    assert_int_equal(it->workers[0].sent[0].bytes, 0x10000000191);
    assert_int_equal(it->workers[0].fast_payload_received, 0x10000000192);
    assert_int_equal(it->workers[0].fast_payload_sent, 0x10000000193);
    assert_int_equal(it->workers[0].drops[0], 0x10000000194);
    assert_int_equal(it->workers[0].drops[1], 0x10000000195);
    assert_int_equal(it->workers[0].dropped_from[0], 0x10000000196);
    assert_int_equal(it->workers[0].dropped_from[1], 0x10000000197);
    assert_int_equal(it->workers[0].busy_ns, 0x10000000198);
    assert_int_equal(it->workers[0].sleeps, 0x10000000199);
    assert_int_equal(it->peer_count, 1);
    assert_int_equal(it->peers[0].slot, 411);
    assert_int_equal(it->peers[0].counters.generation, 412);
    assert_int_equal(it->peers[0].counters.received.wire.packets, 0x1000000019f);
    assert_int_equal(it->peers[0].counters.received.wire.bytes, 0x100000001a0);
    assert_int_equal(it->peers[0].counters.received.inner_bytes, 0x100000001a1);
    assert_int_equal(it->peers[0].counters.received.last_ms, 0x100000001a2);
    assert_int_equal(it->peers[0].counters.sent.wire.packets, 0x100000001a5);
    assert_int_equal(it->peers[0].counters.sent.wire.bytes, 0x100000001a6);
    assert_int_equal(it->peers[0].counters.sent.inner_bytes, 0x100000001a7);
    assert_int_equal(it->peers[0].counters.sent.last_ms, 0x100000001a8);
    assert_int_equal(it->peers[0].counters.accepted[0], 0x100000001a9);
    assert_int_equal(it->peers[0].counters.accepted[1], 0x100000001aa);
    assert_int_equal(it->peers[0].counters.accepted_serial[0], 427);
    assert_int_equal(it->peers[0].counters.accepted_serial[1], 428);
    assert_int_equal(it->handshakes, 0x100000001ad);
    assert_int_equal(it->rekeys, 0x100000001ae);
    assert_int_equal(it->control_restarts, 431);
    assert_int_equal(it->dataplane_restarts, 432);
}

static void check_scripts(const struct kept_scripts *it)
{
    assert_int_equal(it->facts.ready.wanted, 434);
    assert_int_equal(it->facts.ready.plugin_types[0], 435);
    assert_int_equal(it->facts.ready.plugin_types[1], 436);
    assert_int_equal(it->facts.script_user, 437);
    assert_true(it->facts.ever_ready);
    assert_true(it->facts.is_ready);
    assert_true(it->facts.device_is_up);
    assert_true(it->facts.had_device);
    assert_int_equal(it->last_order, 0x100000001ba);
    ASSERT_VIEW(it->peer, it->peer_size, "peer_variables\0d443");
    assert_int_equal(it->account_count, 1);
    assert_int_equal(it->accounts[0].facts.told.client, 0x100000001bd);
    assert_int_equal(it->accounts[0].facts.told.peer.slot, 447);
    assert_int_equal(it->accounts[0].facts.told.peer.generation, 448);
    assert_int_equal(it->accounts[0].facts.told.started_ms, 0x100000001c1);
    assert_int_equal(it->accounts[0].facts.told.bytes_received, 0x100000001c2);
    assert_int_equal(it->accounts[0].facts.told.bytes_sent, 0x100000001c3);
    assert_true(it->accounts[0].facts.left);
    assert_true(it->accounts[0].facts.closed);
    ASSERT_VIEW(it->accounts[0].variables, it->accounts[0].variables_size, "variables\0g454");
    assert_int_equal(it->accounts[0].learned_count, 1);
    assert_string_equal(it->accounts[0].learned[0], "learned 455");
    assert_int_equal(it->call_count, 1);
    assert_int_equal(it->calls[0].facts.run.id, 0x100000001c9);
    assert_int_equal(it->calls[0].facts.run.client, 0x100000001ca);
    assert_int_equal(it->calls[0].facts.run.hook, HOOK_CLIENT_CONNECT);
    assert_true(it->calls[0].forgets);
    ASSERT_VIEW(it->calls[0].tail, it->calls[0].size, "tail\0f461");
    assert_int_equal(it->calls[0].facts.run.argument_count, 2);
    assert_int_equal(it->calls[0].facts.run.variables_size, 463);
    assert_int_equal(it->calls[0].facts.run.data_size, 464);
    assert_true(it->calls[0].facts.run.before_device);
    assert_true(it->calls[0].facts.run.is_newcomer);
    assert_int_equal(it->calls[0].facts.order, 0x100000001d3);
    assert_int_equal(it->calls[0].facts.asked_ms, 0x100000001d4);
    assert_int_equal(it->calls[0].facts.begun_ms, 0x100000001d5);
    assert_int_equal(it->calls[0].facts.line, LINE_PLUGINS);
    assert_int_equal(it->calls[0].facts.state, QUEUED_RUNNING);
    assert_int_equal(it->calls[0].facts.pid, 4321);
    assert_int_equal(it->calls[0].pidfd, 473);
    assert_int_equal(it->calls[0].facts.tries, 474);
    assert_true(it->calls[0].facts.decides);
    assert_true(it->calls[0].facts.has_turn);
    assert_true(it->calls[0].facts.sent);
    assert_true(it->calls[0].facts.abandoned);
    assert_true(it->calls[0].facts.delayed);
    assert_true(it->calls[0].facts.owes);
    assert_int_equal(it->script_ms[0], 0x100000001e1);
    assert_int_equal(it->script_ms[1], 0x100000001e2);
    assert_int_equal(it->longest_wait_ms, 0x100000001e3);
    assert_int_equal(it->longest_wait_at_ms, 0x100000001e4);
}

static void check_handover(const struct handed_state *it)
{
    assert_true(it->trial);
    assert_string_equal(it->config.directory, "director 103");
    assert_int_equal(it->config.argument_count, 1);
    assert_string_equal(it->config.arguments[0], "argument 104");
    assert_int_equal(it->config.input_count, 1);
    assert_string_equal(it->config.inputs[0].key, "key 106");
    assert_int_equal(it->config.inputs[0].error, 107);
    ASSERT_VIEW(it->config.inputs[0].data, it->config.inputs[0].size, "data\0e108");
    assert_int_equal(it->hooks_channel, 109);
    assert_int_equal(it->start_time, 0x1000000006e);
    assert_int_equal(it->call, 111);
    assert_int_equal(it->last_generation, 112);
    assert_int_equal(it->last_stream, 113);
    assert_true(it->keys_sealed);
    assert_int_equal(it->drain.rate, 115);
    assert_int_equal(it->drain.clients, 116);
    assert_true(it->drain.done);
    assert_int_equal(it->paths.count, 1);
    assert_int_equal(it->paths.ports[0].fd, 281);
    assert_int_equal(it->paths.ports[0].ifindex, 282);
    assert_true(it->paths.ports[0].mirror);
    assert_true(it->paths.ports[0].generic);
    assert_int_equal(it->stored_count, 1);
    assert_int_equal(it->stored[0].key.kind, 286);
    assert_int_equal(it->stored[0].key.index, 287);
    assert_true(it->stored[0].key.lasting);
    ASSERT_VIEW(it->stored[0].data, it->stored[0].size, "data\0b289");
    assert_int_equal(it->stored[0].fd, 290);
    assert_int_equal(it->stream_count, 1);
    assert_int_equal(it->streams[0].id, 292);
    assert_int_equal(it->streams[0].fd, 293);
    ASSERT_VIEW(it->streams[0].buffered, it->streams[0].size, "buffered\0g294");
    assert_int_equal(it->peer_count, 1);
    assert_non_null(it->scripts);
    assert_int_equal(it->hooks_process.pid, 1234);
    assert_int_equal(it->hooks_process.channel, 487);
    assert_int_equal(it->hooks_process.output, 488);
    assert_int_equal(it->hooks_process.restarts, 489);
    assert_non_null(it->device.plan);
    check_sockets(&it->sockets);
    check_plan(it->device.plan);
    check_device(&it->device);
    check_key_0(&it->peers[0].state.keys[0]);
    check_key_1(&it->peers[0].state.keys[1]);
    check_peer(&it->peers[0]);
    check_totals(&it->totals);
    check_scripts(it->scripts);
}

static void check_running_dataplane(const struct handed_state *it, bool runs)
{
    assert_int_equal(it->export_channel, runs ? 601 : 0);
    assert_int_equal(it->dataplane.process.pid, runs ? 602 : 0);
    assert_int_equal(it->dataplane.process.channel, runs ? 603 : -1);
    assert_int_equal(it->dataplane.process.output, runs ? 604 : -1);
    assert_int_equal(it->dataplane.tally.pid, runs ? 605 : 0);
    assert_int_equal(it->dataplane.tally.channel, runs ? 606 : -1);
    assert_int_equal(it->dataplane.tally.totals, runs ? 607 : -1);
}

static void check_listeners_and_tables(const struct handed_state *it, bool known)
{
    assert_int_equal(it->listeners, known ? 2 : 1);
    assert_int_equal(it->more_socket_count, known);
    if (known)
        check_sockets(&it->more_sockets[0]);
    assert_int_equal(it->device.plan->routes[0].table, known ? 701 : 0);
    assert_int_equal(it->device.routes.items[0].table, known ? 702 : 0);
    assert_int_equal(it->device.routes.pin.table, known ? 703 : 0);
}

static void check_logins(const struct kept_logins *it, bool known)
{
    const struct visit *visit = it->visits;

    assert_int_equal(it->totals.refused[REASON_WRONG_KEY], known ? 801 : 0);
    assert_int_equal(it->totals.by_time[0], known ? 802 : 0);
    assert_int_equal(it->totals.time_ms, known ? 803 : 0);
    assert_int_equal(it->visit_count, known);
    if (!known)
        return;
    assert_int_equal(visit->facts.kind, VISIT_DEPARTURE);
    assert_int_equal(visit->facts.reason, REASON_INTERNAL);
    assert_int_equal(visit->facts.proofs, PROOF_ADDRESS | PROOF_USERNAME);
    assert_memory_equal(&visit->facts.remote.addr, "remote address 1", 16);
    assert_int_equal(visit->facts.remote.port, 804);
    assert_memory_equal(&visit->facts.address4, "tunnel address 4", 16);
    assert_memory_equal(&visit->facts.address6, "tunnel address 6", 16);
    assert_int_equal(visit->facts.duration_ms, 806);
    assert_string_equal(visit->common_name, "name 807");
    assert_string_equal(visit->username, "user 808");
    assert_string_equal(visit->detail, "detail 809");
    assert_int_equal(visit->time, 810);
    assert_int_equal(visit->first_time, 811);
    assert_int_equal(visit->repeats, 812);
    assert_int_equal(visit->shelf, SHELF_ISSUED);
}

static void test_handover_samples_load_whole(void **state)
{
    for (int version = 1; version <= NEWEST_SAMPLE; version++) {
        const struct handed_state *it = sample_load(version, &handover_format, sizeof(*it));

        check_handover(it);
        check_running_dataplane(it, version >= 2);
        assert_int_equal(it->paths.ports[0].events.link_losses, version >= 2 ? 2801 : 0);
        assert_int_equal(it->paths.ports[0].events.resets, version >= 2 ? 2802 : 0);
        assert_int_equal(it->paths.ports[0].events.unplugs, version >= 2 ? 2803 : 0);
        assert_int_equal(it->paths.ports[0].events.failovers, version >= 2 ? 2804 : 0);
        check_listeners_and_tables(it, version >= 2);
        check_logins(&it->logins, version >= 2);
        assert_int_equal(it->slots, version >= 2 ? 2901 : 0);
        assert_int_equal(it->dns_process.pid, version >= 2 ? 3001 : 0);
        assert_int_equal(it->dns_process.channel, version >= 2 ? 3002 : -1);
        assert_int_equal(it->dns_process.output, version >= 2 ? 3003 : -1);
        assert_int_equal(it->sockets.more_count, version >= 2 ? 2 : 0);
        for (unsigned i = 0; i < it->sockets.more_count; i++)
            assert_int_equal(it->sockets.more_fds[i], 501 + i);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_handover_samples_load_whole),
    };

    return cmocka_run_group_tests(tests, NULL, sample_free);
}
