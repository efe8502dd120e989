// Turns the expressions of an nftables rule into steps.
#include <string.h>

#include "common/util.h"
#include "supervisor/inspect/rules/nft_reader.h"
#include "supervisor/inspect/rules/xt.h"

#define TCP_OPTION_MSS 2

struct nft_translation {
    struct nft_reader *reader;
    const struct nft_name *scope;
    struct rule_draft *draft;
    const struct nftnl_expr *expression;
};

static const char by_chance[] = "picks some packets by chance or in turn";
static const char by_length[] = "depends on each packet's length";
static const char by_contents[] = "depends on each packet's contents";
static const char by_options[] = "depends on each packet's TCP options";

static bool has(const struct nft_translation *t, uint16_t attribute)
{
    return nftnl_expr_is_set(t->expression, attribute);
}

static uint32_t number(const struct nft_translation *t, uint16_t attribute)
{
    return nftnl_expr_get_u32(t->expression, attribute);
}

// This and the next give what draft_add() refuses for a value that is out of range.
static uint8_t size_at(const struct nft_translation *t, uint16_t attribute)
{
    return number(t, attribute) <= REGISTER_BYTES ? number(t, attribute) : UINT8_MAX;
}

static uint16_t register_at(const struct nft_translation *t, uint16_t attribute)
{
    uint32_t name = number(t, attribute);

    if (name >= NFT_REG_1 && name <= NFT_REG_4)
        return (name - NFT_REG_1) * NFT_REG_SIZE;
    if (name >= NFT_REG32_00 && name <= NFT_REG32_15)
        return (name - NFT_REG32_00) * NFT_REG32_SIZE;
    return UINT16_MAX;
}

static uint8_t copy_operand(const struct nft_translation *t, uint16_t attribute, uint8_t *to)
{
    uint32_t size = 0;
    const void *data = nftnl_expr_get(t->expression, attribute, &size);

    if (!data || size > OPERAND_BYTES)
        return UINT8_MAX;
    memcpy(to, data, size);
    return size;
}

static void load(const struct nft_translation *t, uint16_t destination, size_t field, uint8_t size,
                 const char *what)
{
    draft_add(t->draft, (struct step){STEP_LOAD, size, .from = field,
                                      .to = register_at(t, destination), .what = what});
}

// Such a load ends the rule if the packet has no such thing: a socket, say, or a route.
static void load_steady(const struct nft_translation *t, uint16_t destination, uint8_t size)
{
    draft_note(t->draft, STEP_STEADY, NULL);
    load(t, destination, FIELD(steady), size, NULL);
}

static void assign(const struct nft_translation *t, uint16_t source, uint8_t size, uint8_t assigns)
{
    draft_add(t->draft,
              (struct step){STEP_ASSIGN, size, .assigns = assigns, .from = register_at(t, source)});
}

static void derive(const struct nft_translation *t, uint16_t source, uint8_t source_size,
                   uint16_t destination, uint8_t size)
{
    draft_add(t->draft,
              (struct step){STEP_DERIVE, size, source_size, .from = register_at(t, source),
                            .to = register_at(t, destination)});
}

static void add_payload(const struct nft_translation *t)
{
    static const struct {
        size_t field, size;
    } headers[] = {
        [NFT_PAYLOAD_LL_HEADER] = {FIELD(link), FIELD(network) - FIELD(link)},
        [NFT_PAYLOAD_NETWORK_HEADER] = {FIELD(network), FIELD(transport) - FIELD(network)},
        [NFT_PAYLOAD_TRANSPORT_HEADER] = {FIELD(transport), FIELD(in_index) - FIELD(transport)},
    };
    uint32_t base = number(t, NFTNL_EXPR_PAYLOAD_BASE);
    size_t offset = number(t, NFTNL_EXPR_PAYLOAD_OFFSET);
    uint8_t size = size_at(t, NFTNL_EXPR_PAYLOAD_LEN);
    bool in_header = base < ARRAY_SIZE(headers) && offset + size <= headers[base].size;
    bool past_udp =
        base == NFT_PAYLOAD_TRANSPORT_HEADER && offset + size > 8 && offset != TCP_FLAGS_AT;

    if (!in_header) // a packet may be too short
        draft_note(t->draft, STEP_VARYING, by_contents);
    if (!has(t, NFTNL_EXPR_PAYLOAD_SREG))
        load(t, NFTNL_EXPR_PAYLOAD_DREG, in_header ? headers[base].field + offset : FIELD(varying),
             size,
             in_header && !past_udp ? "depends on a header field that differs between packets"
                                    : by_contents);
    else if (in_header && base == NFT_PAYLOAD_NETWORK_HEADER)
        draft_add(t->draft, (struct step){STEP_REWRITE, size, .to = offset,
                                          .from = register_at(t, NFTNL_EXPR_PAYLOAD_SREG)});
    else if (base == NFT_PAYLOAD_LL_HEADER && offset + size <= 12) // the MAC addresses
        assign(t, NFTNL_EXPR_PAYLOAD_SREG, size, 0);
    else
        draft_note(t->draft, STEP_OPAQUE, "rewrites packets");
}

struct nft_key {
    uint16_t field;
    uint8_t size; // 0 for a key that is not understood
    const char *what;
};

#define STEADY(size)        \
    {                       \
        FIELD(steady), size \
    }

static void load_key(const struct nft_translation *t, uint16_t destination,
                     const struct nft_key *keys, size_t count, uint32_t which)
{
    if (which >= count || !keys[which].size)
        draft_note(t->draft, STEP_OPAQUE, not_understood);
    else if (keys[which].field == FIELD(steady))
        load_steady(t, destination, keys[which].size);
    else
        load(t, destination, keys[which].field, keys[which].size, keys[which].what);
}

static void add_meta(const struct nft_translation *t)
{
    static const struct nft_key keys[] = {
        [NFT_META_LEN] = {FIELD(varying), 4, by_length},
        [NFT_META_PRANDOM] = {FIELD(varying), 4, by_chance},
        [NFT_META_CPU] = {FIELD(varying), 4, "depends on each packet's CPU"},
        [NFT_META_PROTOCOL] = {FIELD(ethertype), 2},
        [NFT_META_NFPROTO] = {FIELD(family), 1},
        [NFT_META_L4PROTO] = {FIELD(protocol), 1},
        [NFT_META_PKTTYPE] = {FIELD(packet_type), 1},
        [NFT_META_IIF] = {FIELD(in_index), 4},
        [NFT_META_OIF] = {FIELD(out_index), 4},
        [NFT_META_IIFNAME] = {FIELD(in_name), IFNAMSIZ},
        [NFT_META_OIFNAME] = {FIELD(out_name), IFNAMSIZ},
        [NFT_META_PRIORITY] = {FIELD(priority), 4, "depends on each packet's priority"},
        [NFT_META_MARK] = STEADY(4),
        [NFT_META_IIFTYPE] = STEADY(2),
        [NFT_META_OIFTYPE] = STEADY(2),
        [NFT_META_SKUID] = STEADY(4),
        [NFT_META_SKGID] = STEADY(4),
        [NFT_META_NFTRACE] = STEADY(1),
        [NFT_META_RTCLASSID] = STEADY(4),
        [NFT_META_SECMARK] = STEADY(4),
        [NFT_META_BRI_IIFNAME] = STEADY(IFNAMSIZ),
        [NFT_META_BRI_OIFNAME] = STEADY(IFNAMSIZ),
        [NFT_META_IIFGROUP] = STEADY(4),
        [NFT_META_OIFGROUP] = STEADY(4),
        [NFT_META_CGROUP] = STEADY(4),
        [NFT_META_SECPATH] = STEADY(1),
        [NFT_META_IIFKIND] = STEADY(IFNAMSIZ),
        [NFT_META_OIFKIND] = STEADY(IFNAMSIZ),
        [NFT_META_BRI_IIFPVID] = STEADY(2),
        [NFT_META_BRI_IIFVPROTO] = STEADY(2),
        [NFT_META_TIME_NS] = STEADY(8),
        [NFT_META_TIME_DAY] = STEADY(1),
        [NFT_META_TIME_HOUR] = STEADY(4),
        [NFT_META_SDIF] = STEADY(4),
        [NFT_META_SDIFNAME] = STEADY(IFNAMSIZ),
    };
    uint32_t key = number(t, NFTNL_EXPR_META_KEY);

    if (!has(t, NFTNL_EXPR_META_SREG))
        load_key(t, NFTNL_EXPR_META_DREG, keys, ARRAY_SIZE(keys), key);
    else if (key == NFT_META_NFTRACE)
        draft_note(t->draft, STEP_EFFECT, "traces packets");
    else if (key == NFT_META_MARK || key == NFT_META_PRIORITY || key == NFT_META_SECMARK ||
             key == NFT_META_PKTTYPE)
        assign(t, NFTNL_EXPR_META_SREG, keys[key].size, key == NFT_META_MARK ? ASSIGNS_MARK : 0);
    else
        draft_note(t->draft, STEP_OPAQUE, not_understood);
}

static void add_ct(const struct nft_translation *t)
{
    static const char carried[] = "depends on how much the connection has carried";
    static const struct nft_key keys[] = {
        [NFT_CT_STATE] = {FIELD(state), 4},
        [NFT_CT_L3PROTOCOL] = {FIELD(family), 1},
        [NFT_CT_PROTOCOL] = {FIELD(protocol), 1},
        [NFT_CT_EXPIRATION] = {FIELD(varying), 4, "depends on when the last packet passed"},
        [NFT_CT_PKTS] = {FIELD(varying), 8, carried},
        [NFT_CT_BYTES] = {FIELD(varying), 8, carried},
        [NFT_CT_AVGPKT] = {FIELD(varying), 8, carried},
        [NFT_CT_DIRECTION] = STEADY(1),
        [NFT_CT_STATUS] = STEADY(4),
        [NFT_CT_MARK] = STEADY(4),
        [NFT_CT_SECMARK] = STEADY(4),
        [NFT_CT_HELPER] = STEADY(16),
        [NFT_CT_SRC] = STEADY(16),
        [NFT_CT_DST] = STEADY(16),
        [NFT_CT_PROTO_SRC] = STEADY(2),
        [NFT_CT_PROTO_DST] = STEADY(2),
        [NFT_CT_LABELS] = STEADY(16),
        [NFT_CT_ZONE] = STEADY(2),
        [NFT_CT_EVENTMASK] = STEADY(4),
        [NFT_CT_SRC_IP] = STEADY(4),
        [NFT_CT_DST_IP] = STEADY(4),
        [NFT_CT_SRC_IP6] = STEADY(16),
        [NFT_CT_DST_IP6] = STEADY(16),
        [NFT_CT_ID] = STEADY(4),
    };
    uint32_t key = number(t, NFTNL_EXPR_CT_KEY);

    if (has(t, NFTNL_EXPR_CT_SREG) && key < ARRAY_SIZE(keys)) {
        assign(t, NFTNL_EXPR_CT_SREG, keys[key].size, key == NFT_CT_ZONE ? ASSIGNS_TRACKING : 0);
        return;
    }
    if (key == NFT_CT_L3PROTOCOL ||
        key == NFT_CT_PROTOCOL) // they end the rule for a packet that has no connection
        draft_note(t->draft, STEP_STEADY, NULL);
    load_key(t, NFTNL_EXPR_CT_DREG, keys, ARRAY_SIZE(keys), key);
}

static void add_cmp(const struct nft_translation *t)
{
    uint32_t op = number(t, NFTNL_EXPR_CMP_OP);
    struct step step = {op <= NFT_CMP_GTE ? STEP_RANGE : STEP_OPAQUE,
                        .invert = op == NFT_CMP_NEQ || op == NFT_CMP_LT || op == NFT_CMP_GT,
                        .from = register_at(t, NFTNL_EXPR_CMP_SREG), .what = not_understood};

    step.size = copy_operand(t, NFTNL_EXPR_CMP_DATA, step.a);
    memcpy(step.b, step.a, sizeof(step.b));
    if (op == NFT_CMP_LTE || op == NFT_CMP_GT)
        memset(step.a, 0, sizeof(step.a));
    else if (op == NFT_CMP_GTE || op == NFT_CMP_LT)
        memset(step.b, 0xff, sizeof(step.b));
    draft_add(t->draft, step);
}

static void add_range(const struct nft_translation *t)
{
    struct step step = {STEP_RANGE, .invert = number(t, NFTNL_EXPR_RANGE_OP) == NFT_RANGE_NEQ,
                        .from = register_at(t, NFTNL_EXPR_RANGE_SREG)};

    step.size = copy_operand(t, NFTNL_EXPR_RANGE_FROM_DATA, step.a);
    copy_operand(t, NFTNL_EXPR_RANGE_TO_DATA, step.b);
    draft_add(t->draft, step);
}

static void add_bitwise(const struct nft_translation *t)
{
    uint32_t op = number(t, NFTNL_EXPR_BITWISE_OP);
    struct step step = {STEP_MASK, size_at(t, NFTNL_EXPR_BITWISE_LEN),
                        .from = register_at(t, NFTNL_EXPR_BITWISE_SREG),
                        .to = register_at(t, NFTNL_EXPR_BITWISE_DREG)};

    if (op == NFT_BITWISE_LSHIFT || op == NFT_BITWISE_RSHIFT)
        derive(t, NFTNL_EXPR_BITWISE_SREG, step.size, NFTNL_EXPR_BITWISE_DREG, step.size);
    else if (op == NFT_BITWISE_BOOL &&
             copy_operand(t, NFTNL_EXPR_BITWISE_MASK, step.a) == step.size &&
             copy_operand(t, NFTNL_EXPR_BITWISE_XOR, step.b) == step.size)
        draft_add(t->draft, step);
    else
        draft_note(t->draft, STEP_OPAQUE, not_understood);
}

static void add_byteorder(const struct nft_translation *t)
{
    uint8_t size = size_at(t, NFTNL_EXPR_BYTEORDER_LEN);

    derive(t, NFTNL_EXPR_BYTEORDER_SREG, size, NFTNL_EXPR_BYTEORDER_DREG, size);
}

static void add_hash(const struct nft_translation *t)
{
    if (number(t, NFTNL_EXPR_HASH_TYPE) == NFT_HASH_SYM)
        load(t, NFTNL_EXPR_HASH_DREG, FIELD(steady), 4, NULL);
    else
        derive(t, NFTNL_EXPR_HASH_SREG, size_at(t, NFTNL_EXPR_HASH_LEN), NFTNL_EXPR_HASH_DREG, 4);
}

static void add_numgen(const struct nft_translation *t)
{
    load(t, NFTNL_EXPR_NG_DREG, FIELD(varying), 4, by_chance);
}

static void add_immediate(const struct nft_translation *t)
{
    struct step step = {STEP_CONSTANT, .to = register_at(t, NFTNL_EXPR_IMM_DREG)};

    if (!has(t, NFTNL_EXPR_IMM_VERDICT))
        step.size = copy_operand(t, NFTNL_EXPR_IMM_DATA, step.a);
    else if (nft_verdict(t->reader, t->scope, (int)number(t, NFTNL_EXPR_IMM_VERDICT),
                         nftnl_expr_get_str(t->expression, NFTNL_EXPR_IMM_CHAIN), &step.verdict))
        step.kind = STEP_VERDICT;
    else
        step = (struct step){STEP_OPAQUE, .what = not_understood};
    draft_add(t->draft, step);
}

static const struct nft_set *look_up(const struct nft_translation *t, uint16_t name,
                                     uint16_t source, bool may_decide, bool invert)
{
    const struct nft_set *set =
        nft_read_set(t->reader, t->scope, nftnl_expr_get_str(t->expression, name));

    if (set)
        draft_add(t->draft,
                  (struct step){may_decide && set->has_verdicts ? STEP_VERDICT_MAP : STEP_LOOKUP,
                                set->set.key_size, .invert = invert, .from = register_at(t, source),
                                .set = &set->set});
    else
        draft_note(t->draft, STEP_OPAQUE, "uses a set that is not understood");
    return set;
}

static void add_lookup(const struct nft_translation *t)
{
    bool maps = has(t, NFTNL_EXPR_LOOKUP_DREG);
    const struct nft_set *set = look_up(t, NFTNL_EXPR_LOOKUP_SET, NFTNL_EXPR_LOOKUP_SREG, maps,
                                        number(t, NFTNL_EXPR_LOOKUP_FLAGS) & NFT_LOOKUP_F_INV);

    if (set && maps && !set->has_verdicts)
        derive(t, NFTNL_EXPR_LOOKUP_SREG, set->set.key_size, NFTNL_EXPR_LOOKUP_DREG,
               set->data_size);
}

static void add_dynset(const struct nft_translation *t)
{
    draft_note(t->draft, STEP_EFFECT, "updates a set or meter");
    if (has(t, NFTNL_EXPR_DYNSET_EXPR) || has(t, NFTNL_EXPR_DYNSET_EXPRESSIONS) ||
        number(t, NFTNL_EXPR_DYNSET_FLAGS))
        draft_note(t->draft, STEP_STEADY, NULL);
}

static void add_quota(const struct nft_translation *t)
{
    draft_note(t->draft, STEP_EFFECT, "has a quota");
    draft_note(t->draft, STEP_STEADY, NULL);
}

static void add_limit(const struct nft_translation *t)
{
    // "limit rate over" passes all but a few.
    draft_note(t->draft,
               number(t, NFTNL_EXPR_LIMIT_FLAGS) & NFT_LIMIT_F_INV ? STEP_VARYING : STEP_LIMIT,
               "has a rate limit");
}

static void add_objref(const struct nft_translation *t)
{
    uint32_t type = number(t, NFTNL_EXPR_OBJREF_IMM_TYPE);

    if (has(t, NFTNL_EXPR_OBJREF_SET_NAME)) {
        const struct nft_set *set =
            look_up(t, NFTNL_EXPR_OBJREF_SET_NAME, NFTNL_EXPR_OBJREF_SET_SREG, false, false);

        type = set ? set->object_type : NFT_OBJECT_UNSPEC;
    }
    if (type == NFT_OBJECT_COUNTER)
        draft_note(t->draft, STEP_EFFECT, "has a named counter");
    else if (type == NFT_OBJECT_QUOTA)
        add_quota(t);
    else if (type == NFT_OBJECT_LIMIT)
        draft_note(t->draft, STEP_LIMIT, "has a rate limit");
    else if (type == NFT_OBJECT_CT_HELPER || type == NFT_OBJECT_CT_TIMEOUT ||
             type == NFT_OBJECT_CT_EXPECT || type == NFT_OBJECT_SECMARK)
        draft_note(t->draft, STEP_ASSIGN, NULL);
    else
        draft_note(t->draft, type == NFT_OBJECT_SYNPROXY ? STEP_NEVER : STEP_OPAQUE,
                   not_understood);
}

// The packets have no extension headers and no IP options. Only a SYN has a maximum segment size.
static void add_exthdr(const struct nft_translation *t)
{
    uint8_t type = nftnl_expr_get_u8(t->expression, NFTNL_EXPR_EXTHDR_TYPE);
    bool of_tcp = number(t, NFTNL_EXPR_EXTHDR_OP) == NFT_EXTHDR_OP_TCPOPT && type != TCP_OPTION_MSS;
    bool presence = number(t, NFTNL_EXPR_EXTHDR_FLAGS) & NFT_EXTHDR_F_PRESENT;

    if (of_tcp && presence) {
        draft_note(t->draft, STEP_STEADY, NULL);
        load(t, NFTNL_EXPR_EXTHDR_DREG, FIELD(tcp_option), 1, by_options);
    } else if (of_tcp) {
        draft_equal(t->draft, FIELD(protocol), 1, &(uint8_t){IPPROTO_TCP}, NULL, false);
        draft_note(t->draft, STEP_OPAQUE, by_options);
    } else if (!presence) {
        draft_note(t->draft, STEP_NEVER, NULL);
    } else if (type == IPPROTO_UDP) {
        load_steady(t, NFTNL_EXPR_EXTHDR_DREG, 1);
    } else {
        draft_note(t->draft, STEP_STEADY, NULL);
        load(t, NFTNL_EXPR_EXTHDR_DREG, FIELD(zero), 1, NULL);
    }
}

static void add_fib(const struct nft_translation *t)
{
    load_steady(t, NFTNL_EXPR_FIB_DREG,
                number(t, NFTNL_EXPR_FIB_RESULT) == NFT_FIB_RESULT_OIFNAME ? IFNAMSIZ : 4);
}

static void add_rt(const struct nft_translation *t)
{
    load_steady(t, NFTNL_EXPR_RT_DREG, number(t, NFTNL_EXPR_RT_KEY) == NFT_RT_NEXTHOP6 ? 16 : 4);
}

static void add_socket(const struct nft_translation *t)
{
    load_steady(t, NFTNL_EXPR_SOCKET_DREG,
                number(t, NFTNL_EXPR_SOCKET_KEY) == NFT_SOCKET_CGROUPV2 ? 8 : 4);
}

static void add_xfrm(const struct nft_translation *t)
{
    uint32_t key = number(t, NFTNL_EXPR_XFRM_KEY);

    load_steady(t, NFTNL_EXPR_XFRM_DREG,
                key == NFT_XFRM_KEY_DADDR_IP6 || key == NFT_XFRM_KEY_SADDR_IP6 ? 16 : 4);
}

static void add_reject(const struct nft_translation *t)
{
    draft_verdict(t->draft, VERDICT_DROP, NULL);
}

static void add_notrack(const struct nft_translation *t)
{
    draft_add(t->draft, (struct step){STEP_ASSIGN, .assigns = ASSIGNS_TRACKING});
}

static struct extension extension_at(const struct nft_translation *t, uint16_t name,
                                     uint16_t revision, uint16_t info)
{
    const char *text = nftnl_expr_get_str(t->expression, name);
    uint32_t size = 0;
    const void *data = nftnl_expr_get(t->expression, info, &size);

    return (struct extension){text ? text : "", number(t, revision), data, data ? size : 0,
                              t->scope->family};
}

static void add_match(const struct nft_translation *t)
{
    struct extension match =
        extension_at(t, NFTNL_EXPR_MT_NAME, NFTNL_EXPR_MT_REV, NFTNL_EXPR_MT_INFO);

    xt_add_match(t->reader->rules, t->draft, &match);
}

static void add_target(const struct nft_translation *t)
{
    struct extension target =
        extension_at(t, NFTNL_EXPR_TG_NAME, NFTNL_EXPR_TG_REV, NFTNL_EXPR_TG_INFO);

    xt_add_target(t->reader->rules, t->draft, &target);
}

static int add_expression(struct nftnl_expr *expression, void *context)
{
    static const struct {
        const char *name;
        void (*add)(const struct nft_translation *t);
        enum step_kind kind; // without `add`
        const char *what;
    } known[] = {
        {"payload", add_payload},
        {"cmp", add_cmp},
        {"meta", add_meta},
        {"immediate", add_immediate},
        {"counter", NULL, STEP_COUNT},
        {"match", add_match},
        {"target", add_target},
        {"bitwise", add_bitwise},
        {"byteorder", add_byteorder},
        {"ct", add_ct},
        {"dynset", add_dynset},
        {"exthdr", add_exthdr},
        {"fib", add_fib},
        {"hash", add_hash},
        {"limit", add_limit},
        {"lookup", add_lookup},
        {"notrack", add_notrack},
        {"numgen", add_numgen},
        {"objref", add_objref},
        {"quota", add_quota},
        {"range", add_range},
        {"reject", add_reject},
        {"rt", add_rt},
        {"socket", add_socket},
        {"xfrm", add_xfrm},
        {"log", NULL, STEP_LOG},
        {"last", NULL, STEP_ASSIGN},
        {"osf", NULL, STEP_NEVER}, // this and the next are for TCP
        {"synproxy", NULL, STEP_NEVER},
        {"connlimit", NULL, STEP_VARYING, "limits connections"},
        {"dup", NULL, STEP_EFFECT, "copies packets"},
        {"fwd", NULL, STEP_OPAQUE, "forwards packets to another device"},
        {"queue", NULL, STEP_OPAQUE, "queues packets to a program"},
        {"tproxy", NULL, STEP_OPAQUE, "hands packets to a proxy"},
    };
    const char *name = nftnl_expr_get_str(expression, NFTNL_EXPR_NAME);
    struct nft_translation *t = context;

    t->expression = expression;
    for (size_t i = 0; i < ARRAY_SIZE(known); i++) {
        if (strcmp(known[i].name, name) != 0)
            continue;
        if (known[i].add)
            known[i].add(t);
        else
            draft_note(t->draft, known[i].kind, known[i].what);
        return 0;
    }
    draft_note(t->draft, STEP_OPAQUE,
               ruleset_print(t->reader->rules, "uses \"%.30s\", which is not understood", name));
    return 0;
}

void nft_translate(struct nft_reader *reader, const struct nft_name *scope, struct nftnl_rule *rule,
                   struct rule_draft *draft)
{
    nftnl_expr_foreach(rule, add_expression, &(struct nft_translation){reader, scope, draft});
}
