#include "dataplane/commands/grants.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/log.h"
#include "common/messages/msg_flows.h"
#include "dataplane/flows/flows.h"
#include "dataplane/shared/reclaim.h"

#define SWEEP_MS 100
#define SWEEP_PARTS 4           // ticks, in which every flow is visited
#define REMOVALS_A_TICK 2048    // each costs the supervisor some microseconds
#define OPEN_QUESTIONS 256      // about new flows, and as many about the others
#define QUESTIONS_A_SECOND 2000 // that one client may cause
#define CLOSED_MS 250

#define FIRST_PAUSE_MS 125 // between two questions about a flow; it doubles
#define GRANTED_PAUSE_MS 1000
#define LONGEST_PAUSE_MS 8000
#define REFUSED_GRACE_MS 50 // for the frames that the XDP program has taken already
#define REFUSED_IDLE_MS 2000
#define OLDEST_MS (1U << 29) // six days

static_assert(LONGEST_PAUSE_MS + 2 * LEASE_MS < FLOW_GRANT_MS, "renewed in good time");

// What only this thread needs of a flow.
struct grant_record {
    uint32_t serial; // or 0 for no flow
    uint32_t born_ms, asked_ms;
    uint32_t epoch; // of the latest answer
    uint16_t pause_ms;
    bool asking, granted;
};

static struct flows flows;
static struct grant_record *records; // by id
static uint32_t serial, epoch;
static unsigned open_questions[2]; // by whether they are a flow's first
static struct {
    unsigned count;
    struct msg_flow_question items[FLOWS_A_MESSAGE];
} questions;
static struct {
    uint32_t id, left, removals_left;
} sweep;

void grants_flush(void)
{
    if (questions.count)
        ipc_send_message(
            dataplane.supervisor,
            &(struct ipc_message){MSG_FLOWS_ASKED, .tail = questions.items,
                                  .tail_size = questions.count * sizeof(*questions.items)});
    questions.count = 0;
}

static void mention(uint32_t id, bool ended)
{
    if (questions.count == FLOWS_A_MESSAGE)
        grants_flush();
    questions.items[questions.count++] =
        (struct msg_flow_question){id, records[id].serial, ended, flows.table.flows[id].out.tuple};
}

static void ask(uint32_t id, uint32_t now_ms)
{
    records[id].asking = true;
    records[id].asked_ms = now_ms;
    open_questions[!records[id].epoch]++;
    mention(id, false);
}

static struct flow_share *share_of(const struct known_flow *flow)
{
    return &flows.shares[(uint32_t)flow->owner];
}

static void recycle(void *flow)
{
    flow_recycle(&flows.table, flow);
}

// The supervisor also forgets by itself what is not renewed.
static void forget(struct known_flow *flow)
{
    uint32_t id = flow_id(&flows.table, flow);
    struct grant_record *record = &records[id];

    if ((record->granted || record->asking) && !ipc_is_congested(dataplane.supervisor))
        mention(id, true);
    open_questions[!record->epoch] -= record->asking;
    *record = (struct grant_record){0};
    share_of(flow)->count--;
    flow_remove(&flows.table, flow);
    reclaim_defer(recycle, flow);
}

static bool has_room_to_ask(bool first)
{
    return open_questions[first] < OPEN_QUESTIONS && !ipc_is_congested(dataplane.supervisor);
}

static bool pays_for_question(struct flow_share *share, uint64_t now_ms)
{
    return !dataplane.settings.server ||
           quota_spend(&share->questions, now_ms, 1, QUESTIONS_A_SECOND);
}

static bool has_its_share(const struct flow_share *share)
{
    return dataplane.settings.server && flow_share_is_full(&flows.table, share->count);
}

static void take_busy(const struct flow_tuple *out, struct peer_ref ref, uint64_t now_ms)
{
    struct flow_share *share = &flows.shares[ref.slot];
    struct known_flow *flow = NULL;

    if (open_questions[true] >= OPEN_QUESTIONS || !peer_find(ref) ||
        flow_find(&flows.table, out, flow_hash(&flows.table, out)))
        return;
    if (!has_its_share(share) && has_room_to_ask(true) && pays_for_question(share, now_ms))
        flow = flow_add(&flows.table, out, peer_handle(ref), (uint32_t)now_ms);
    if (!flow) {
        counter_set(&share->closed_until_ms, now_ms + CLOSED_MS);
        return;
    }
    share->count++;
    serial += serial == UINT32_MAX ? 2 : 1;
    records[flow_id(&flows.table, flow)] = (struct grant_record){serial, (uint32_t)now_ms};
    ask(flow_id(&flows.table, flow), (uint32_t)now_ms);
}

// Any packet can raise a doubt. Beyond its client's quota, the flow waits for its usual turn.
static void take_doubt(uint32_t id, uint64_t now_ms)
{
    if (!records[id].serial || records[id].asking ||
        !pays_for_question(share_of(&flows.table.flows[id]), now_ms))
        return;
    records[id].pause_ms = 0;
    if (has_room_to_ask(false))
        ask(id, (uint32_t)now_ms);
}

void grants_take(const struct handoff_item *item)
{
    struct flow_tuple out;

    if (item->kind == ITEM_FLOW_DOUBTED) {
        take_doubt(item->generation, clock_ms());
        return;
    }
    memcpy(&out, packet_data(item->mbuf), sizeof(out));
    packet_free(item->mbuf);
    take_busy(&out, (struct peer_ref){item->slot, item->generation}, clock_ms());
}

static bool has_ended(const struct known_flow *flow, const struct grant_record *record,
                      uint32_t now_ms)
{
    return time_before(flow->used_ms + (record->granted ? FLOW_IDLE_MS : REFUSED_IDLE_MS),
                       now_ms) ||
           time_before(record->born_ms + OLDEST_MS, now_ms) || !peer_from_handle(flow->owner);
}

static bool is_due(const struct known_flow *flow, const struct grant_record *record,
                   uint32_t now_ms)
{
    // A worker prompts for one that wakes up after its grant has run out.
    if (record->asking || time_before(flow->used_ms + LEASE_MS, now_ms))
        return false;
    if (record->epoch != epoch || !record->pause_ms)
        return true;
    // Many a connection is one burst, which is over by the time that it has its grant.
    return !time_before(now_ms, record->asked_ms + record->pause_ms) &&
           (!record->granted || time_before(record->asked_ms, flow->used_ms));
}

// Returns false if the flow has to wait for room among the questions.
static bool visit(uint32_t id, uint32_t now_ms)
{
    const struct grant_record *record = &records[id];
    struct known_flow *flow = &flows.table.flows[id];

    if (!record->serial)
        return true;
    if (has_ended(flow, record, now_ms)) {
        if (sweep.removals_left) {
            sweep.removals_left--;
            forget(flow);
        }
        return true;
    }
    if (!is_due(flow, record, now_ms))
        return true;
    if (!has_room_to_ask(false))
        return false;
    ask(id, now_ms);
    return true;
}

static void sweep_on(void)
{
    uint32_t now_ms = (uint32_t)clock_ms();

    for (; sweep.left && visit(sweep.id, now_ms); sweep.left--)
        sweep.id = sweep.id + 1 < flows.table.end ? sweep.id + 1 : 0;
    grants_flush();
}

static void on_tick(evutil_socket_t fd, short events, void *argument)
{
    if (dataplane.stopping)
        return;
    sweep.left = RTE_MIN(sweep.left + flows.table.end / SWEEP_PARTS + 1, flows.table.end);
    sweep.removals_left = REMOVALS_A_TICK;
    sweep_on();
}

// Returns false if the flow is no longer what it was. It will be found anew.
static bool take_grant(struct known_flow *flow, const struct msg_flow_answer *answer,
                       uint32_t now_ms)
{
    struct known_flow *former =
        flow_find(&flows.table, &answer->in, flow_hash(&flows.table, &answer->in));

    if (flow->in.tuple.entrance && (former != flow || answer->ifindex != flow->ifindex))
        return false;
    if (former != flow) {
        if (former)
            forget(former);
        flow->ifindex = answer->ifindex;
        flow_complete(&flows.table, flow, &answer->in);
    }
    flow->mtus[FLOW_OUT] = answer->mtu_out;
    flow->mtus[FLOW_IN] = answer->mtu_in;
    flow->granted_ms = now_ms + FLOW_GRANT_MS;
    flow->epoch = epoch;
    return true;
}

static void take_answer(const struct msg_flow_answer *answer, uint32_t now_ms)
{
    struct grant_record *record = &records[answer->id % FLOWS_MAX];
    struct known_flow *flow = &flows.table.flows[answer->id % FLOWS_MAX];
    bool granted = answer->ifindex && answer->in.entrance - 1U < MAX_PORTS;
    uint32_t until_ms;

    if (record->serial != answer->serial || !record->asking)
        return;
    if (granted && !(record->granted && flow_grant_holds(&flows, flow, now_ms, &until_ms)))
        flow->spell++;
    open_questions[!record->epoch]--;
    record->asking = false;
    record->epoch = epoch;
    record->pause_ms = granted != record->granted ? 0 : record->pause_ms;
    record->pause_ms =
        RTE_MIN(RTE_MAX(2 * record->pause_ms, granted ? GRANTED_PAUSE_MS : FIRST_PAUSE_MS),
                LONGEST_PAUSE_MS);
    record->granted = granted;
    flow->may_prompt = granted;
    if (!granted) {
        flow->granted_ms = time_first(flow->granted_ms, now_ms + REFUSED_GRACE_MS);
        flow->out.carry_ms = flow->in.carry_ms = now_ms - LEASE_MS;
    } else if (!take_grant(flow, answer, now_ms)) {
        forget(flow);
    }
}

static void on_terms(void *context, struct ipc_message *message)
{
    const struct msg_flow_terms *terms = message->body;
    uint32_t now_ms = (uint32_t)clock_ms();
    struct msg_flow_answer answer;

    if (!flows_in_use())
        return;
    epoch = terms->epoch;
    flows.terms[epoch % FLOW_EPOCHS] = (uint64_t)epoch << 32 | (uint32_t)terms->until_ms;
    for (size_t at = 0; at + sizeof(answer) <= message->tail_size; at += sizeof(answer)) {
        memcpy(&answer, (const char *)message->tail + at, sizeof(answer));
        take_answer(&answer, now_ms);
    }
    sweep_on();
}

static void on_door(void *context, struct ipc_message *message)
{
    uint32_t port = *(const uint32_t *)message->body;
    int old;

    if (!flows_in_use() || port >= MAX_PORTS)
        return;
    old = atomic_exchange(&flows.doors[port], ipc_take_fd(message, 0));
    if (old < 0)
        return;
    for (uint32_t id = 1; id < flows.table.end; id++)
        if (records[id].serial && flows.table.flows[id].in.tuple.entrance == port + 1)
            forget(&flows.table.flows[id]);
    grants_flush();
    reclaim_now();
    close(old);
}

// Nothing here is given back before the process ends.
static int set_up(int witness_map)
{
    static struct event *timer;
    void *witnesses = mmap(NULL, FLOW_WITNESSES * sizeof(struct flow_witness),
                           PROT_READ | PROT_WRITE, MAP_SHARED, witness_map, 0);
    int error = witnesses == MAP_FAILED ? -errno : flow_table_init(&flows.table);

    if (error)
        return error;
    flows.witnesses = witnesses;
    flows.shares = calloc(dataplane.settings.max_peers, sizeof(*flows.shares));
    flows.work = calloc(dataplane.settings.worker_count, sizeof(*flows.work));
    records = calloc(FLOWS_MAX, sizeof(*records));
    timer = event_new(dataplane.base, -1, EV_PERSIST, on_tick, NULL);
    for (unsigned port = 0; port < MAX_PORTS; port++)
        flows.doors[port] = -1;
    for (unsigned i = 0; flows.work && i < dataplane.settings.worker_count; i++)
        detour_init(&flows.work[i].detour);
    return flows.shares && flows.work && records && timer &&
                   event_add(timer, &(struct timeval){.tv_usec = SWEEP_MS * 1000}) == 0
               ? 0
               : -ENOMEM;
}

static void on_open(void *context, struct ipc_message *message)
{
    int error = flows_in_use() ? 0 : set_up(message->fd_count ? message->fds[0] : -1);

    if (error)
        log_error("flow-offload: the dataplane cannot make its table: %s", strerror(-error));
    else
        dataplane_flows = &flows;
}

const struct ipc_route grant_routes[] = {
    {MSG_FLOWS_OPEN, 0, on_open},
    {MSG_FLOWS_DOOR, sizeof(uint32_t), on_door},
    {MSG_FLOWS_TERMS, sizeof(struct msg_flow_terms), on_terms},
    {0},
};
