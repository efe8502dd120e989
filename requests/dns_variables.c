#include "requests/dns_variables.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/address.h"

#define FOREIGN "foreign_option_"
#define SERVER "dns_server_"
#define SEARCH "dns_search_domain_"
#define DIGITS "0123456789"
#define LABEL DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
#define LABEL_MAX 63
#define DOMAIN_MAX 253

enum dhcp_kind {
    DHCP_OTHER,
    DHCP_SERVER,
    DHCP_DOMAIN
};

struct dns_picking {
    struct variables *dns;
    bool takes_domains; // they come second, so that no number of them crowds out an address
    unsigned addresses, search_domains, domains[DNS_MAX_SERVERS + 1];
    unsigned bad_count;
    const char *first_bad;
};

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

static const char *value_of(const char *entry)
{
    return strchr(entry, '=') + 1;
}

static bool is_domain(const char *name)
{
    if (!*name || strlen(name) > DOMAIN_MAX)
        return false;
    while (*name) {
        size_t length = strspn(name, LABEL);

        if (!length || length > LABEL_MAX || *name == '-' || (name[length] && name[length] != '.'))
            return false;
        name += length + (name[length] == '.');
    }
    return true;
}

static bool is_address(const char *text)
{
    struct ip_addr addr;

    return ip_parse(&addr, text) == 0 && ip_is_set(&addr);
}

static bool is_one_of(const char *text, const char *a, const char *b, const char *c)
{
    return strcmp(text, a) == 0 || strcmp(text, b) == 0 || strcmp(text, c) == 0;
}

// Sets *values to what follows the type.
static enum dhcp_kind dhcp_kind_of(const char *entry, const char **values)
{
    static const char *const types[] = {"DNS ", "DNS6 ", "DOMAIN ", "DOMAIN-SEARCH ",
                                        "ADAPTER_DOMAIN_SUFFIX "};
    const char *option = after(entry, FOREIGN) ? after(value_of(entry), "dhcp-option ") : NULL;

    for (size_t i = 0; option && i < sizeof(types) / sizeof(types[0]); i++) {
        if (strncasecmp(option, types[i], strlen(types[i])) == 0) {
            *values = option + strlen(types[i]);
            return i < 2 ? DHCP_SERVER : DHCP_DOMAIN;
        }
    }
    return DHCP_OTHER;
}

static void put(struct dns_picking *picking, const char *entry, bool is_good, const char *stem,
                unsigned *count, const char *value)
{
    char name[64];

    if (is_good && !picking->dns->failed) {
        snprintf(name, sizeof(name), "%s%.0u", stem, count ? ++*count : 0);
        variables_set(picking->dns, name, value);
    }
    if ((!is_good || picking->dns->failed) && !picking->bad_count++)
        picking->first_bad = value_of(entry);
}

static void pick_dhcp(struct dns_picking *picking, const char *entry)
{
    const char *values = "";
    bool is_domains = dhcp_kind_of(entry, &values) == DHCP_DOMAIN;
    char word[DOMAIN_MAX + 2];

    while (is_domains == picking->takes_domains && *(values += strspn(values, " "))) {
        size_t length = strcspn(values, " ");

        snprintf(word, sizeof(word), "%.*s", (int)length, values);
        values += length;
        if (is_domains)
            put(picking, entry, is_domain(word), SEARCH, &picking->search_domains, word);
        else
            put(picking, entry, is_address(word) && picking->addresses < DNS_MAX_ADDRESSES,
                SERVER "1_address_", &picking->addresses, word);
    }
}

static bool is_good_setting(const char *what, const char *value)
{
    if (after(what, "address_"))
        return is_address(value);
    if (after(what, "port_"))
        return *value && strlen(value) <= 5 && !value[strspn(value, DIGITS)];
    if (after(what, "dnssec="))
        return is_one_of(value, "yes", "optional", "no");
    if (after(what, "transport="))
        return is_one_of(value, "DoH", "DoT", "plain");
    return after(what, "sni=") && is_domain(value);
}

static void pick_dns(struct dns_picking *picking, const char *entry)
{
    const char *value = value_of(entry);
    unsigned long server;
    char stem[48], *what;

    if (after(entry, SEARCH) && picking->takes_domains)
        put(picking, entry, is_domain(value), SEARCH, &picking->search_domains, value);
    if (!after(entry, SERVER))
        return;
    server = strtoul(after(entry, SERVER), &what, 10);
    if (server < 1 || server > DNS_MAX_SERVERS || *what++ != '_' ||
        !!after(what, "resolve_domain_") != picking->takes_domains)
        return;
    if (picking->takes_domains) {
        snprintf(stem, sizeof(stem), SERVER "%lu_resolve_domain_", server);
        put(picking, entry, is_domain(value) || strcmp(value, ".") == 0, stem,
            &picking->domains[server], value);
    } else {
        snprintf(stem, sizeof(stem), "%.*s", (int)strcspn(entry, "="), entry);
        put(picking, entry, is_good_setting(what, value), stem, NULL, value);
    }
}

unsigned dns_variables_pick(struct variables *dns, const struct variables *pushed,
                            const char **first_bad)
{
    struct dns_picking picking = {dns};
    bool has_server = false;

    for (const char *entry = NULL; (entry = variables_next(pushed, entry));)
        has_server |= after(entry, SERVER) != NULL;
    for (int pass = 0; pass < 2; pass++) {
        picking.takes_domains = pass;
        for (const char *entry = NULL; (entry = variables_next(pushed, entry));)
            (has_server ? pick_dns : pick_dhcp)(&picking, entry);
    }
    *first_bad = picking.first_bad;
    return picking.bad_count;
}

// Scripts read foreign_option_N until one is missing, so the others are numbered afresh.
void dns_variables_hide(struct variables *variables)
{
    struct variables kept = {.unlimited = true, .failed = variables->failed};
    unsigned count = 0;

    for (const char *entry = NULL, *values; (entry = variables_next(variables, entry));) {
        char name[256];

        if (after(entry, SERVER) || after(entry, SEARCH) || dhcp_kind_of(entry, &values))
            continue;
        if (after(entry, FOREIGN))
            snprintf(name, sizeof(name), FOREIGN "%u", ++count);
        else
            snprintf(name, sizeof(name), "%.*s", (int)strcspn(entry, "="), entry);
        variables_add(&kept, name, value_of(entry));
    }
    variables_clear(variables);
    *variables = kept;
}
