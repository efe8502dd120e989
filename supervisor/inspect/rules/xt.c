#include "supervisor/inspect/rules/xt.h"

#include <netinet/in.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/xt_CT.h>
#include <linux/netfilter/xt_addrtype.h>
#include <linux/netfilter/xt_conntrack.h>
#include <linux/netfilter/xt_hashlimit.h>
#include <linux/netfilter/xt_iprange.h>
#include <linux/netfilter/xt_multiport.h>
#include <linux/netfilter/xt_pkttype.h>
#include <linux/netfilter/xt_set.h>
#include <linux/netfilter/xt_state.h>
#include <linux/netfilter/xt_tcpudp.h>
#include <linux/netfilter_bridge/ebt_ip.h>
#include <linux/netfilter_bridge/ebt_ip6.h>
#include <linux/netfilter_bridge/ebt_mark_t.h>
#include <linux/netfilter_bridge/ebt_nat.h>
#include <linux/netfilter_bridge/ebt_redirect.h>
#include <linux/netfilter_bridge/ebtables.h>

#include "common/util.h"

// A copy of an extension's data, with the size checked.
union info {
    struct xt_udp udp;
    struct xt_tcp tcp;
    struct xt_multiport_v1 multiport;
    struct xt_iprange_mtinfo iprange;
    struct xt_state_info state;
    struct xt_conntrack_mtinfo1 conntrack1;
    struct xt_conntrack_mtinfo2 conntrack; // revision 3 begins in the same way
    struct xt_addrtype_info_v1 addrtype;
    struct xt_pkttype_info pkttype;
    struct xt_hashlimit_mtinfo1 hashlimit1;
    struct xt_hashlimit_mtinfo2 hashlimit2;
    struct xt_hashlimit_mtinfo3 hashlimit3;
    struct xt_set_info_match_v3 set3;
    struct xt_set_info_match_v4 set4;
    struct xt_ct_target_info ct;
    struct ebt_ip_info ip;
    struct ebt_ip6_info ip6;
    struct ebt_mark_t_info mark;
    struct ebt_nat_info nat;
    struct ebt_redirect_info redirect;
};

struct xt_reading {
    struct ruleset *rules;
    struct rule_draft *draft;
    const struct extension *extension;
    union info info;
};

// An extension whose data decides what it means.
struct decoder {
    const char *name;
    uint8_t first_revision, last_revision;
    size_t size;
    void (*add)(struct xt_reading *reading);
};

// Extensions that mean the same whatever their data.
struct kind {
    const char *names; // each between spaces
    enum step_kind step;
    uint8_t assigns;
    const char *what;
};

static const char depends_on_tos[] = "depends on each packet's TOS";

static void add_ports(struct rule_draft *draft, size_t at, const uint16_t ports[2], bool invert)
{
    uint16_t low = htons(ports[0]), high = htons(ports[1]);

    draft_range(draft, FIELD(transport) + at, sizeof(low), &low, &high, invert);
}

static void add_udp(struct xt_reading *reading)
{
    const struct xt_udp *info = &reading->info.udp;

    add_ports(reading->draft, 0, info->spts, info->invflags & XT_UDP_INV_SRCPT);
    add_ports(reading->draft, 2, info->dpts, info->invflags & XT_UDP_INV_DSTPT);
}

static void add_tcp(struct xt_reading *reading)
{
    const struct xt_tcp *info = &reading->info.tcp;

    add_ports(reading->draft, 0, info->spts, info->invflags & XT_TCP_INV_SRCPT);
    add_ports(reading->draft, 2, info->dpts, info->invflags & XT_TCP_INV_DSTPT);
    if (info->flg_mask)
        draft_equal(reading->draft, FIELD(transport) + TCP_FLAGS_AT, 1, &info->flg_cmp,
                    &info->flg_mask, info->invflags & XT_TCP_INV_FLAGS);
    if (info->option)
        draft_note(reading->draft, STEP_VARYING, "depends on each packet's TCP options");
}

static void add_multiport(struct xt_reading *reading)
{
    const struct xt_multiport_v1 *info = &reading->info.multiport;
    struct set *set = ruleset_allocate(reading->rules, sizeof(*set));

    if (!set)
        return;
    *set = (struct set){.parts = {2, 2}, .part_count = 2, .key_size = 4};
    for (unsigned i = 0; i < info->count && i < XT_MULTI_PORTS; i++) {
        uint16_t first = info->ports[i];

        if (info->pflags[i] && i + 1 < XT_MULTI_PORTS)
            i++;
        for (unsigned side = XT_MULTIPORT_SOURCE; side <= XT_MULTIPORT_DESTINATION; side++) {
            uint16_t low[2] = {0, 0}, high[2] = {UINT16_MAX, UINT16_MAX};

            low[side] = htons(first);
            high[side] = htons(info->ports[i]);
            if (info->flags == side || info->flags == XT_MULTIPORT_EITHER)
                ruleset_add_element(reading->rules, set, low, high);
        }
    }
    draft_add(reading->draft, (struct step){STEP_LOAD, 4, .from = FIELD(transport)});
    draft_add(reading->draft, (struct step){STEP_LOOKUP, 4, .invert = info->invert, .set = set});
}

static void add_iprange(struct xt_reading *reading)
{
    const struct xt_iprange_mtinfo *info = &reading->info.iprange;
    bool ipv4 = reading->extension->family == NFPROTO_IPV4;
    size_t size = ipv4 ? 4 : 16, source = FIELD(network) + (ipv4 ? 12 : 8);

    if (!ipv4 && reading->extension->family != NFPROTO_IPV6) {
        draft_note(reading->draft, STEP_STEADY, NULL);
        return;
    }
    if (info->flags & IPRANGE_SRC)
        draft_range(reading->draft, source, size, &info->src_min, &info->src_max,
                    info->flags & IPRANGE_SRC_INV);
    if (info->flags & IPRANGE_DST)
        draft_range(reading->draft, source + size, size, &info->dst_min, &info->dst_max,
                    info->flags & IPRANGE_DST_INV);
}

static void add_state(struct xt_reading *reading)
{
    draft_equal(reading->draft, FIELD(state), 4, &(uint32_t){0}, &reading->info.state.statemask,
                true);
}

static void add_conntrack(struct xt_reading *reading)
{
    const struct xt_conntrack_mtinfo2 *info = &reading->info.conntrack;
    uint32_t states =
        reading->extension->revision == 1 ? reading->info.conntrack1.state_mask : info->state_mask;

    if (info->match_flags & XT_CONNTRACK_STATE)
        draft_equal(reading->draft, FIELD(xt_state), 4, &(uint32_t){0}, &states,
                    !(info->invert_flags & XT_CONNTRACK_STATE));
    if (info->match_flags & XT_CONNTRACK_EXPIRES)
        draft_note(reading->draft, STEP_VARYING, "depends on when the last packet passed");
    else if (info->match_flags & ~(XT_CONNTRACK_STATE | XT_CONNTRACK_STATE_ALIAS))
        draft_note(reading->draft, STEP_STEADY, NULL);
}

static void add_address_type(struct rule_draft *draft, uint16_t types, bool invert)
{
    if (types & ~(XT_ADDRTYPE_BROADCAST | XT_ADDRTYPE_MULTICAST))
        draft_note(draft, STEP_STEADY, NULL);
    else if (types && !invert)
        draft_note(draft, STEP_NEVER, NULL);
}

static void add_addrtype(struct xt_reading *reading)
{
    const struct xt_addrtype_info_v1 *info = &reading->info.addrtype;

    add_address_type(reading->draft, info->source, info->flags & XT_ADDRTYPE_INVERT_SOURCE);
    add_address_type(reading->draft, info->dest, info->flags & XT_ADDRTYPE_INVERT_DEST);
}

static void add_pkttype(struct xt_reading *reading)
{
    const struct xt_pkttype_info *info = &reading->info.pkttype;

    if (reading->extension->family == NFPROTO_BRIDGE) // its match of that name has other data
        draft_note(reading->draft, STEP_STEADY, NULL);
    else
        draft_equal(reading->draft, FIELD(packet_type), 1, &(uint8_t){info->pkttype}, NULL,
                    info->invert);
}

static void add_set(struct xt_reading *reading)
{
    const union info *info = &reading->info;
    uint32_t revision = reading->extension->revision;
    bool compares = (revision == 3 && (info->set3.packets.op || info->set3.bytes.op)) ||
                    (revision == 4 && (info->set4.packets.op || info->set4.bytes.op));

    draft_note(reading->draft, compares ? STEP_VARYING : STEP_STEADY,
               "depends on a set's counters");
}

// --hashlimit-above passes all but a few.
static void add_hashlimit(struct xt_reading *reading)
{
    uint32_t revision = reading->extension->revision;
    uint32_t mode = revision == 1   ? reading->info.hashlimit1.cfg.mode
                    : revision == 2 ? reading->info.hashlimit2.cfg.mode
                                    : reading->info.hashlimit3.cfg.mode;

    draft_note(reading->draft, mode & XT_HASHLIMIT_INVERT ? STEP_VARYING : STEP_LIMIT,
               "has a rate limit");
}

static void add_tos(struct xt_reading *reading)
{
    draft_depends(reading->draft, FIELD(tos), depends_on_tos);
}

static void add_hops(struct xt_reading *reading)
{
    draft_depends(reading->draft, FIELD(hops), "depends on each packet's hop limit");
}

static void add_nothing(struct xt_reading *reading)
{
}

// ebtables' "ip" and "ip6" have the same flags.
static void add_bridged(struct rule_draft *draft, uint8_t tests, uint8_t inverted, uint8_t protocol,
                        const uint16_t source[2], const uint16_t destination[2])
{
    if (tests & EBT_IP_PROTO)
        draft_equal(draft, FIELD(protocol), 1, &protocol, NULL, inverted & EBT_IP_PROTO);
    if (tests & EBT_IP_SPORT)
        add_ports(draft, 0, source, inverted & EBT_IP_SPORT);
    if (tests & EBT_IP_DPORT)
        add_ports(draft, 2, destination, inverted & EBT_IP_DPORT);
    if (tests & EBT_IP_TOS)
        draft_depends(draft, FIELD(tos), depends_on_tos);
}

static void add_bridged_ip(struct xt_reading *reading)
{
    const struct ebt_ip_info *info = &reading->info.ip;

    if (info->bitmask & EBT_IP_SOURCE)
        draft_equal(reading->draft, FIELD(network) + 12, 4, &info->saddr, &info->smsk,
                    info->invflags & EBT_IP_SOURCE);
    if (info->bitmask & EBT_IP_DEST)
        draft_equal(reading->draft, FIELD(network) + 16, 4, &info->daddr, &info->dmsk,
                    info->invflags & EBT_IP_DEST);
    add_bridged(reading->draft, info->bitmask, info->invflags, info->protocol, info->sport,
                info->dport);
}

static void add_bridged_ip6(struct xt_reading *reading)
{
    const struct ebt_ip6_info *info = &reading->info.ip6;

    if (info->bitmask & EBT_IP6_SOURCE)
        draft_equal(reading->draft, FIELD(network) + 8, 16, &info->saddr, &info->smsk,
                    info->invflags & EBT_IP6_SOURCE);
    if (info->bitmask & EBT_IP6_DEST)
        draft_equal(reading->draft, FIELD(network) + 24, 16, &info->daddr, &info->dmsk,
                    info->invflags & EBT_IP6_DEST);
    add_bridged(reading->draft, info->bitmask, info->invflags, info->protocol, info->sport,
                info->dport);
}

static void add_ct(struct xt_reading *reading)
{
    const struct xt_ct_target_info *info = &reading->info.ct;

    draft_add(
        reading->draft,
        (struct step){STEP_ASSIGN, .assigns = info->flags || info->zone ? ASSIGNS_TRACKING : 0});
}

static void add_reject(struct xt_reading *reading)
{
    draft_verdict(reading->draft, VERDICT_DROP, NULL);
}

void xt_add_bridge_verdict(struct rule_draft *draft, int verdict)
{
    if (verdict == EBT_ACCEPT)
        draft_verdict(draft, VERDICT_ACCEPT, NULL);
    else if (verdict == EBT_DROP)
        draft_verdict(draft, VERDICT_DROP, NULL);
    else if (verdict == EBT_RETURN)
        draft_verdict(draft, VERDICT_RETURN, NULL);
    else if (verdict != EBT_CONTINUE)
        draft_note(draft, STEP_OPAQUE, not_understood);
}

static void add_bridge_target(struct xt_reading *reading)
{
    const char *name = reading->extension->name;
    int verdict = strcmp(name, "mark") == 0       ? reading->info.mark.target
                  : strcmp(name, "redirect") == 0 ? reading->info.redirect.target
                                                  : reading->info.nat.target;

    draft_note(reading->draft, STEP_ASSIGN, NULL);
    xt_add_bridge_verdict(reading->draft, verdict | ~EBT_VERDICT_BITS);
}

static const struct decoder match_decoders[] = {
    {"udp", 0, 0, sizeof(struct xt_udp), add_udp},
    {"tcp", 0, 0, sizeof(struct xt_tcp), add_tcp},
    {"multiport", 1, 1, sizeof(struct xt_multiport_v1), add_multiport},
    {"iprange", 1, 1, sizeof(struct xt_iprange_mtinfo), add_iprange},
    {"state", 0, 0, sizeof(struct xt_state_info), add_state},
    {"conntrack", 1, 1, sizeof(struct xt_conntrack_mtinfo1), add_conntrack},
    {"conntrack", 2, 3, sizeof(struct xt_conntrack_mtinfo2), add_conntrack},
    {"addrtype", 1, 1, sizeof(struct xt_addrtype_info_v1), add_addrtype},
    {"pkttype", 0, 0, sizeof(struct xt_pkttype_info), add_pkttype},
    {"set", 0, 2, 0, add_set},
    {"set", 3, 3, sizeof(struct xt_set_info_match_v3), add_set},
    {"set", 4, 4, sizeof(struct xt_set_info_match_v4), add_set},
    {"hashlimit", 1, 1, sizeof(struct xt_hashlimit_mtinfo1), add_hashlimit},
    {"hashlimit", 2, 2, sizeof(struct xt_hashlimit_mtinfo2), add_hashlimit},
    {"hashlimit", 3, 3, sizeof(struct xt_hashlimit_mtinfo3), add_hashlimit},
    {"dscp", 0, UINT8_MAX, 0, add_tos},
    {"tos", 0, UINT8_MAX, 0, add_tos},
    {"ecn", 0, UINT8_MAX, 0, add_tos},
    {"ttl", 0, UINT8_MAX, 0, add_hops},
    {"hl", 0, UINT8_MAX, 0, add_hops},
    {"comment", 0, UINT8_MAX, 0, add_nothing},
    {"ip", 0, 0, sizeof(struct ebt_ip_info), add_bridged_ip},
    {"ip6", 0, 0, sizeof(struct ebt_ip6_info), add_bridged_ip6},
    {NULL},
};

static const struct kind match_kinds[] = {
    {" ah dst frag hbh rt srh ", STEP_NEVER}, // they need an extension header
    {" 802_3 addrtype among cgroup cluster connlabel connmark devgroup eui64 helper ipv6header ipvs"
     " mac mark mark_m owner physdev pkttype policy realm rpfilter socket stp time vlan ",
     STEP_STEADY},
    {" limit ", STEP_LIMIT, 0, "has a rate limit"},
    {" quota ", STEP_VARYING, 0, "has a quota"},
    {" connbytes ", STEP_VARYING, 0, "depends on how much the connection has carried"},
    {" connlimit ", STEP_VARYING, 0, "limits connections"},
    {" recent ", STEP_VARYING, 0, "uses a list of recent packets"},
    {" statistic ", STEP_VARYING, 0, "picks some packets by chance or in turn"},
    {" length ", STEP_VARYING, 0, "depends on each packet's length"},
    {" bpf string u32 ", STEP_VARYING, 0, "depends on each packet's contents"},
    {" nfacct ", STEP_OPAQUE, 0, "has a named counter"},
    {NULL, STEP_VARYING},
};

static const struct decoder target_decoders[] = {
    {"CT", 0, 2, offsetof(struct xt_ct_target_info, ct_events), add_ct},
    {"REJECT", 0, UINT8_MAX, 0, add_reject},
    {"mark", 0, 0, sizeof(struct ebt_mark_t_info), add_bridge_target},
    {"dnat", 0, 0, sizeof(struct ebt_nat_info), add_bridge_target},
    {"snat", 0, 0, sizeof(struct ebt_nat_info), add_bridge_target},
    {"redirect", 0, 0, sizeof(struct ebt_redirect_info), add_bridge_target},
    {NULL},
};

static const struct kind target_kinds[] = {
    {" AUDIT LOG NFLOG log nflog ", STEP_LOG},
    {" CHECKSUM CLASSIFY CONNSECMARK SECMARK ", STEP_ASSIGN},
    {" HL TTL ", STEP_ASSIGN, ASSIGNS_HOPS},
    {" CONNMARK HMARK MARK ", STEP_ASSIGN, ASSIGNS_MARK},
    {" DSCP TOS ", STEP_ASSIGN, ASSIGNS_TOS},
    {" NOTRACK ", STEP_ASSIGN, ASSIGNS_TRACKING},
    {" SET ", STEP_EFFECT, 0, "updates a set"},
    {" TEE ", STEP_EFFECT, 0, "copies packets"},
    {" TRACE ", STEP_EFFECT, 0, "traces packets"},
    {" NFQUEUE ", STEP_OPAQUE, 0, "queues packets to a program"},
    {" TPROXY ", STEP_OPAQUE, 0, "hands packets to a proxy"},
    {NULL, STEP_OPAQUE},
};

static bool is_listed(const char *names, const char *name)
{
    for (const char *at = names; *name && (at = strstr(at + 1, name));)
        if (at[-1] == ' ' && at[strlen(name)] == ' ')
            return true;
    return false;
}

static void add(struct xt_reading *reading, const struct decoder *decoder, const struct kind *kind)
{
    const struct extension *extension = reading->extension;
    const char *what;

    for (; decoder->name; decoder++) {
        if (strcmp(decoder->name, extension->name) == 0 && extension->size >= decoder->size &&
            extension->revision >= decoder->first_revision &&
            extension->revision <= decoder->last_revision) {
            if (decoder->size)
                memcpy(&reading->info, extension->data, decoder->size);
            decoder->add(reading);
            return;
        }
    }
    while (kind->names && !is_listed(kind->names, extension->name))
        kind++;
    what = kind->names ? kind->what
                       : ruleset_print(reading->rules, "uses \"%.30s\", which is not understood",
                                       extension->name);
    draft_add(reading->draft, (struct step){kind->step, .assigns = kind->assigns, .what = what});
}

void xt_add_match(struct ruleset *rules, struct rule_draft *draft, const struct extension *match)
{
    add(&(struct xt_reading){rules, draft, match}, match_decoders, match_kinds);
}

void xt_add_target(struct ruleset *rules, struct rule_draft *draft, const struct extension *target)
{
    add(&(struct xt_reading){rules, draft, target}, target_decoders, target_kinds);
}
