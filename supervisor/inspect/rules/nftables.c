#include "supervisor/inspect/rules/nftables.h"

#include <errno.h>
#include <search.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "supervisor/inspect/rules/nft_reader.h"

#include <libnftnl/chain.h>
#include <libnftnl/gen.h>
#include <libnftnl/table.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4.h>

#define ATTEMPTS 4
#define LEAST_ANSWER_BYTES 256 // what a short one counts for, since asking takes time too

struct nft_chain {
    struct nft_name name;
    struct chain chain;
    struct nft_chain *next_unread;
};

struct hooked_device {
    const struct hooked_device *next;
    const char *name;
    unsigned ifindex; // of that name when the chain was read, or 0
};

struct fetched_rule {
    struct fetched_rule *next;
    struct nftnl_rule *rule;
    bool whole;
};

struct asking {
    mnl_cb_t callback;
    void *context;
    bool stopped;
};

static void hang_up(struct nft_reader *reader)
{
    netlink_close(reader->socket);
    reader->socket = NULL;
}

static int on_message(const struct nlmsghdr *message, void *context)
{
    struct asking *asking = context;
    int result;

    errno = EBADMSG;
    if (mnl_nlmsg_get_payload_len(message) < sizeof(struct nfgenmsg))
        return MNL_CB_ERROR;
    result = asking->callback(message, asking->context);
    asking->stopped = result == MNL_CB_STOP;
    return result;
}

void nft_ask(struct nft_reader *reader, uint16_t type, bool dump, const struct nft_name *name,
             mnl_cb_t callback, void *context)
{
    alignas(struct nlmsghdr) char buffer[32768];
    struct nlmsghdr *request =
        nftnl_nlmsg_build_hdr(buffer, type, name->family, dump ? NLM_F_DUMP : NLM_F_ACK, 0);
    struct asking asking = {callback, context};
    int result = MNL_CB_ERROR;

    if (reader->rules->error)
        return;
    // Requests for rules, sets and elements number these two attributes alike.
    if (name->table)
        mnl_attr_put_strz(request, NFTA_RULE_TABLE, name->table);
    if (name->name)
        mnl_attr_put_strz(request, NFTA_RULE_CHAIN, name->name);
    if (!reader->socket)
        reader->socket = netlink_open(NETLINK_NETFILTER);
    if (reader->socket && netlink_send(reader->socket, request) >= 0)
        result = MNL_CB_OK;
    while (result == MNL_CB_OK) {
        ssize_t size = netlink_receive(reader->socket, buffer, sizeof(buffer));

        result = size < 0 ? MNL_CB_ERROR : mnl_cb_run(buffer, size, 0, 0, on_message, &asking);
        reader->bytes += size < 0 ? 0 : MAX((size_t)size, LEAST_ANSWER_BYTES);
        if (reader->bytes > reader->max_bytes) {
            result = MNL_CB_ERROR;
            errno = EFBIG;
        }
    }
    if (result == MNL_CB_ERROR)
        reader->rules->error = errno ? -errno : -EBADMSG;
    // Nothing else ends a dump before its time.
    if (result == MNL_CB_ERROR || asking.stopped)
        hang_up(reader);
}

int nft_compare_names(const void *left, const void *right)
{
    const struct nft_name *a = left, *b = right;
    int order = a->family != b->family ? a->family - b->family : strcmp(a->table, b->table);

    return order ? order : strcmp(a->name ? a->name : "", b->name ? b->name : "");
}

void *nft_find(struct nft_reader *reader, void **tree, struct nft_name name, size_t size)
{
    struct nft_name **found, *made;

    if (!name.table)
        return NULL;
    found = tfind(&name, tree, nft_compare_names);
    if (found)
        return *found;
    made = ruleset_allocate(reader->rules, size);
    if (!made)
        return NULL;
    made->family = name.family;
    made->table = ruleset_print(reader->rules, "%s", name.table);
    made->name = name.name ? ruleset_print(reader->rules, "%s", name.name) : NULL;
    if (!reader->rules->error && !tsearch(made, tree, nft_compare_names))
        reader->rules->error = -ENOMEM;
    return reader->rules->error ? NULL : made;
}

static const char *family_name(uint8_t family)
{
    static const char *const names[NFPROTO_NUMPROTO] = {
        [NFPROTO_INET] = "inet",     [NFPROTO_IPV4] = "ip",       [NFPROTO_IPV6] = "ip6",
        [NFPROTO_NETDEV] = "netdev", [NFPROTO_BRIDGE] = "bridge",
    };

    return family < NFPROTO_NUMPROTO ? names[family] : NULL;
}

// A chain's rules are read once something leads to it.
static struct chain *want_chain(struct nft_reader *reader, struct nft_name name)
{
    struct nft_chain *chain =
        name.name ? nft_find(reader, &reader->chains, name, sizeof(*chain)) : NULL;

    if (chain && !chain->chain.label) {
        chain->chain.label = ruleset_print(reader->rules, "nftables table %s %.28s, chain %.32s",
                                           family_name(name.family), name.table, name.name);
        chain->next_unread = reader->unread;
        reader->unread = chain;
    }
    return chain ? &chain->chain : NULL;
}

bool nft_verdict(struct nft_reader *reader, const struct nft_name *scope, int code,
                 const char *chain, struct verdict *verdict)
{
    *verdict = (struct verdict){VERDICT_CONTINUE};
    if (code == NFT_JUMP || code == NFT_GOTO) {
        verdict->kind = code == NFT_JUMP ? VERDICT_JUMP : VERDICT_GOTO;
        verdict->chain = want_chain(reader, (struct nft_name){scope->family, scope->table, chain});
        return verdict->chain;
    }
    if (code == NF_ACCEPT || code == NF_DROP)
        verdict->kind = code == NF_ACCEPT ? VERDICT_ACCEPT : VERDICT_DROP;
    else if (code == NFT_RETURN)
        verdict->kind = VERDICT_RETURN;
    return verdict->kind != VERDICT_CONTINUE || code == NFT_CONTINUE;
}

static uint8_t family_of(const struct nlmsghdr *message)
{
    return ((const struct nfgenmsg *)mnl_nlmsg_get_payload(message))->nfgen_family;
}

static int on_generation(const struct nlmsghdr *message, void *context)
{
    struct nftnl_gen *generation = nftnl_gen_alloc();
    bool parsed = generation && nftnl_gen_nlmsg_parse(message, generation) == 0;

    if (parsed)
        *(uint32_t *)context = nftnl_gen_get_u32(generation, NFTNL_GEN_ID);
    nftnl_gen_free(generation);
    return parsed ? MNL_CB_OK : MNL_CB_ERROR;
}

static int on_table(const struct nlmsghdr *message, void *context)
{
    struct nft_reader *reader = context;
    struct nftnl_table *parsed = nftnl_table_alloc();
    struct nft_table *table = NULL;

    if (!parsed)
        return MNL_CB_ERROR;
    if (nftnl_table_nlmsg_parse(message, parsed) == 0) {
        struct nft_name name = {family_of(message), nftnl_table_get_str(parsed, NFTNL_TABLE_NAME)};

        table = nft_find(reader, &reader->tables, name, sizeof(*table));
    }
    if (table) {
        uint32_t flags = nftnl_table_get_u32(parsed, NFTNL_TABLE_FLAGS);

        table->dormant = flags & NFT_TABLE_F_DORMANT;
        reader->owned += (flags & NFT_TABLE_F_OWNER) != 0;
    }
    nftnl_table_free(parsed);
    return table ? MNL_CB_OK : MNL_CB_ERROR;
}

static const char **copy_devices(struct ruleset *rules, const struct nftnl_chain *parsed)
{
    const char *const only[] = {nftnl_chain_get_str(parsed, NFTNL_CHAIN_DEV), NULL};
    const char *const *names = nftnl_chain_is_set(parsed, NFTNL_CHAIN_DEVICES)
                                   ? nftnl_chain_get_array(parsed, NFTNL_CHAIN_DEVICES)
                                   : only;
    const char **copy;
    size_t count = 0;

    while (names[count])
        count++;
    copy = ruleset_allocate(rules, (count + 1) * sizeof(*copy));
    for (size_t i = 0; copy && i < count; i++)
        copy[i] = ruleset_print(rules, "%s", names[i]);
    return copy;
}

static void note_devices(struct nft_reader *reader, const char **names)
{
    for (; !reader->rules->error && *names; names++) {
        struct hooked_device *device = ruleset_allocate(reader->rules, sizeof(*device));

        if (device) {
            *device = (struct hooked_device){reader->devices, *names, if_nametoindex(*names)};
            reader->devices = device;
        }
    }
}

bool nftables_may_misname_device(const struct nftables *copy)
{
    for (const struct hooked_device *device = copy->devices; device; device = device->next)
        if (!device->ifindex || device->ifindex != if_nametoindex(device->name))
            return true;
    return false;
}

// `whole` is false if libnftnl gave up after the hook's number, as at a wildcard among the devices.
static void add_hook(struct nft_reader *reader, uint8_t family, const struct nftnl_chain *parsed,
                     bool whole)
{
    struct nft_name name = {family, nftnl_chain_get_str(parsed, NFTNL_CHAIN_TABLE)};
    const struct nft_table *table = nft_find(reader, &reader->tables, name, sizeof(*table));
    const char *type = nftnl_chain_get_str(parsed, NFTNL_CHAIN_TYPE);
    uint32_t number = nftnl_chain_get_u32(parsed, NFTNL_CHAIN_HOOKNUM);
    struct chain *chain;
    struct hook *hook;

    // A NAT chain sees only a connection's first packet.
    if (!family_name(family) || (table && table->dormant) || (type && strcmp(type, "nat") == 0) ||
        (family != NFPROTO_NETDEV && number == NF_INET_FORWARD &&
         (!reader->forwarding || family == NFPROTO_BRIDGE)))
        return;
    name.name = nftnl_chain_get_str(parsed, NFTNL_CHAIN_NAME);
    chain = want_chain(reader, name);
    hook = chain ? ruleset_add_hook(reader->rules, chain, family, number) : NULL;
    if (!hook) {
        reader->rules->error = -ENOMEM;
        return;
    }
    hook->before_conntrack = (number == NF_INET_PRE_ROUTING || number == NF_INET_LOCAL_OUT) &&
                             nftnl_chain_get_s32(parsed, NFTNL_CHAIN_PRIO) <= NF_IP_PRI_CONNTRACK;
    if (whole)
        hook->devices = copy_devices(reader->rules, parsed);
    if (hook->devices)
        note_devices(reader, hook->devices);
    if (whole && nftnl_chain_get_u32(parsed, NFTNL_CHAIN_POLICY) == NF_DROP) {
        struct rule_draft draft = {0};

        draft_verdict(&draft, VERDICT_DROP, NULL);
        hook->policy = ruleset_make_policy(reader->rules, chain, &draft);
    } else if (!whole && family == NFPROTO_NETDEV && number == NF_NETDEV_EGRESS) {
        struct rule_draft draft = {0};

        draft_note(&draft, STEP_OPAQUE, not_understood);
        hook->policy = ruleset_make_policy(reader->rules, chain, &draft);
    }
}

static int on_chain(const struct nlmsghdr *message, void *context)
{
    struct nftnl_chain *parsed = nftnl_chain_alloc();
    bool whole, hooked;

    if (!parsed)
        return MNL_CB_ERROR;
    whole = nftnl_chain_nlmsg_parse(message, parsed) == 0;
    hooked = nftnl_chain_is_set(parsed, NFTNL_CHAIN_HOOKNUM);
    if (hooked)
        add_hook(context, family_of(message), parsed, whole);
    nftnl_chain_free(parsed);
    return whole || hooked ? MNL_CB_OK : MNL_CB_ERROR;
}

static int on_rule(const struct nlmsghdr *message, void *context)
{
    struct fetched_rule ***end = context, *fetched = calloc(1, sizeof(*fetched));

    if (!fetched || !(fetched->rule = nftnl_rule_alloc())) {
        free(fetched);
        return MNL_CB_ERROR;
    }
    fetched->whole = nftnl_rule_nlmsg_parse(message, fetched->rule) == 0;
    **end = fetched;
    *end = &fetched->next;
    return MNL_CB_OK;
}

void nft_each_rule(struct nft_reader *reader, const struct nft_name *name, nft_rule_visitor *visit,
                   void *context)
{
    struct fetched_rule *first = NULL, **end = &first;

    nft_ask(reader, NFT_MSG_GETRULE, true, name, on_rule, &end);
    while (first) {
        struct fetched_rule *fetched = first;

        if (!reader->rules->error)
            visit(reader, fetched->rule, fetched->whole, context);
        first = fetched->next;
        nftnl_rule_free(fetched->rule);
        free(fetched);
    }
}

static void add_rule(struct nft_reader *reader, struct nftnl_rule *parsed, bool whole,
                     void *context)
{
    struct nft_chain *chain = context;
    struct rule_draft draft;
    struct rule *rule;

    draft.count = 0;
    nft_translate(reader, &chain->name, parsed, &draft);
    if (!whole)
        draft_note(&draft, STEP_OPAQUE, not_understood);
    rule = ruleset_add_rule(reader->rules, &chain->chain, &draft);
    if (rule)
        rule->handle = nftnl_rule_get_u64(parsed, NFTNL_RULE_HANDLE);
}

static void keep(void *object)
{
}

static void finish(struct nft_reader *reader)
{
    hang_up(reader);
    tdestroy(reader->tables, keep);
    tdestroy(reader->chains, keep);
    tdestroy(reader->sets, keep);
}

static void read_once(struct nftables *copy, const struct plain_set *trusted, bool forwarding,
                      size_t max_bytes)
{
    struct ruleset *rules = &copy->rules;
    const struct nft_name all = {NFPROTO_UNSPEC};
    struct nft_reader reader = {rules, .trusted = trusted, .max_bytes = max_bytes,
                                .forwarding = forwarding};
    uint32_t before = 0, after = 0;

    ruleset_clear(rules);
    *copy = (struct nftables){.forwarding = forwarding};
    nft_ask(&reader, NFT_MSG_GETGEN, false, &all, on_generation, &before);
    // That is how the kernel says that it has no nfnetlink, or no nftables behind it.
    if (rules->error == -EPROTONOSUPPORT || rules->error == -EINVAL) {
        rules->error = 0;
        return;
    }
    nft_ask(&reader, NFT_MSG_GETTABLE, true, &all, on_table, &reader);
    nft_ask(&reader, NFT_MSG_GETCHAIN, true, &all, on_chain, &reader);
    while (reader.unread && !rules->error) {
        struct nft_chain *chain = reader.unread;

        reader.unread = chain->next_unread;
        nft_each_rule(&reader, &chain->name, add_rule, chain);
    }
    nft_ask(&reader, NFT_MSG_GETGEN, false, &all, on_generation, &after);
    if (rules->error == -ENOENT || rules->error == -EINTR || (!rules->error && before != after))
        rules->error = -EAGAIN;
    finish(&reader);
    copy->plain_sets = rules->error ? NULL : reader.plain_sets;
    copy->devices = reader.devices;
    copy->owned = reader.owned;
    copy->bytes = reader.bytes;
}

void nftables_read(struct nftables *copy, const struct plain_set *trusted, bool forwarding,
                   size_t max_bytes)
{
    read_once(copy, trusted, forwarding, max_bytes);
    for (int i = 1; i < ATTEMPTS && copy->rules.error == -EAGAIN; i++)
        read_once(copy, trusted, forwarding, max_bytes);
}

unsigned nftables_count_owned(void)
{
    struct ruleset rules = {0};
    struct nft_reader reader = {&rules, .max_bytes = SIZE_MAX};

    nft_ask(&reader, NFT_MSG_GETTABLE, true, &(struct nft_name){0}, on_table, &reader);
    finish(&reader);
    ruleset_clear(&rules);
    return reader.owned;
}
