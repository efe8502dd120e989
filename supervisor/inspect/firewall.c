#include "supervisor/inspect/firewall.h"

#include <netinet/in.h>
#include <stdlib.h>

#include <linux/netfilter.h>
#include <linux/netfilter_bridge.h>

#include "supervisor/inspect/walk.h"

#define MAX_SURVEYS 256

enum layer {
    LAYER_NONE,
    LAYER_DEVICE,
    LAYER_BRIDGE,
    LAYER_IP,
};

struct journey {
    const struct inspected_flow *flow;
    enum walk_kind kind;
    struct finding finding; // the first
    unsigned effort;
    bool gave_up;
    bool doubtful; // a rule may keep the connection from being tracked
    bool rerouted; // a rule may have changed the route
};

struct survey {
    struct survey *next;
    struct inspected_flow flow; // of one of its peers
    struct finding finding;
    bool gave_up;
    struct inspected_device devices[];
};

static bool is_over(const struct journey *journey)
{
    return journey->kind != WALK_SURVEY && (journey->finding.rule || journey->gave_up);
}

static bool has_bridge(const struct inspected_device *devices, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (devices[i].bridge)
            return true;
    return !count;
}

bool flow_may_cross_bridge(const struct inspected_flow *flow)
{
    return has_bridge(flow->in, flow->in_count) || has_bridge(flow->out, flow->out_count);
}

static enum layer place_hook(const struct hook *hook, const struct inspected_flow *flow,
                             bool *outgoing)
{
    bool ipv4 = ip_is_v4(&flow->remote.addr);
    bool local = hook->number == NF_INET_LOCAL_IN || hook->number == NF_INET_LOCAL_OUT;

    if (hook->family == NFPROTO_NETDEV) {
        *outgoing = hook->number == NF_NETDEV_EGRESS;
        return LAYER_DEVICE;
    }
    // The bridge's hooks have the same numbers as IP's.
    *outgoing = hook->number == NF_INET_LOCAL_OUT || hook->number == NF_INET_POST_ROUTING;
    if (flow->forwards ? local : hook->number == NF_INET_FORWARD)
        return LAYER_NONE;
    if (hook->family == NFPROTO_BRIDGE)
        return LAYER_BRIDGE;
    if (hook->family != NFPROTO_INET && hook->family != (ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6))
        return LAYER_NONE;
    return hook->number == NF_INET_INGRESS ? LAYER_DEVICE : LAYER_IP;
}

static bool is_hooked_to(const struct hook *hook, const struct inspected_device *device)
{
    if (!hook->devices || !device)
        return true;
    for (const char **name = hook->devices; *name; name++)
        if (strncmp(*name, device->name, IFNAMSIZ) == 0)
            return true;
    return false;
}

static void pass_hook(struct journey *journey, struct ruleset *rules, const struct hook *hook)
{
    const struct inspected_flow *flow = journey->flow;
    bool outgoing;
    enum layer layer = place_hook(hook, flow, &outgoing);
    const struct inspected_device *devices = outgoing ? flow->out : flow->in;
    unsigned count = outgoing ? flow->out_count : flow->in_count;
    enum tracking tracking = journey->doubtful ? TRACKING_DOUBTFUL : TRACKING_ESTABLISHED;
    bool output = layer == LAYER_IP && hook->number == NF_INET_LOCAL_OUT;
    bool routed = layer == LAYER_IP && flow->forwards;

    if (layer == LAYER_NONE || (layer == LAYER_BRIDGE && !has_bridge(devices, count)))
        return;
    if (flow->untracked || (layer == LAYER_IP ? hook->before_conntrack : !outgoing))
        tracking = TRACKING_UNKNOWN;
    if (routed)
        count = 1;
    // All of the output hook sees the device of the first route, and the probe only the last.
    if (output && journey->rerouted)
        count = 0;
    // IP sees no member of a bridge. It may see more than one of the rest, since a VRF is one too.
    for (unsigned i = 0; layer == LAYER_IP && outgoing && i < count; i++)
        if (devices[i].bridge)
            count = i + 1;
    for (unsigned i = 0; (i < count || i == 0) && !is_over(journey); i++) {
        const struct inspected_device *device = count ? &devices[i] : NULL;
        struct walk walk = {journey->kind, .unsampled = layer == LAYER_DEVICE && outgoing,
                            .effort = journey->effort};
        struct finding finding;

        if (layer == LAYER_DEVICE && !is_hooked_to(hook, device))
            continue;
        if (layer == LAYER_BRIDGE && count > 1 && device->bridge)
            continue;
        if (routed)
            facts_describe_routed(&walk.facts, flow, hook->number, tracking);
        else
            facts_describe(&walk.facts, flow, outgoing ? INSPECT_OUT : INSPECT_IN,
                           layer == LAYER_BRIDGE && count == 1 ? NULL : device,
                           layer == LAYER_BRIDGE || (layer == LAYER_DEVICE && count != 1),
                           tracking);
        if (journey->kind == WALK_SURVEY)
            facts_forget_peer(&walk.facts);
        finding = walk_from(&walk, rules, hook->chain, hook->policy);
        if (!journey->finding.rule)
            journey->finding = finding;
        journey->effort = walk.effort;
        journey->gave_up |= walk.gave_up;
        journey->doubtful |= (walk.assigns & ASSIGNS_TRACKING) != 0;
        journey->rerouted |= output && walk.assigns & (ASSIGNS_MARK | ASSIGNS_TOS);
    }
}

static struct journey travel(struct ruleset *const *rulesets, size_t count,
                             const struct inspected_flow *flow, enum walk_kind kind)
{
    struct journey journey = {flow, kind}, assumed;

    // What one hook does may undo what was assumed at another. Doubts only grow, so this ends.
    do {
        assumed = journey;
        for (size_t i = 0; i < count; i++)
            for (struct hook *hook = rulesets[i]->hooks; hook; hook = hook->next)
                pass_hook(&journey, rulesets[i], hook);
    } while (assumed.doubtful != journey.doubtful || assumed.rerouted != journey.rerouted);
    return journey;
}

static bool are_same_devices(const struct inspected_device *a, const struct inspected_device *b,
                             unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        if (a[i].ifindex != b[i].ifindex || a[i].bridge != b[i].bridge ||
            strncmp(a[i].name, b[i].name, IFNAMSIZ) != 0)
            return false;
    return true;
}

static bool differ_only_in_peer(const struct inspected_flow *a, const struct inspected_flow *b)
{
    return (a->forwards || endpoint_equal(&a->local, &b->local)) && a->forwards == b->forwards &&
           a->untracked == b->untracked && ip_is_v4(&a->remote.addr) == ip_is_v4(&b->remote.addr) &&
           a->pass_tos == b->pass_tos && a->in_count == b->in_count &&
           a->out_count == b->out_count && are_same_devices(a->in, b->in, a->in_count) &&
           are_same_devices(a->out, b->out, a->out_count);
}

void surveys_clear(struct surveys *surveys)
{
    while (surveys->first) {
        struct survey *survey = surveys->first;

        surveys->first = survey->next;
        free(survey);
    }
    surveys->count = 0;
}

// Without memory, the next peer is surveyed for again.
static void remember(struct surveys *surveys, const struct survey *made)
{
    const struct inspected_flow *flow = &made->flow;
    struct survey *survey =
        malloc(sizeof(*survey) + (flow->in_count + flow->out_count) * sizeof(*survey->devices));

    if (!survey)
        return;
    if (surveys->count == MAX_SURVEYS)
        surveys_clear(surveys);
    *survey = *made;
    survey->flow.in = survey->devices;
    survey->flow.out = survey->devices + flow->in_count;
    for (unsigned i = 0; i < flow->in_count + flow->out_count; i++)
        survey->devices[i] = i < flow->in_count ? flow->in[i] : flow->out[i - flow->in_count];
    survey->next = surveys->first;
    surveys->first = survey;
    surveys->count++;
}

struct finding firewall_find(struct ruleset *const *rulesets, size_t count, struct surveys *surveys,
                             const struct inspected_flow *flow, bool *unsure)
{
    const struct survey *survey = surveys->first;
    struct journey journey;
    struct survey made;

    while (survey && !differ_only_in_peer(&survey->flow, flow))
        survey = survey->next;
    if (!survey) {
        journey = travel(rulesets, count, flow, WALK_SURVEY);
        made = (struct survey){NULL, *flow, journey.finding, journey.gave_up};
        remember(surveys, &made);
        survey = &made;
    }
    *unsure = false;
    if (!survey->finding.rule || survey->gave_up)
        return survey->finding;
    journey = travel(rulesets, count, flow, WALK_SHORTLIST);
    *unsure = journey.gave_up;
    return journey.gave_up ? survey->finding : journey.finding;
}
