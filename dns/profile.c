#include "dns/profile.h"

#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "requests/dns_variables.h"

// `number` is 0 for a setting that has none.
static const char *setting(const struct variables *variables, unsigned server, const char *what,
                           unsigned number)
{
    char name[64];

    if (server)
        snprintf(name, sizeof(name), "dns_server_%u_%s%.0u", server, what, number);
    else
        snprintf(name, sizeof(name), "dns_%s%u", what, number);
    return variables_get(variables, name);
}

static void read_list(struct words *list, const struct variables *variables, unsigned server,
                      const char *what)
{
    const char *value;

    for (unsigned i = 1; (value = setting(variables, server, what, i)); i++)
        if (!words_have(list, value))
            words_add(list, "%s", value);
}

static bool is(const char *value, const char *word)
{
    return value && strcmp(value, word) == 0;
}

// Returns what the server asks for that the resolver lacks, or NULL.
static const char *read_server(struct dns_profile *profile, const struct variables *variables,
                               unsigned server, bool plain)
{
    const char *sni = setting(variables, server, "sni", 0), *lack = NULL;

    profile->dnssec = setting(variables, server, "dnssec", 0);
    profile->transport = setting(variables, server, "transport", 0);
    if (is(profile->transport, "DoH") || (plain && is(profile->transport, "DoT")))
        return profile->transport;
    if (plain && is(profile->dnssec, "yes"))
        return "DNSSEC";
    for (unsigned i = 1; i <= DNS_MAX_ADDRESSES; i++) {
        const char *address = setting(variables, server, "address_", i);
        const char *port = setting(variables, server, "port_", i);
        bool brackets = address && port && strchr(address, ':');

        if (!address)
            continue;
        if (plain && port && !is(port, "53"))
            lack = "a port other than 53";
        else if (plain)
            words_add(&profile->addresses, "%s", address);
        else
            words_add(&profile->addresses, "%s%s%s%s%s%s%s", brackets ? "[" : "", address,
                      brackets ? "]" : "", port ? ":" : "", port ? port : "", sni ? "#" : "",
                      sni ? sni : "");
    }
    return profile->addresses.count ? NULL : lack;
}

bool profile_choose(struct dns_profile *profile, const struct variables *variables, bool plain)
{
    bool has_skipped = false;

    *profile = (struct dns_profile){0};
    read_list(&profile->search_domains, variables, 0, "search_domain_");
    for (unsigned server = 1; server <= DNS_MAX_SERVERS; server++) {
        const char *lack = read_server(profile, variables, server, plain);

        if (profile->addresses.count) {
            read_list(&profile->resolve_domains, variables, server, "resolve_domain_");
            return true;
        }
        if (lack)
            log_warning("WARNING: A DNS server is skipped: this host's resolver cannot use %s",
                        lack);
        has_skipped |= lack != NULL;
    }
    return !has_skipped;
}

void profile_clear(struct dns_profile *profile)
{
    words_clear(&profile->addresses);
    words_clear(&profile->search_domains);
    words_clear(&profile->resolve_domains);
}
