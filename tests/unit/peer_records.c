// The supervisor's record of peers, and above all that it never lets a nonce be used twice.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>

#include "supervisor/children/peers.h"

#define SECOND_NS UINT64_C(1000000000)
#define DATE 1700000000
#define MAX_SERIALS 512

static const struct peer_ref first = {0, 1}, second = {1, 2};

struct world {
    struct peers peers;
    struct counters *counters;
    struct kept_peer *peer;
    uint64_t now_ms;
    int64_t date;
    // A model dataplane, and what all dataplanes so far have used of each key.
    struct msg_key held[2];
    uint64_t highest_sent[MAX_SERIALS], highest_accepted[MAX_SERIALS];
    unsigned sends;
};

static void world_init(struct world *world, bool static_key)
{
    size_t size = sizeof(struct counters) + 2 * sizeof(struct peer_counters);

    *world = (struct world){.counters = aligned_alloc(CACHE_LINE, size), .date = DATE};
    memset(world->counters, 0, size);
    assert_int_equal(peers_init(&world->peers, 2), 0);
    assert_int_equal(
        peers_add(&world->peers, &(struct msg_peer){first, .format.static_key = static_key}), 0);
    world->peer = peers_find(&world->peers, first);
}

static void world_free(struct world *world)
{
    peers_free(&world->peers);
    free(world->counters);
}

static void give_keys(struct world *world)
{
    struct peer_counters *counters = &world->counters->peers[0];

    for (int i = 0; i < 2; i++) {
        if (!peer_key_give(&world->peer->state.keys[i], &world->held[i], world->now_ms))
            continue;
        assert_true(world->held[i].accepted >= world->highest_accepted[world->held[i].key.serial]);
        if (world->peer->state.peer.format.static_key && !world->held[i].sent)
            world->held[i].sent = (uint64_t)world->date << 32;
        counters->generation = first.generation;
        counters->accepted_serial[i] = world->held[i].key.serial;
        counters->accepted[i] = world->held[i].accepted;
    }
}

static void add_key(struct world *world)
{
    uint32_t serial = world->peer->state.last_serial + 1;
    struct msg_key key = {{first, serial}, .key_id = serial % 7 + 1};

    assert_int_equal(peer_add_key(world->peer, &key, world->now_ms, world->date * SECOND_NS), 0);
}

static void move_packets(struct world *world, int half)
{
    struct msg_key *key = &world->held[half];
    uint32_t serial = key->key.serial;

    if (!serial)
        return;
    world->counters->peers[0].accepted[half] = world->highest_accepted[serial] = ++key->accepted;
    if (key->use == KEY_RECEIVE_ONLY)
        return;
    if (world->peer->state.peer.format.static_key && key->sent >> 32 < (uint64_t)world->date)
        key->sent = (uint64_t)world->date << 32;
    assert_true(++key->sent > world->highest_sent[serial]);
    world->highest_sent[serial] = key->sent;
    world->sends++;
}

// Exports as many of its keys as `exported` says before it goes: 0 is a crash.
static void end_dataplane(struct world *world, int exported)
{
    struct exported_peer last = {first};

    for (int i = 0; i < exported; i++) {
        const struct msg_key *key = &world->held[i];

        last.keys[i] = (struct exported_key){key->key.serial, key->sent, key->accepted};
    }
    peer_take_export(world->peer, &last);
    memset(world->held, 0, sizeof(world->held));
    peers_seal(&world->peers, world->counters, world->now_ms, world->date * SECOND_NS);
}

static void run_history(unsigned seed, bool static_key)
{
    struct world world;

    world_init(&world, static_key);
    add_key(&world);
    for (int step = 0; step < 2000; step++) {
        int choice = rand_r(&seed) % 16;

        if (choice == 0 && !static_key) {
            add_key(&world);
        } else if (choice == 1) {
            end_dataplane(&world, rand_r(&seed) % 3);
        } else if (choice == 2) {
            world.now_ms += 3000;
            world.date += 3;
        } else if (choice == 3) {
            world.date -= rand_r(&seed) % 100; // the date is set back
        } else if (choice < 8) {
            give_keys(&world);
        } else {
            move_packets(&world, choice & 1);
        }
    }
    assert_true(world.sends > 50);
    // However many dataplanes there were, the timestamp has not run ahead of the time that passed.
    if (static_key)
        assert_true(world.highest_sent[1] >> 32 <= DATE + world.now_ms / 1000);
    world_free(&world);
}

static void test_no_position_is_used_twice_across_rekeys_crashes_and_upgrades(void **state)
{
    for (unsigned seed = 1; seed <= 200; seed++)
        run_history(seed, seed % 2);
}

static void test_a_crash_takes_the_sending_half_and_keeps_the_lifetime(void **state)
{
    struct msg_key key = {{first, 1}, .lifetime = 100, .send = {{1}}, .receive = {{2}}}, given;
    struct world world;

    world_init(&world, false);
    peer_add_key(world.peer, &key, 0, DATE);
    give_keys(&world);
    world.counters->peers[0].accepted[1] = 77;
    peers_seal(&world.peers, world.counters, 40000, DATE);
    assert_true(peer_key_give(peer_find_key(world.peer, 1), &given, 40000));
    assert_true(given.use == KEY_RECEIVE_ONLY && given.accepted == 77 && given.lifetime == 60);
    assert_true(given.send.cipher[0] == 0 && given.receive.cipher[0] == 2);
    assert_false(peer_key_give(peer_find_key(world.peer, 1), &given, 40000));
    // An export can neither give the right to send back nor lower the floor.
    peer_take_export(world.peer,
                     &(struct exported_peer){first, .sending_serial = 1, .keys = {{1}}});
    assert_true(peer_key_give(peer_find_key(world.peer, 1), &given, 40000));
    assert_true(given.use == KEY_RECEIVE_ONLY && given.accepted == 77);
    peers_expire_keys(&world.peers, 100000);
    assert_null(peer_find_key(world.peer, 1));
    assert_int_equal(peer_add_key(world.peer, &key, 100000, DATE), -EINVAL);
    world_free(&world);
}

static void test_a_route_goes_with_its_latest_owner(void **state)
{
    struct world world;
    struct ip_prefix prefix;
    struct kept_peer *other;

    world_init(&world, false);
    prefix_parse(&prefix, "10.1.0.0/16");
    peers_add(&world.peers, &(struct msg_peer){second});
    other = peers_find(&world.peers, second);
    assert_int_equal(peers_add_route(&world.peers, world.peer, &prefix), 0);
    assert_int_equal(peers_add_route(&world.peers, other, &prefix), 0);
    peers_delete_route(&world.peers, world.peer, &prefix);
    assert_true(LIST_EMPTY(&world.peer->routes) && !LIST_EMPTY(&other->routes));
    // A new generation in the slot starts with nothing.
    assert_int_equal(peers_add(&world.peers, &(struct msg_peer){{1, 3}}), 0);
    assert_null(peers_find(&world.peers, second));
    assert_int_equal(world.peers.route_count, 0);
    world_free(&world);
}

static void test_malformed_peers_are_refused(void **state)
{
    const struct msg_peer bad[] = {
        {{2, 9}},
        {{1, 0}},
        {first},
        {{1, 9}, .format.cipher = 200},
        {{1, 9}, .nat_count = MAX_NAT_RULES + 1},
    };
    struct world world;

    world_init(&world, false);
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        assert_int_equal(peers_add(&world.peers, &bad[i]), -EINVAL);
    world_free(&world);
}

static void test_max_clients_bounds_the_records(void **state)
{
    static char largest[IPC_PARTS_MAX];
    struct peers peers;
    unsigned kept = 0;

    assert_int_equal(peers_init(&peers, 32), 0);
    for (uint32_t slot = 0; slot < 32; slot++) {
        assert_int_equal(peers_add(&peers, &(struct msg_peer){{slot, 1}}), 0);
        kept += peers_set_record(&peers, peers.slots[slot], &(struct msg_peer_record){0}, largest,
                                 sizeof(largest)) == 0;
    }
    assert_int_equal(kept * sizeof(largest), 80 << 20);
    peers_free(&peers);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_no_position_is_used_twice_across_rekeys_crashes_and_upgrades),
        cmocka_unit_test(test_a_crash_takes_the_sending_half_and_keeps_the_lifetime),
        cmocka_unit_test(test_a_route_goes_with_its_latest_owner),
        cmocka_unit_test(test_malformed_peers_are_refused),
        cmocka_unit_test(test_max_clients_bounds_the_records),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
