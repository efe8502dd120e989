// A sample misleads under IPsec. A packet that came encrypted reaches the socket, and would open
// the fast path to clear ones; and where the NIC encrypts, the probe's copy is taken in the clear.
#include "supervisor/inspect/policies.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

#include <linux/xfrm.h>

#include "common/util.h"
#include "kernel/route.h"

struct ipsec_policy {
    struct xfrm_selector selector;
    uint32_t priority, index;
    uint8_t direction;
    bool transforms;
};

// Keeps those that transform, and those that exempt whatever they select.
static void read_policy(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[XFRMA_IF_ID + 1];
    struct xfrm_userpolicy_type type = {XFRM_POLICY_TYPE_MAIN};
    struct policies *policies = context;
    struct xfrm_userpolicy_info policy;
    const void *header = netlink_parse(message, sizeof(policy), fields, ARRAY_SIZE(fields));

    if (!header) {
        policies->error = -EBADMSG;
        return;
    }
    memcpy(&policy, header, sizeof(policy));
    netlink_get_bytes(fields[XFRMA_POLICY_TYPE], &type, sizeof(type));
    // One with an interface id is for the packets of an xfrm device, which no port is.
    if (policy.dir > XFRM_POLICY_FWD || netlink_get_u32(fields[XFRMA_IF_ID]))
        return;
    if (!fields[XFRMA_TMPL] && (fields[XFRMA_MARK] || fields[XFRMA_SEC_CTX] || policy.sel.ifindex))
        return;
    if (type.type != XFRM_POLICY_TYPE_MAIN && !fields[XFRMA_TMPL])
        return;
    if (type.type != XFRM_POLICY_TYPE_MAIN) // it comes before all others
        policy.priority = 0;
    if (policies->count == policies->room) {
        size_t room = policies->room ? 2 * policies->room : 16;
        void *larger = reallocarray(policies->ipsec, room, sizeof(*policies->ipsec));

        if (!larger) {
            policies->error = -ENOMEM;
            return;
        }
        policies->ipsec = larger;
        policies->room = room;
    }
    policies->ipsec[policies->count++] = (struct ipsec_policy){
        policy.sel, policy.priority, policy.index, policy.dir, fields[XFRMA_TMPL] != NULL};
}

void policies_clear(struct policies *policies)
{
    free(policies->ipsec);
    *policies = (struct policies){0};
}

void policies_read(struct policies *policies)
{
    struct netlink *netlink = netlink_open(NETLINK_XFRM);
    int error = netlink || errno == EPROTONOSUPPORT ? 0 : -errno;

    policies_clear(policies);
    if (netlink) {
        netlink_begin(netlink, XFRM_MSG_GETPOLICY, NLM_F_DUMP, "", 0);
        error = netlink_request(netlink, read_policy, policies);
    }
    if (error)
        policies->error = error;
    netlink_close(netlink);
}

static bool selects_end(int family, const xfrm_address_t *address, uint8_t length, uint16_t port,
                        uint16_t port_mask, const struct endpoint *end)
{
    struct ip_prefix prefix = {ip_from_bytes(family, address), length};

    return !((htons(end->port) ^ port) & port_mask) &&
           (!ip_is_set(&end->addr) || !prefix_is_valid(&prefix) ||
            prefix_contains(&prefix, &end->addr));
}

static bool selects(const struct xfrm_selector *selector, const struct endpoint *from,
                    const struct endpoint *to, const struct inspected_flow *flow)
{
    int family = ip_family(&flow->remote.addr),
        protocol = flow->forwards ? flow->forwards : IPPROTO_UDP;

    return selector->family == family && (!selector->proto || selector->proto == protocol) &&
           selects_end(family, &selector->saddr, selector->prefixlen_s, selector->sport,
                       selector->sport_mask, from) &&
           selects_end(family, &selector->daddr, selector->prefixlen_d, selector->dport,
                       selector->dport_mask, to);
}

// With its addresses before or after NAT, and whatever exemptions come first.
static bool may_transform_forwarded(const struct ipsec_policy *policy,
                                    const struct inspected_flow *flow)
{
    return policy->transforms && policy->direction != XFRM_POLICY_IN &&
           (selects(&policy->selector, &flow->local, &flow->arrives_for, flow) ||
            selects(&policy->selector, &flow->local, &flow->remote, flow) ||
            selects(&policy->selector, &flow->leaves_from, &flow->remote, flow));
}

bool policies_find(const struct policies *policies, const struct inspected_flow *flow,
                   char reason[INSPECT_REASON_SIZE])
{
    static const char *const directions[] = {"in", "out", "fwd"};
    const struct ipsec_policy *first[XFRM_POLICY_MAX] = {0}; // by direction

    if (policies->error) {
        snprintf(reason, INSPECT_REASON_SIZE, "the IPsec policies cannot be read: %s",
                 strerror(-policies->error));
        return true;
    }
    for (size_t i = 0; i < policies->count; i++) {
        const struct ipsec_policy *policy = &policies->ipsec[i], *best = first[policy->direction];
        bool in = policy->direction == XFRM_POLICY_IN;

        if (flow->forwards ? may_transform_forwarded(policy, flow)
                           : policy->direction != XFRM_POLICY_FWD &&
                                 (!best || policy->priority < best->priority ||
                                  (policy->priority == best->priority && policy->transforms)) &&
                                 (policy->transforms || ip_is_set(&flow->local.addr)) &&
                                 selects(&policy->selector, in ? &flow->remote : &flow->local,
                                         in ? &flow->local : &flow->remote, flow))
            first[policy->direction] = policy;
    }
    for (size_t i = 0; i < ARRAY_SIZE(first); i++) {
        if (first[i] && first[i]->transforms) {
            snprintf(reason, INSPECT_REASON_SIZE, "IPsec policy %u (dir %s) may apply",
                     first[i]->index, directions[i]);
            return true;
        }
    }
    return false;
}

static void read_rule(const struct routing_rule *rule, void *context)
{
    struct tos_rules *rules = context;

    if ((rule->family == AF_INET || rule->family == AF_INET6) && rule->by_tos) {
        rules->found[rule->family == AF_INET] = true;
        rules->priority[rule->family == AF_INET] = rule->priority;
    }
    if (rule->family == AF_INET6 && rule->by_flow_label) {
        rules->by_label = true;
        rules->label_priority = rule->priority;
    }
}

void tos_rules_read(struct netlink *netlink, struct tos_rules *rules)
{
    *rules = (struct tos_rules){0};
    rules->error = route_dump_rules(netlink, read_rule, rules);
}

static const char *why_tos_varies(const struct inspected_flow *flow)
{
    return flow->forwards ? "" : ", and passtos is on";
}

bool tos_rules_find(const struct tos_rules *rules, const struct inspected_flow *flow,
                    char reason[INSPECT_REASON_SIZE])
{
    bool ipv4 = ip_is_v4(&flow->remote.addr);

    if (flow->forwards && !ipv4 && rules->by_label) {
        snprintf(reason, INSPECT_REASON_SIZE, "ip rule %u depends on the flow label",
                 rules->label_priority);
        return true;
    }
    if (!flow->pass_tos || (!rules->error && !rules->found[ipv4]))
        return false;
    if (rules->error)
        snprintf(reason, INSPECT_REASON_SIZE, "the routing rules cannot be read: %s",
                 strerror(-rules->error));
    else
        snprintf(reason, INSPECT_REASON_SIZE, "ip rule %u depends on the TOS%s",
                 rules->priority[ipv4], why_tos_varies(flow));
    return true;
}

static void read_route(const struct kernel_route *route, void *context)
{
    struct tos_routes *routes = context;

    if (route->by_tos && !routes->found)
        *routes = (struct tos_routes){true, route->prefix};
}

void tos_routes_read(struct netlink *netlink, struct tos_routes *routes)
{
    *routes = (struct tos_routes){0};
    routes->error = route_dump(netlink, AF_INET, 0, read_route, routes);
}

bool tos_routes_find(const struct tos_routes *routes, const struct inspected_flow *flow,
                     char reason[INSPECT_REASON_SIZE])
{
    if (!flow->pass_tos || !ip_is_v4(&flow->remote.addr) || (!routes->error && !routes->found))
        return false;
    if (routes->error)
        snprintf(reason, INSPECT_REASON_SIZE, "the routes cannot be read: %s",
                 strerror(-routes->error));
    else
        snprintf(reason, INSPECT_REASON_SIZE, "a route to %s depends on the TOS%s",
                 prefix_text(&routes->first).text, why_tos_varies(flow));
    return true;
}
