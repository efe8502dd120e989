#include "dns/services.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"

#define RESOLVED_MAX_DOMAINS 256 // for one link

static bool run_service(const char *name, struct words *arguments, const char *input,
                        bool exclusive)
{
    // The last two are for openresolv: first in the file, and with servers of its own, alone there.
    char *environment[] = {"PATH=" RUN_PATH, "IF_METRIC=0", exclusive ? "IF_EXCLUSIVE=1" : NULL,
                           NULL};
    const char *path = run_find(name);
    struct words argv = {0};
    bool worked;

    words_add(&argv, "%s", path ? path : "/usr/bin/false");
    for (size_t i = 0; i < arguments->count; i++)
        words_add(&argv, "%s", arguments->items[i]);
    if (!path)
        log_error("ERROR: %s is no longer installed", name);
    worked = path && run_program(argv.items, environment, input);
    words_clear(&argv);
    words_clear(arguments);
    return worked;
}

// ---- systemd-resolved ----

// With no values, the setting returns to its default.
static bool tell_resolved(const char *verb, uint32_t ifindex, char *const *values, size_t count)
{
    struct words arguments = {0};

    words_add(&arguments, "%s", verb);
    words_add(&arguments, "%u", ifindex);
    for (size_t i = 0; i < count; i++)
        words_add(&arguments, "%s", values[i]);
    if (!count && strcmp(verb, "revert") != 0)
        words_add(&arguments, "%s", "");
    return run_service("resolvectl", &arguments, NULL, false);
}

static bool tell_word(const char *verb, uint32_t ifindex, const char *word)
{
    return tell_resolved(verb, ifindex, (char *[]){(char *)word}, word != NULL);
}

static bool set_resolved(uint32_t ifindex, const struct dns_profile *profile)
{
    const struct words *search = &profile->search_domains, *only = &profile->resolve_domains;
    const char *dnssec = profile->dnssec, *tls = profile->transport;
    bool takes_all =
        profile->addresses.count && (!only->count || words_have(only, ".") ||
                                     only->count + search->count > RESOLVED_MAX_DOMAINS);
    struct words domains = {0};
    bool worked;

    if (takes_all)
        words_add(&domains, "~.");
    for (size_t i = 0; i < only->count && !takes_all; i++)
        if (!words_have(search, only->items[i]))
            words_add(&domains, "~%s", only->items[i]);
    for (size_t i = 0; i < search->count && domains.count < RESOLVED_MAX_DOMAINS; i++)
        words_add(&domains, "%s", search->items[i]);
    if (dnssec && strcmp(dnssec, "optional") == 0)
        dnssec = "allow-downgrade";
    if (tls)
        tls = strcmp(tls, "DoT") == 0 ? "yes" : "no";
    // The servers come last, so that none is asked in a way that it was not meant to be.
    worked = tell_word("dnssec", ifindex, dnssec) && tell_word("dnsovertls", ifindex, tls) &&
             tell_word("default-route", ifindex, takes_all ? "yes" : "no") &&
             tell_resolved("domain", ifindex, domains.items, domains.count) &&
             tell_resolved("dns", ifindex, profile->addresses.items, profile->addresses.count);
    words_clear(&domains);
    return worked;
}

// ---- resolvconf ----

// Debian's resolvconf puts a name that starts with "tun" before those of NICs.
static bool tell_resolvconf(const char *option, const char *device, const char *input,
                            bool exclusive)
{
    struct words arguments = {0};

    words_add(&arguments, "%s", option);
    words_add(&arguments, "tun.penstock-%s", device);
    return run_service("resolvconf", &arguments, input, exclusive);
}

static bool set_resolvconf(const char *device, const struct dns_profile *profile)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    bool worked;

    if (!out)
        return false;
    for (size_t i = 0; i < profile->addresses.count; i++)
        fprintf(out, "nameserver %s\n", profile->addresses.items[i]);
    for (size_t i = 0; i < profile->search_domains.count; i++)
        fprintf(out, "%s %s", i ? "" : "search", profile->search_domains.items[i]);
    fputc('\n', out);
    worked = fclose(out) == 0 && tell_resolvconf("-a", device, text, profile->addresses.count);
    free(text);
    return worked;
}

bool service_set(const struct dns_change *change, const struct dns_profile *profile)
{
    return change->manager == MANAGER_RESOLVED ? set_resolved(change->ifindex, profile)
                                               : set_resolvconf(change->device, profile);
}

void service_undo(const struct dns_change *change)
{
    char name[IFNAMSIZ];

    // systemd-resolved forgets a device that has gone.
    if (change->manager == MANAGER_RESOLVED && if_indextoname(change->ifindex, name))
        tell_resolved("revert", change->ifindex, NULL, 0);
    if (change->manager == MANAGER_RESOLVCONF)
        tell_resolvconf("-d", change->device, NULL, false);
}
