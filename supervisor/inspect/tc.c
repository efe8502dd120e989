#include "supervisor/inspect/tc.h"

#include <errno.h>
#include <netinet/in.h>

#include <linux/if_ether.h>
#include <linux/pkt_cls.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#include "common/util.h"
#include "supervisor/inspect/walk.h"

// A place where filters can be.
struct parent {
    struct parent *next;
    uint32_t handle;
    enum inspected_direction direction;
};

struct tc_reading {
    uint32_t ifindex;
    struct traffic_control *tc;
    struct parent *parents;
    struct rule_draft draft;
};

static void add_obstacle(struct tc_reading *reading, enum inspected_direction direction,
                         const char *what)
{
    draft_note(&reading->draft, STEP_OPAQUE, what);
    ruleset_add_rule(&reading->tc->rules, &reading->tc->ways[direction], &reading->draft);
}

static void add_parent(struct tc_reading *reading, uint32_t handle,
                       enum inspected_direction direction)
{
    struct parent *parent = ruleset_allocate(&reading->tc->rules, sizeof(*parent));

    if (parent) {
        *parent = (struct parent){reading->parents, handle, direction};
        reading->parents = parent;
    }
}

// Whether it sends as fast as the device will.
static bool conserves_work(const char *kind, const struct nlattr *options)
{
    static const char *const plain[] = {"noqueue", "mq",  "pfifo_fast", "fq_codel", "codel",
                                        "fq_pie",  "pie", "sfq",        "prio",     "multiq"};
    const struct nlattr *fields[TCA_FQ_FLOW_MAX_RATE + 1];
    uint64_t rate = 1;

    for (size_t i = 0; i < ARRAY_SIZE(plain); i++)
        if (strcmp(kind, plain[i]) == 0)
            return true;
    if (strcmp(kind, "pfifo") == 0 || strcmp(kind, "bfifo") == 0)
        return netlink_get_u32(options) > 0; // the limit
    netlink_parse_nested(options, fields, ARRAY_SIZE(fields));
    if (strcmp(kind, "cake") == 0)
        netlink_get_bytes(fields[TCA_CAKE_BASE_RATE64], &rate, sizeof(rate));
    return rate == 0 ||
           (strcmp(kind, "fq") == 0 && netlink_get_u32(fields[TCA_FQ_FLOW_MAX_RATE]) == UINT32_MAX);
}

static void read_qdisc(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[TCA_OPTIONS + 1];
    const struct tcmsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));
    const char *kind = netlink_get_string(fields[TCA_KIND]);
    struct tc_reading *reading = context;

    if (!header || (uint32_t)header->tcm_ifindex != reading->ifindex)
        return;
    if (header->tcm_parent == TC_H_INGRESS) {
        add_parent(reading, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_INGRESS), INSPECT_IN);
        if (strcmp(kind, "clsact") == 0)
            add_parent(reading, TC_H_MAKE(TC_H_CLSACT, TC_H_MIN_EGRESS), INSPECT_OUT);
    } else if (!conserves_work(kind, fields[TCA_OPTIONS])) {
        add_obstacle(reading, INSPECT_OUT,
                     ruleset_print(&reading->tc->rules, "qdisc %.16s %x:, which may shape traffic",
                                   kind, header->tcm_handle >> 16));
    } else if (header->tcm_handle || header->tcm_parent == TC_H_ROOT) {
        add_parent(reading, header->tcm_handle, INSPECT_OUT);
    }
}

// Returns false for a hash table, which is no filter itself. The keys of a node in a linked table
// may count from elsewhere, but then the node that links to it is an obstacle already.
static bool add_u32(struct rule_draft *draft, const struct nlattr *options)
{
    const struct nlattr *fields[TCA_U32_SEL + 1];
    const struct tc_u32_sel *selector;
    size_t size;

    netlink_parse_nested(options, fields, ARRAY_SIZE(fields));
    if (!fields[TCA_U32_SEL])
        return false;
    selector = mnl_attr_get_payload(fields[TCA_U32_SEL]);
    size = mnl_attr_get_payload_len(fields[TCA_U32_SEL]);
    if (size < sizeof(*selector) ||
        size < sizeof(*selector) + selector->nkeys * sizeof(selector->keys[0]))
        return true;
    for (unsigned i = 0; i < selector->nkeys; i++) {
        const struct tc_u32_key *key = &selector->keys[i];

        if (!key->offmask && key->off >= 0 &&
            (size_t)key->off + 4 <= FIELD(transport) - FIELD(network))
            draft_equal(draft, FIELD(network) + key->off, 4, &key->val, &key->mask, false);
    }
    return true;
}

static void add_flower(struct rule_draft *draft, const struct nlattr *options)
{
    static const struct {
        uint16_t value, mask, field, size;
    } keys[] = {
        {TCA_FLOWER_KEY_IP_PROTO, TCA_FLOWER_UNSPEC, FIELD(protocol), 1},
        {TCA_FLOWER_KEY_IPV4_SRC, TCA_FLOWER_KEY_IPV4_SRC_MASK, FIELD(network) + 12, 4},
        {TCA_FLOWER_KEY_IPV4_DST, TCA_FLOWER_KEY_IPV4_DST_MASK, FIELD(network) + 16, 4},
        {TCA_FLOWER_KEY_IPV6_SRC, TCA_FLOWER_KEY_IPV6_SRC_MASK, FIELD(network) + 8, 16},
        {TCA_FLOWER_KEY_IPV6_DST, TCA_FLOWER_KEY_IPV6_DST_MASK, FIELD(network) + 24, 16},
        {TCA_FLOWER_KEY_UDP_SRC, TCA_FLOWER_KEY_UDP_SRC_MASK, FIELD(transport), 2},
        {TCA_FLOWER_KEY_UDP_DST, TCA_FLOWER_KEY_UDP_DST_MASK, FIELD(transport) + 2, 2},
    };
    const struct nlattr *fields[TCA_FLOWER_MAX + 1];

    netlink_parse_nested(options, fields, ARRAY_SIZE(fields));
    for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
        uint8_t value[OPERAND_BYTES], mask[OPERAND_BYTES];
        bool masked = netlink_get_bytes(fields[keys[i].mask], mask, keys[i].size);

        if (netlink_get_bytes(fields[keys[i].value], value, keys[i].size))
            draft_equal(draft, keys[i].field, keys[i].size, value, masked ? mask : NULL, false);
    }
}

static void read_filter(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[TCA_OPTIONS + 1];
    const struct tcmsg *header =
        netlink_parse(message, sizeof(*header), fields, ARRAY_SIZE(fields));
    const char *kind = netlink_get_string(fields[TCA_KIND]);
    struct tc_reading *reading = context;
    enum inspected_direction direction = reading->parents->direction;
    uint16_t protocol = header ? TC_H_MIN(header->tcm_info) : 0;

    if (!header || !fields[TCA_OPTIONS]) // a heading for the filters of one priority
        return;
    if (strcmp(kind, "u32") == 0 && !add_u32(&reading->draft, fields[TCA_OPTIONS]))
        return;
    if (strcmp(kind, "flower") == 0)
        add_flower(&reading->draft, fields[TCA_OPTIONS]);
    if (protocol == htons(ETH_P_8021Q) || protocol == htons(ETH_P_8021AD))
        reading->draft.count = 0; // a tag in the frame would shift the keys
    else if (protocol != htons(ETH_P_ALL))
        draft_equal(&reading->draft, FIELD(ethertype), 2, &protocol, NULL, false);
    add_obstacle(reading, direction,
                 ruleset_print(&reading->tc->rules, "tc filter %.16s, pref %u, on its %s", kind,
                               header->tcm_info >> 16,
                               direction == INSPECT_IN ? "ingress" : "egress"));
}

static void dump(struct netlink *netlink, uint16_t type, uint32_t parent, netlink_reader *reader,
                 struct tc_reading *reading)
{
    struct tcmsg header = {.tcm_ifindex = (int)reading->ifindex, .tcm_parent = parent};
    int error;

    netlink_begin(netlink, type, NLM_F_DUMP, &header, sizeof(header));
    error = netlink_request(netlink, reader, reading);
    if (error && error != -EOPNOTSUPP) // a kernel without them
        reading->tc->rules.error = error;
}

void tc_read(struct netlink *netlink, uint32_t ifindex, struct traffic_control *tc)
{
    struct tc_reading reading = {ifindex, tc};

    dump(netlink, RTM_GETQDISC, 0, read_qdisc, &reading);
    for (; reading.parents; reading.parents = reading.parents->next)
        dump(netlink, RTM_GETTFILTER, reading.parents->handle, read_filter, &reading);
}

const char *tc_find(struct traffic_control *tc, enum inspected_direction direction,
                    const struct inspected_flow *flow)
{
    struct walk walk = {WALK_ALL_RULES};
    struct finding finding;

    if (!tc->ways[direction].first)
        return NULL;
    facts_describe(&walk.facts,
                   flow->forwards ? flow : &(struct inspected_flow){flow->local, flow->remote},
                   direction, NULL, true, TRACKING_UNKNOWN);
    finding = walk_from(&walk, &tc->rules, &tc->ways[direction], NULL);
    return walk.gave_up ? "too many tc filters to try for each peer" : finding.what;
}
