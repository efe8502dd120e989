#include "supervisor/paths/offload.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/log.h"
#include "kernel/conntrack.h"
#include "supervisor/paths/gates.h"
#include "xdp/lease.h"

#define BEAT_MS 400
#define TERM_MS (LEASE_MS - INSPECT_FRESH_MS)
#define KEPT_MS (FLOW_GRANT_MS + FLOW_IDLE_MS)
#define SCAN_PARTS 4         // beats, in which every record is looked at
#define RELEASES_A_BEAT 2048 // of flows that the dataplane has not ended
#define HAND_BACK_MS 250
#define CENSUS_MS 10000
#define LEAST_SECONDS_LEFT 3 // for a tracking entry to last from one sample to the next

struct granted_flow {
    struct flow_tuple out, in;
    uint64_t until_ms; // or 0 for no flow
    uint32_t dataplane;
    uint8_t gate;
    bool steered;
};

struct offload {
    struct paths *paths;
    struct netlink *conntrack;
    struct event *beat;
    struct gates gates;
    uint32_t dataplane; // counts them
    uint32_t epoch, rules_version;
    bool doubted;
    uint64_t asked_ms;
    char told[INSPECT_REASON_SIZE]; // the obstacle that was logged last
    struct census {
        uint32_t epoch;
        uint64_t until_ms;
        bool untracked;
    } censuses[2]; // for IPv6, and for IPv4

    struct granted_flow *flows; // by id
    uint32_t end, count, scanned;
};

// One direction of a connection, as it arrives, and as an answer to it would.
struct crossing {
    const struct tracked_tuple *arrives, *other;
    const struct gate_facts *from, *to;
};

static struct tracked_tuple tracked_of(const struct flow_tuple *tuple)
{
    return (struct tracked_tuple){
        {ip_from_bytes(AF_INET6, tuple->source), be16toh(tuple->source_port)},
        {ip_from_bytes(AF_INET6, tuple->destination), be16toh(tuple->destination_port)},
        tuple->protocol};
}

static struct flow_tuple entering(const struct tracked_tuple *tracked, const struct gate *gate)
{
    struct flow_tuple tuple = {.source_port = htobe16(tracked->from.port),
                               .destination_port = htobe16(tracked->to.port),
                               .protocol = tracked->protocol,
                               .entrance = (uint8_t)(gate->is.port + 1),
                               .vlan = gate->is.vlan};

    memcpy(tuple.source, &tracked->from.addr, sizeof(tuple.source));
    memcpy(tuple.destination, &tracked->to.addr, sizeof(tuple.destination));
    return tuple;
}

// The kernel has missed the acknowledgement of its last sample, and would forget an idle connection
// after five minutes.
static void hand_back(struct offload *offload, const struct granted_flow *flow)
{
    struct tracked_tuple out = tracked_of(&flow->out);
    struct tracked_connection connection;

    if (out.protocol == IPPROTO_TCP && conntrack_ask(offload->conntrack, &out, &connection) == 0 &&
        connection.established && (connection.unacknowledged || connection.strict))
        conntrack_loosen(offload->conntrack, &out,
                         connection.unacknowledged ? conntrack_idle_seconds() : 0);
}

static void release(struct offload *offload, uint32_t id)
{
    struct granted_flow *flow = &offload->flows[id];

    if (!flow->until_ms)
        return;
    if (flow->steered)
        steering_delete_connection(offload->paths->steering, &flow->in, id);
    hand_back(offload, flow);
    offload->gates.items[flow->gate].flow_count -= flow->dataplane == offload->dataplane;
    offload->count--;
    *flow = (struct granted_flow){0};
}

static void keep(struct offload *offload, uint32_t id, const struct flow_tuple *out,
                 const struct flow_tuple *in, struct gate *gate)
{
    struct granted_flow *flow = &offload->flows[id];
    struct steering *steering = offload->paths->steering;
    uint8_t index = (uint8_t)(gate - offload->gates.items);

    if (flow->dataplane != offload->dataplane || flow->gate != index ||
        memcmp(&flow->out, out, sizeof(*out)) != 0 || memcmp(&flow->in, in, sizeof(*in)) != 0 ||
        (flow->steered && !gate->is.steers))
        release(offload, id);
    if (!flow->until_ms) {
        *flow = (struct granted_flow){*out, *in, .dataplane = offload->dataplane, .gate = index};
        gate->flow_count++;
        offload->count++;
        offload->end = MAX(offload->end, id + 1);
    }
    flow->until_ms = offload->asked_ms + KEPT_MS;
    if (gate->is.steers)
        flow->steered |= steering_add_connection(steering, in, id, offload->dataplane) == 0;
}

// A host with stateful rules for IPv4 alone tracks no IPv6 connection.
static bool is_untracked(struct offload *offload, const struct ip_addr *addr, bool found)
{
    struct census *census = &offload->censuses[ip_is_v4(addr)];

    if (found || census->epoch != offload->epoch || census->until_ms < offload->asked_ms)
        *census = (struct census){offload->epoch, offload->asked_ms + CENSUS_MS,
                                  !found && conntrack_has_none(ip_family(addr))};
    return census->untracked;
}

// A host that tracks nothing translates nothing. Sets `*untracked` for one.
static bool find_connection(struct offload *offload, const struct tracked_tuple *out,
                            struct tracked_connection *connection, bool *untracked)
{
    int error = conntrack_ask(offload->conntrack, out, connection);

    *untracked = (!error || error == -ENOENT) && is_untracked(offload, &out->from.addr, !error);
    if (*untracked)
        connection->other = (struct tracked_tuple){out->to, out->from, out->protocol};
    for (unsigned i = 0; error && error != -ENOENT && i < offload->gates.count; i++) {
        snprintf(offload->gates.items[i].obstacle, INSPECT_REASON_SIZE,
                 "conntrack cannot be asked: %s", strerror(-error));
        offload->gates.items[i].obstacle_epoch = offload->epoch;
    }
    return *untracked || (!error && connection->established && !connection->assisted &&
                          connection->seconds_left >= LEAST_SECONDS_LEFT);
}

// Returns the interface to which it is forwarded, or 0.
static unsigned find_route(struct offload *offload, const struct crossing *crossing, uint32_t mark,
                           uint32_t *mtu)
{
    struct route_question question = {
        .to = {crossing->other->from.addr, crossing->other->from.port},
        .from = &crossing->arrives->from,
        .mark = mark,
        .arrives_by = crossing->from->devices[0].ifindex,
        .tcp = crossing->arrives->protocol == IPPROTO_TCP};

    return routes_forward(offload->paths, &question, mtu);
}

static bool finds_obstacle(struct offload *offload, const struct crossing *crossing, bool untracked,
                           char reason[INSPECT_REASON_SIZE])
{
    struct inspector *inspector = offload->paths->inspector;
    struct inspected_flow flow = {.local = crossing->arrives->from,
                                  .remote = crossing->other->from,
                                  .in = crossing->from->devices,
                                  .in_count = crossing->from->device_count,
                                  .out = crossing->to->devices,
                                  .out_count = crossing->to->device_count,
                                  .pass_tos = true,
                                  .forwards = crossing->arrives->protocol,
                                  .untracked = untracked,
                                  .arrives_for = crossing->arrives->to,
                                  .leaves_from = crossing->other->to};

    for (unsigned i = 0; i < flow.in_count; i++)
        if (inspect_device(inspector, &flow.in[i], INSPECT_IN, &flow, reason))
            return true;
    for (unsigned i = 0; i < flow.out_count; i++)
        if (inspect_device(inspector, &flow.out[i], INSPECT_OUT, &flow, reason))
            return true;
    return inspect_flow(inspector, &flow, reason);
}

static bool is_obstructed(struct offload *offload, struct gate *gate,
                          const struct crossing crossings[2], bool untracked)
{
    char reason[INSPECT_REASON_SIZE];

    if (!finds_obstacle(offload, &crossings[0], untracked, reason) &&
        !finds_obstacle(offload, &crossings[1], untracked, reason))
        return false;
    if (gate->obstacle_epoch != offload->epoch && strcmp(reason, offload->told) != 0) {
        log_warning("flow-offload %s: flows stay with the kernel: %s", gate->name, reason);
        memcpy(offload->told, reason, sizeof(reason));
    }
    memcpy(gate->obstacle, reason, sizeof(reason));
    gate->obstacle_epoch = offload->epoch;
    return true;
}

// Returns the flow's interface after filling in a grant, or NULL.
static struct gate *consider(struct offload *offload, const struct flow_tuple *tuple,
                             struct msg_flow_answer *answer)
{
    const struct gate_facts *tunnel = &offload->gates.tunnel;
    struct tracked_tuple out = tracked_of(tuple);
    struct tracked_connection connection;
    struct crossing crossings[2] = {{&out, &connection.other, tunnel},
                                    {&connection.other, &out, NULL, tunnel}};
    bool ipv4 = ip_is_v4(&out.from.addr), untracked;
    struct gate *gate = NULL;
    uint32_t mtus[2];

    if (!tunnel->device_count || ipv4 != ip_is_v4(&out.to.addr) ||
        (out.protocol != IPPROTO_TCP && out.protocol != IPPROTO_UDP) ||
        !find_connection(offload, &out, &connection, &untracked))
        return NULL;
    // Its packets may or may not be given the connection's mark. The samples will tell.
    if (connection.mark)
        gate = gates_find(&offload->gates,
                          find_route(offload, &crossings[0], connection.mark, &mtus[0]));
    if (!gate)
        gate = gates_find(&offload->gates, find_route(offload, &crossings[0], 0, &mtus[0]));
    if (!gate)
        return NULL;
    crossings[0].to = crossings[1].from = &gate->is;
    if ((find_route(offload, &crossings[1], 0, &mtus[1]) != offload->paths->tunnel &&
         (!connection.mark || find_route(offload, &crossings[1], connection.mark, &mtus[1]) !=
                                  offload->paths->tunnel)) ||
        is_obstructed(offload, gate, crossings, untracked) ||
        (connection.strict && conntrack_loosen(offload->conntrack, &out, 0) < 0))
        return NULL;
    answer->ifindex = gate->is.devices[0].ifindex;
    answer->mtu_out = (uint16_t)MIN(MIN(mtus[0], gate->is.mtus[ipv4]), UINT16_MAX);
    answer->mtu_in = (uint16_t)MIN(MIN(mtus[1], tunnel->mtus[ipv4]), UINT16_MAX);
    answer->in = entering(&connection.other, gate);
    return gate;
}

static struct msg_flow_terms renew_terms(struct offload *offload)
{
    uint64_t now_ms = clock_ms();
    uint32_t version = inspector_refresh(offload->paths->inspector);

    if (offload->doubted || version != offload->rules_version)
        offload->epoch += offload->epoch == UINT32_MAX ? 2 : 1;
    offload->doubted = false;
    offload->rules_version = version;
    return (struct msg_flow_terms){now_ms + TERM_MS, offload->epoch};
}

static void on_asked(void *context, struct ipc_message *message)
{
    struct offload *offload = context;
    struct msg_flow_terms terms = renew_terms(offload);
    struct msg_flow_answer answers[FLOWS_A_MESSAGE];
    struct msg_flow_question question;
    size_t count = 0;

    offload->asked_ms = clock_ms();
    for (size_t i = 0; i < message->tail_size / sizeof(question) && i < FLOWS_A_MESSAGE; i++) {
        struct msg_flow_answer *answer = &answers[count];
        struct gate *gate;

        memcpy(&question, (const char *)message->tail + i * sizeof(question), sizeof(question));
        if (question.id >= FLOWS_MAX)
            continue;
        *answer = (struct msg_flow_answer){question.id, question.serial};
        gate = question.ended ? NULL : consider(offload, &question.out, answer);
        if (gate)
            keep(offload, question.id, &question.out, &answer->in, gate);
        else
            release(offload, question.id);
        count += !question.ended;
    }
    ipc_send_message(offload->paths->dataplane,
                     &(struct ipc_message){MSG_FLOWS_TERMS, &terms, sizeof(terms), answers,
                                           count * sizeof(*answers)});
    if (!evtimer_pending(offload->beat, NULL))
        evtimer_add(offload->beat, &(struct timeval){.tv_usec = BEAT_MS * 1000});
}

static void on_beat(evutil_socket_t fd, short events, void *context)
{
    struct offload *offload = context;
    struct msg_flow_terms terms = renew_terms(offload);
    uint64_t now_ms = clock_ms();
    unsigned released = 0;

    ipc_send(offload->paths->dataplane, MSG_FLOWS_TERMS, &terms, sizeof(terms));
    for (uint32_t i = 0; i <= offload->end / SCAN_PARTS && released < RELEASES_A_BEAT; i++) {
        uint32_t id = offload->scanned =
            offload->scanned + 1 < offload->end ? offload->scanned + 1 : 0;
        const struct granted_flow *flow = &offload->flows[id];

        if (flow->until_ms && (flow->until_ms < now_ms || flow->dataplane != offload->dataplane)) {
            release(offload, id);
            released++;
        }
    }
    if (offload->count || now_ms < offload->asked_ms + KEPT_MS)
        evtimer_add(offload->beat, &(struct timeval){.tv_usec = BEAT_MS * 1000});
}

struct offload *offload_open(struct paths *paths, const char *const *interfaces, unsigned count)
{
    struct offload *offload = calloc(1, sizeof(*offload));

    if (offload) {
        offload->paths = paths;
        offload->flows = calloc(FLOWS_MAX, sizeof(*offload->flows));
        offload->beat = evtimer_new(paths->base, on_beat, offload);
        offload->conntrack = netlink_open(NETLINK_NETFILTER);
    }
    if (!offload || !offload->flows || !offload->beat || !offload->conntrack) {
        log_error("flow-offload: cannot ask the kernel about connections: %s", strerror(errno));
        offload_close(offload);
        return NULL;
    }
    gates_open(&offload->gates, interfaces, count);
    offload_refresh(offload);
    return offload;
}

void offload_hand_back(struct offload *offload)
{
    uint64_t end_ms = clock_ms() + HAND_BACK_MS;

    for (uint32_t id = 0; offload && id < offload->end && clock_ms() < end_ms; id++)
        if (offload->flows[id].until_ms)
            hand_back(offload, &offload->flows[id]);
}

void offload_close(struct offload *offload)
{
    if (!offload)
        return;
    offload_hand_back(offload);
    gates_close(&offload->gates);
    netlink_close(offload->conntrack);
    if (offload->beat)
        event_free(offload->beat);
    free(offload->flows);
    free(offload);
}

void offload_set_dataplane(struct offload *offload, struct ipc *dataplane)
{
    static const struct ipc_route routes[] = {{MSG_FLOWS_ASKED, 0, on_asked}, {0}};

    if (!offload)
        return;
    offload->dataplane++;
    gates_forget(&offload->gates);
    if (offload->paths->steering)
        steering_take_connections(offload->paths->steering, 0);
    if (dataplane)
        ipc_add_routes(dataplane, routes, offload);
}

void offload_doubt(struct offload *offload)
{
    if (offload)
        offload->doubted = true;
}

void offload_refresh(struct offload *offload)
{
    if (!offload)
        return;
    offload->doubted |= gates_refresh(offload->paths, &offload->gates);
    if (offload->paths->steering && offload->paths->dataplane)
        steering_take_connections(offload->paths->steering, offload->dataplane);
}

bool offload_status(const struct paths *paths, unsigned index, struct offload_status *status)
{
    const struct offload *offload = paths->offload;
    const struct gate *gate;

    if (!offload || index >= offload->gates.count)
        return false;
    gate = &offload->gates.items[index];
    *status = (struct offload_status){gate->name, gate->hindrance, gate->flow_count};
    // Busy flows are asked about again within a moment of each change.
    if (gate->is.device_count && gate->obstacle_epoch && gate->obstacle_epoch == offload->epoch)
        status->reason = gate->obstacle;
    return true;
}
