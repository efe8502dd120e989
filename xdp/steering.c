#include "xdp/steering.h"

#include <assert.h>
#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <linux/if_link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "common/log.h"
#include "xdp/steer.skel.h"
#include "xdp/steer_tags.skel.h"

#ifndef BPF_F_XDP_DEV_BOUND_ONLY
#define BPF_F_XDP_DEV_BOUND_ONLY (1U << 6) // Linux 6.3
#endif

static_assert(STEER_MAX_PORTS == MAX_PORTS, "ports are numbered alike in both");

struct steering {
    struct steer *program;
    struct bypass_rule rules[STEER_MAX_RULES]; // those in the tables
    size_t rule_count;
};

// A bypass rule as a row of one of the two tables.
struct row {
    int map;
    union {
        struct steer_lan_key lan;
        struct steer_route_key route;
    } key;
};

__attribute__((format(printf, 2, 0))) static int log_libbpf(enum libbpf_print_level level,
                                                            const char *format, va_list arguments)
{
    char line[LOG_LINE_MAX];

    if (level == LIBBPF_WARN && log_shows(LEVEL_DEBUG)) {
        vsnprintf(line, sizeof(line), format, arguments);
        log_debug("%s", line);
    }
    return 0;
}

void steering_quiet_library(void)
{
    libbpf_set_print(log_libbpf);
}

static struct steer *load_program(uint32_t max_flows, bool offloads, uint32_t flags)
{
    struct steer *program = steer__open();
    int error;

    if (!program)
        return NULL;
    bpf_map__set_max_entries(program->maps.flows, max_flows);
    bpf_map__set_max_entries(program->maps.leases, max_flows);
    bpf_map__set_max_entries(program->maps.connections, offloads ? FLOWS_MAX : 1);
    bpf_program__set_flags(program->progs.penstock_steer, flags);
    program->bss->settings.spare_slot = max_flows - 1;
    error = steer__load(program);
    if (!error)
        return program;
    steer__destroy(program);
    errno = -error;
    return NULL;
}

struct steering *steering_load(uint32_t max_flows, bool offloads)
{
    struct steering *steering = calloc(1, sizeof(*steering));

    if (!steering)
        return NULL;
    steering_quiet_library();
    // Drivers want this flag at jumbo MTUs. Kernels before 5.18 do not know it.
    steering->program = load_program(max_flows, offloads, BPF_F_XDP_HAS_FRAGS);
    if (!steering->program && errno == EINVAL)
        steering->program = load_program(max_flows, offloads, 0);
    if (steering->program)
        return steering;
    free(steering);
    return NULL;
}

void steering_free(struct steering *steering)
{
    if (steering)
        steer__destroy(steering->program);
    free(steering);
}

static int program_fd(const struct steering *steering)
{
    return bpf_program__fd(steering->program->progs.penstock_steer);
}

int steering_attach(struct steering *steering, unsigned ifindex, bool generic)
{
    LIBBPF_OPTS(bpf_link_create_opts, options,
                .flags = generic ? XDP_FLAGS_SKB_MODE : XDP_FLAGS_DRV_MODE);

    return bpf_link_create(program_fd(steering), (int)ifindex, BPF_XDP, &options);
}

int steering_adopt(struct steering *steering, int link)
{
    return bpf_link_update(link, program_fd(steering), NULL);
}

// The settings' own name has that of its object in it.
static int share_tables(const struct bpf_object *from, struct bpf_object *to)
{
    struct bpf_map *map;

    bpf_object__for_each_map(map, to)
    {
        const struct bpf_map *original = bpf_object__find_map_by_name(
            from, bpf_map__is_internal(map) ? ".bss" : bpf_map__name(map));
        int error = original ? bpf_map__reuse_fd(map, bpf_map__fd(original)) : -EINVAL;

        if (error)
            return error;
    }
    return 0;
}

int steering_read_tags(struct steering *steering, int link, unsigned ifindex)
{
    struct steer_tags *reader = steer_tags__open();

    if (!reader)
        return -errno;

    struct bpf_program *program = reader->progs.penstock_steer;
    int error = share_tables(steering->program->obj, reader->obj);

    bpf_program__set_ifindex(program, ifindex);
    bpf_program__set_flags(program, BPF_F_XDP_HAS_FRAGS | BPF_F_XDP_DEV_BOUND_ONLY);
    if (!error)
        error = bpf_object__load(reader->obj);
    if (!error)
        error = bpf_link_update(link, bpf_program__fd(program), NULL);
    steer_tags__destroy(reader); // the link holds the program
    return error;
}

int steering_open_port(struct steering *steering, unsigned port, unsigned ifindex,
                       const int *sockets, unsigned count)
{
    int map = bpf_map__fd(steering->program->maps.sockets);

    for (unsigned queue = 0; queue < count; queue++) {
        uint32_t key = port * STEER_MAX_QUEUES + queue;
        int error = bpf_map_update_elem(map, &key, &sockets[queue], BPF_ANY);

        if (error)
            return error;
    }
    steering->program->bss->settings.ports[port].ifindex = ifindex;
    return 0;
}

void steering_limit_port(struct steering *steering, unsigned port, uint32_t max_packet)
{
    steering->program->bss->settings.ports[port].max_packet = max_packet;
}

void steering_close_port(struct steering *steering, unsigned port)
{
    steering->program->bss->settings.ports[port] = (struct steer_port){0};
}

int steering_lease_map(const struct steering *steering)
{
    return bpf_map__fd(steering->program->maps.leases);
}

int steering_witness(const struct steering *steering, int socket)
{
    int filter = bpf_program__fd(steering->program->progs.penstock_witness);

    return setsockopt(socket, SOL_SOCKET, SO_ATTACH_BPF, &filter, sizeof(filter)) < 0 ? -errno : 0;
}

static struct steer_address address_of(const struct ip_addr *addr)
{
    struct steer_address address;

    memcpy(&address, addr, sizeof(address));
    return address;
}

static struct steer_flow_key flow_key(const struct endpoint *remote, const struct endpoint *local)
{
    return (struct steer_flow_key){address_of(&remote->addr), address_of(&local->addr),
                                   htobe16(remote->port), htobe16(local->port)};
}

int steering_add_flow(struct steering *steering, const struct endpoint *remote,
                      const struct endpoint *local, struct steer_flow flow)
{
    struct steer_flow_key key = flow_key(remote, local);

    return bpf_map_update_elem(bpf_map__fd(steering->program->maps.flows), &key, &flow, BPF_ANY);
}

void steering_delete_flow(struct steering *steering, const struct endpoint *remote,
                          const struct endpoint *local, uint32_t slot)
{
    int map = bpf_map__fd(steering->program->maps.flows);
    struct steer_flow_key key = flow_key(remote, local);
    struct steer_flow flow;

    if (bpf_map_lookup_elem(map, &key, &flow) == 0 && flow.slot == slot)
        bpf_map_delete_elem(map, &key);
}

void steering_take_connections(struct steering *steering, uint32_t carrier)
{
    steering->program->bss->settings.carrier = carrier;
}

int steering_add_connection(struct steering *steering, const struct flow_tuple *tuple, uint32_t id,
                            uint32_t carrier)
{
    return bpf_map_update_elem(bpf_map__fd(steering->program->maps.connections), tuple,
                               &(struct steer_connection){id, carrier}, BPF_ANY);
}

void steering_delete_connection(struct steering *steering, const struct flow_tuple *tuple,
                                uint32_t id)
{
    int table = bpf_map__fd(steering->program->maps.connections);
    struct steer_connection connection = {.id = ~id};

    bpf_map_lookup_elem(table, tuple, &connection);
    if (connection.id == id)
        bpf_map_delete_elem(table, tuple);
}

static struct row row_of(const struct steering *steering, const struct bypass_rule *rule)
{
    const struct ip_addr *addr = &rule->prefix.addr;
    uint32_t host_bits = ip_size(addr) * 8 - rule->prefix.length;
    uint16_t version = ip_is_v4(addr) ? 4 : 6;
    struct row row;

    if (rule->kind == BYPASS_LAN) {
        row.map = bpf_map__fd(steering->program->maps.lans);
        row.key.lan = (struct steer_lan_key){.bits = STEER_KEY_BITS(row.key.lan) - host_bits,
                                             .vlan = rule->vlan,
                                             .port = rule->port,
                                             .ip_version = version,
                                             .source = address_of(addr)};
        memcpy(row.key.lan.mac, rule->mac, MAC_SIZE);
    } else {
        row.map = bpf_map__fd(steering->program->maps.routes);
        row.key.route = (struct steer_route_key){STEER_KEY_BITS(row.key.route) - host_bits, version,
                                                 address_of(addr)};
    }
    return row;
}

static int add_rules(struct steering *steering, const struct bypass_rule *rules, size_t count,
                     enum bypass_kind kind)
{
    uint32_t value = kind != BYPASS_KERNEL;
    int error = 0;

    for (size_t i = 0; i < count && !error; i++) {
        if (rules[i].kind == kind) {
            struct row row = row_of(steering, &rules[i]);

            error = bpf_map_update_elem(row.map, &row.key, &value, BPF_ANY);
        }
    }
    return error;
}

static bool same_row(const struct bypass_rule *a, const struct bypass_rule *b)
{
    if (a->kind == BYPASS_LAN || b->kind == BYPASS_LAN)
        return memcmp(a, b, sizeof(*a)) == 0;
    return memcmp(&a->prefix, &b->prefix, sizeof(a->prefix)) == 0;
}

static void delete_old_rules(struct steering *steering, const struct bypass_rule *rules,
                             size_t count, enum bypass_kind kind)
{
    for (size_t old = 0; old < steering->rule_count; old++) {
        const struct bypass_rule *rule = &steering->rules[old];
        bool stays = rule->kind != kind;

        for (size_t i = 0; i < count && !stays; i++)
            stays = same_row(rule, &rules[i]);
        if (!stays) {
            struct row row = row_of(steering, rule);

            bpf_map_delete_elem(row.map, &row.key);
        }
    }
}

int steering_set_bypass(struct steering *steering, const struct bypass_rule *rules, size_t count,
                        uint32_t mtu)
{
    // Exceptions come first and go last, so that the kernel's packets are never taken meanwhile.
    static const enum bypass_kind order[] = {BYPASS_KERNEL, BYPASS_TUNNEL, BYPASS_LAN};
    int error = 0;

    if (count > STEER_MAX_RULES) {
        error = -E2BIG;
        count = 0;
    }
    for (size_t i = 0; i < ARRAY_SIZE(order) && !error; i++)
        error = add_rules(steering, rules, count, order[i]);
    for (size_t i = ARRAY_SIZE(order); i-- > 0;)
        delete_old_rules(steering, rules, count, order[i]);
    if (count)
        memcpy(steering->rules, rules, count * sizeof(*rules));
    steering->rule_count = count;
    steering->program->bss->settings.bypass_mtu = error ? 0 : mtu;
    return error;
}
