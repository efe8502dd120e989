// PUSH_UPDATE: changing a connected client's options, after a reload or at an operator's word.
#include <stdio.h>

#include "control/protocol/push.h"
#include "control/server/server.h"

#define BIT(name) (1U << (name))
#define REDIRECTS (BIT(PUSH_REDIRECT_GATEWAY) | BIT(PUSH_REDIRECT_PRIVATE))
#define RESOLVERS (BIT(PUSH_DNS) | BIT(PUSH_DHCP_OPTION))
// Not every client knows these, and one that does not would reconnect.
#define OPTIONAL (BIT(PUSH_BLOCK_IPV6) | BIT(PUSH_BLOCK_OUTSIDE_DNS))
#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

// ---- After a reload ----

// What concerns the device itself is the server's to push, and counts among the rest.
static enum push_name place_of(const char *option)
{
    enum push_name name = push_name_of(option);

    return name < PUSH_LIVE_COUNT ? name : PUSH_LIVE_COUNT;
}

struct push_digests updates_digest(const struct config *config)
{
    struct push_digests digests = {.of[PUSH_LIVE_COUNT] = FNV_BASIS};

    for (unsigned i = 0; i < config->server.push.count; i++) {
        const char *option = config->server.push.items[i];
        uint64_t *digest = &digests.of[place_of(option)];

        if (pushes_withholds(config, option))
            continue;
        *digest = *digest ? *digest : FNV_BASIS;
        for (size_t at = 0, size = strlen(option) + 1; at < size; at++)
            *digest = (*digest ^ (uint8_t)option[at]) * FNV_PRIME;
    }
    return digests;
}

static bool is_established(const struct instance *instance)
{
    return instance->pushed && !instance->retired;
}

// A bit for each name, and one for the rest.
static unsigned differences(const struct instance *instance, const struct push_digests *wanted)
{
    unsigned names = 0;

    for (unsigned i = 0; is_established(instance) && i <= PUSH_LIVE_COUNT; i++)
        if (instance->sent.of[i] != wanted->of[i])
            names |= BIT(i);
    return names;
}

static unsigned live_names(const struct instance *instance)
{
    unsigned names = instance->takes_updates ? BIT(PUSH_LIVE_COUNT) - 1 : 0;

    return instance->keeps_dns ? names & ~RESOLVERS : names;
}

static unsigned change_of(const struct instance *instance, unsigned names)
{
    return (names & live_names(instance) ? PUSH_LIVE : PUSH_SAME) |
           (names & ~live_names(instance) ? PUSH_WAITS : PUSH_SAME);
}

unsigned pushes_compare(const struct instance *instance, const struct config *config)
{
    struct push_digests wanted = updates_digest(config);

    return change_of(instance, differences(instance, &wanted));
}

// A client may keep several options in one place, and clear it for a change to any of them.
static unsigned with_companions(unsigned names)
{
    if (names & (BIT(PUSH_ROUTE) | BIT(PUSH_ROUTE_IPV6) | REDIRECTS))
        names |= REDIRECTS;
    return names & RESOLVERS ? names | RESOLVERS : names;
}

static void add_marked(struct push_writer *writer, bool removes, enum push_name name,
                       const char *text)
{
    char option[PUSH_MESSAGE_MAX];

    snprintf(option, sizeof(option), "%s%s%s", removes ? "-" : "", BIT(name) & OPTIONAL ? "?" : "",
             text);
    push_add(writer, option);
}

static int finish(struct instance *instance, struct push_writer *writer)
{
    int error = push_end(writer);

    if (error)
        log_warning("%sCannot update this client's options: %s", instance->tunnel->name,
                    strerror(-error));
    else
        log_info("%sSENT CONTROL [%s]: 'PUSH_UPDATE'", instance->tunnel->name,
                 instance->common_name);
    tunnel_save(instance->tunnel);
    return error;
}

unsigned pushes_update(struct instance *instance)
{
    const struct config *config = instance->config;
    struct push_digests wanted = updates_digest(config);
    unsigned names = differences(instance, &wanted), change = change_of(instance, names);
    struct push_writer writer;

    if (!(change & PUSH_LIVE))
        return change;
    names = with_companions(names & live_names(instance));
    push_begin_update(&writer, instance->tunnel->session);
    for (unsigned name = 0; name < PUSH_LIVE_COUNT; name++)
        if ((names & BIT(name)) && instance->sent.of[name] && !wanted.of[name])
            add_marked(&writer, true, name, push_names[name]);
    for (unsigned name = 0; name < PUSH_LIVE_COUNT; name++) {
        if (!(names & BIT(name)) || !wanted.of[name])
            continue;
        for (unsigned i = 0; i < config->server.push.count; i++) {
            const char *option = config->server.push.items[i];

            if (place_of(option) == name && !pushes_withholds(config, option))
                add_marked(&writer, false, name, push_plain(option));
        }
    }
    if (finish(instance, &writer) < 0)
        return PUSH_WAITS;
    for (unsigned name = 0; name < PUSH_LIVE_COUNT; name++)
        if (names & BIT(name))
            instance->sent.of[name] = wanted.of[name];
    return change;
}

// ---- At an operator's word ----

// Cuts the next option off a list with commas. One that is too long stays too long.
static bool next_option(const char **list, char option[PUSH_MESSAGE_MAX])
{
    size_t length;

    *list += strspn(*list, ", ");
    length = strcspn(*list, ",");
    snprintf(option, PUSH_MESSAGE_MAX, "%.*s", (int)length, *list);
    *list += length;
    return length > 0;
}

// Reads a change of address as the client will. Returns false if the client would skip it.
static bool read_address(const struct instance *instance, const struct push_amendment *change,
                         struct assignment *wanted)
{
    struct config *seen = config_copy(instance->config, 0);
    bool good = seen && (change->removes || config_try_pushed(seen, change->text) == 0);
    const struct config_tunnel *tunnel =
        good && !change->removes ? &seen->tunnel : &(const struct config_tunnel){0};

    if (change->name == PUSH_IFCONFIG) {
        wanted->ipv4 = tunnel->ifconfig_local;
        wanted->remote_netmask = tunnel->ifconfig_remote_netmask;
    } else {
        wanted->ipv6 = tunnel->ifconfig_ipv6_local;
        wanted->remote6 = tunnel->ifconfig_ipv6_remote;
    }
    config_free(seen);
    return good;
}

// Returns what is wrong with the list, or NULL.
static const char *read_options(const struct instance *instance, const char *list,
                                struct assignment *wanted)
{
    char option[PUSH_MESSAGE_MAX];
    unsigned count = 0;

    for (; next_option(&list, option); count++) {
        struct push_amendment change = push_parse_amendment(option);

        if (!push_is_sendable(option))
            return "an option has a control character, or over 255 bytes";
        if ((change.name == PUSH_IFCONFIG || change.name == PUSH_IFCONFIG_IPV6) &&
            (change.is_malformed || !read_address(instance, &change, wanted)))
            return "the address is not valid";
    }
    return count ? NULL : "there is no option";
}

bool updates_order(struct instance *instance, const char *list)
{
    struct assignment wanted = instance->assignment;
    char option[PUSH_MESSAGE_MAX];
    struct push_writer writer;
    const char *problem;

    if (!is_established(instance))
        return false;
    if (!instance->takes_updates) {
        log_info("%sPUSH_UPDATE: not sent, because this client does not take it",
                 instance->tunnel->name);
        return false;
    }
    problem = read_options(instance, list, &wanted);
    if (!problem)
        problem = addresses_move(instance, &wanted);
    if (problem) {
        log_warning("%sPUSH_UPDATE: not sent, because %s", instance->tunnel->name, problem);
        return false;
    }
    push_begin_update(&writer, instance->tunnel->session);
    while (next_option(&list, option))
        push_add(&writer, option);
    return finish(instance, &writer) == 0;
}
