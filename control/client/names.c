#include "control/client/names.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/core/requests.h"

#define NAMES_OF_A_LINK 3

struct known_name {
    char host[256];
    int family;
    unsigned count;
    struct endpoint addresses[];
};

static int compare(const void *a, const void *b)
{
    const struct known_name *left = a, *right = b;

    return left->family != right->family ? left->family - right->family
                                         : strcmp(left->host, right->host);
}

static struct known_name key_of(const char *host, int family)
{
    struct known_name key = {.family = family};

    snprintf(key.host, sizeof(key.host), "%s", host);
    return key;
}

static const struct known_name *find(const struct known_names *names, const char *host, int family)
{
    struct known_name key = key_of(host, family);
    struct known_name **node = tfind(&key, &names->tree, compare);

    return node ? *node : NULL;
}

bool known_names_find(const struct known_names *names, const char *host, int family,
                      struct msg_resolved *resolved)
{
    const struct known_name *known = find(names, host, family);

    if (known) {
        *resolved = (struct msg_resolved){.count = known->count};
        memcpy(resolved->addresses, known->addresses, known->count * sizeof(*known->addresses));
    }
    return known;
}

void known_names_keep(struct known_names *names, const char *host, int family,
                      const struct msg_resolved *resolved)
{
    size_t size = resolved->count * sizeof(*resolved->addresses);
    struct known_name *known;

    if (resolved->error || !size || size > sizeof(resolved->addresses) || find(names, host, family))
        return;
    known = malloc(sizeof(*known) + size);
    if (!known)
        control_out_of_memory();
    *known = key_of(host, family);
    known->count = resolved->count;
    memcpy(known->addresses, resolved->addresses, size);
    if (!tsearch(known, &names->tree, compare))
        control_out_of_memory();
}

// The name at `next`, as a dial would ask for it, or NULL. A TCP proxy looks the remote up itself.
static const char *current(const struct known_names *names, int *family)
{
    const struct config_link *link =
        &names->control->config->connections.items[names->next / NAMES_OF_A_LINK];
    bool has_proxy = link->proxy.kind != PROXY_NONE, udp = link->transport == TRANSPORT_UDP;

    *family = link->family;
    switch (names->next % NAMES_OF_A_LINK) {
    case 0:
        return link->local;
    case 1:
        return has_proxy && !udp ? NULL : link->remote;
    default:
        if (udp)
            *family = AF_UNSPEC;
        return has_proxy ? link->proxy.host : NULL;
    }
}

static void gather_next(struct known_names *names);

static void on_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct known_names *names = arg;
    int family;
    const char *host = current(names, &family);

    if (host && resolved->error)
        log_warning("preresolve: no address for %s yet; it is looked up again when needed", host);
    else if (host)
        known_names_keep(names, host, family, resolved);
    names->next++;
    gather_next(names);
}

static void gather_next(struct known_names *names)
{
    for (; names->next < NAMES_OF_A_LINK * names->control->config->connections.count;
         names->next++) {
        int family;
        const char *host = current(names, &family);
        struct ip_addr numeric;

        if (host && ip_parse(&numeric, host) < 0 && !find(names, host, family)) {
            request_resolve(names->control, host, family, on_resolved, names);
            return;
        }
    }
    if (names->done)
        names->done(names->arg);
}

void known_names_gather(struct known_names *names, struct control *control, void (*done)(void *arg),
                        void *arg)
{
    *names = (struct known_names){control, names->tree, 0, done, arg};
    gather_next(names);
}

void known_names_cancel(struct known_names *names)
{
    if (names->control)
        request_cancel(names->control, names);
}

void known_names_clear(struct known_names *names)
{
    known_names_cancel(names);
    tdestroy(names->tree, free);
    names->tree = NULL;
}
