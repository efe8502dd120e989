#include "kernel/rule.h"

#include <linux/fib_rules.h>
#include <linux/rtnetlink.h>

#include "common/util.h"

static int change(struct netlink *netlink, uint16_t type, uint16_t flags,
                  const struct address_rule *rule)
{
    uint8_t bits = (uint8_t)(ip_size(&rule->from) * 8);
    struct fib_rule_hdr header = {.family = (uint8_t)ip_family(&rule->from),
                                  .src_len = bits,
                                  .dst_len = ip_is_set(&rule->to) ? bits : 0,
                                  .action = FR_ACT_TO_TBL,
                                  .flags = rule->finds_source ? FIB_RULE_FIND_SADDR : 0};
    struct nlmsghdr *request = netlink_begin(netlink, type, flags, &header, sizeof(header));

    netlink_put_ip(request, FRA_SRC, &rule->from);
    if (header.dst_len)
        netlink_put_ip(request, FRA_DST, &rule->to);
    mnl_attr_put_u32(request, FRA_PRIORITY, rule->priority);
    mnl_attr_put_u32(request, FRA_TABLE, rule->table);
    mnl_attr_put_u8(request, FRA_PROTOCOL, rule->protocol);
    if (rule->no_default)
        mnl_attr_put_u32(request, FRA_SUPPRESS_PREFIXLEN, 0);
    return netlink_request(netlink, NULL, NULL);
}

int rule_add(struct netlink *netlink, const struct address_rule *rule)
{
    return change(netlink, RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, rule);
}

int rule_delete(struct netlink *netlink, const struct address_rule *rule)
{
    return change(netlink, RTM_DELRULE, 0, rule);
}

struct address_rules {
    uint8_t protocol;
    struct address_rule *items;
    unsigned count, most;
};

static void keep_rule(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[FRA_PROTOCOL + 1];
    struct address_rules *rules = context;
    struct address_rule rule = {.protocol = rules->protocol};

    if (rules->count == rules->most ||
        !netlink_parse(message, sizeof(struct fib_rule_hdr), fields, ARRAY_SIZE(fields)) ||
        netlink_get_u8(fields[FRA_PROTOCOL]) != rules->protocol ||
        !netlink_get_ip(fields[FRA_SRC], &rule.from))
        return;
    netlink_get_ip(fields[FRA_DST], &rule.to);
    rule.priority = netlink_get_u32(fields[FRA_PRIORITY]);
    rule.table = netlink_get_u32(fields[FRA_TABLE]);
    rules->items[rules->count++] = rule;
}

unsigned rule_list(struct netlink *netlink, uint8_t protocol, struct address_rule *rules,
                   unsigned most)
{
    struct address_rules found = {protocol, rules, 0, most};
    struct fib_rule_hdr header = {0};

    netlink_begin(netlink, RTM_GETRULE, NLM_F_DUMP, &header, sizeof(header));
    netlink_request(netlink, keep_rule, &found);
    return found.count;
}
