#include "requests/variables.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "config/config.h"

#define MAX_NAME 160
#define MAX_PEER_INFO 8192
#define MAX_REMOTES 64
#define MAX_OPTION 4200 // more than a directive

const char *variables_next(const struct variables *variables, const char *entry)
{
    size_t at = entry == NULL ? 0 : (size_t)(entry - variables->bytes) + strlen(entry) + 1;

    return at < variables->size ? variables->bytes + at : NULL;
}

const char *variables_get(const struct variables *variables, const char *name)
{
    size_t length = strlen(name);
    const char *entry = NULL;

    while ((entry = variables_next(variables, entry)) != NULL)
        if (strncmp(entry, name, length) == 0 && entry[length] == '=')
            return entry + length + 1;
    return NULL;
}

void variables_clear(struct variables *variables)
{
    if (variables->bytes != NULL)
        explicit_bzero(variables->bytes, variables->capacity);
    free(variables->bytes);
    *variables = (struct variables){0};
}

// Not realloc(), which would leave a password behind.
static bool make_room(struct variables *variables, size_t more)
{
    struct variables larger = *variables;

    if (!variables->unlimited && variables->size + more > VARIABLES_MAX_SIZE)
        return false;
    if (variables->size + more <= variables->capacity)
        return true;
    larger.capacity = (variables->size + more) * 5 / 4 + 256;
    larger.bytes = malloc(larger.capacity);
    if (larger.bytes == NULL)
        return false;
    if (variables->size > 0)
        memcpy(larger.bytes, variables->bytes, variables->size);
    variables_clear(variables);
    *variables = larger;
    return true;
}

static void remove_variable(struct variables *variables, const char *name)
{
    const char *value = variables_get(variables, name);
    size_t start, end;

    if (value == NULL)
        return;
    start = (size_t)(value - variables->bytes) - strlen(name) - 1;
    end = (size_t)(value - variables->bytes) + strlen(value) + 1;
    memmove(variables->bytes + start, variables->bytes + end, variables->size - end);
    variables->size -= end - start;
}

static void set_bytes(struct variables *variables, const char *raw_name, size_t name_size,
                      const char *value, size_t size, bool replace)
{
    char name[MAX_NAME + 1] = "", *out;

    if (name_size == 0 || name_size > MAX_NAME)
        return;
    for (size_t i = 0; i < name_size; i++)
        name[i] = isalnum((uint8_t)raw_name[i]) ? raw_name[i] : (char)'_';
    if (replace)
        remove_variable(variables, name);
    if (value == NULL)
        return;
    if (!make_room(variables, name_size + size + 2)) {
        variables->failed = true;
        return;
    }
    out = stpcpy(stpcpy(variables->bytes + variables->size, name), "=");
    for (size_t i = 0; i < size; i++)
        out[i] = iscntrl((uint8_t)value[i]) ? (char)'_' : value[i];
    out[size] = '\0';
    variables->size += name_size + size + 2;
}

void variables_set(struct variables *variables, const char *name, const char *value)
{
    set_bytes(variables, name, strlen(name), value, value != NULL ? strlen(value) : 0, true);
}

void variables_add(struct variables *variables, const char *name, const char *value)
{
    set_bytes(variables, name, strlen(name), value, value != NULL ? strlen(value) : 0, false);
}

void variables_visit(void *variables, const char *name, const char *value)
{
    variables_set(variables, name, value);
}

void variables_printf(struct variables *variables, const char *name, const char *format, ...)
{
    va_list arguments;
    char *value;

    va_start(arguments, format);
    if (vasprintf(&value, format, arguments) < 0) {
        variables->failed = true;
    } else {
        variables_set(variables, name, value);
        free(value);
    }
    va_end(arguments);
}

static void set_entry(struct variables *variables, const char *entry, size_t size, bool replace)
{
    const char *equals = memchr(entry, '=', size);

    if (equals != NULL)
        set_bytes(variables, entry, (size_t)(equals - entry), equals + 1,
                  size - (size_t)(equals - entry) - 1, replace);
}

static int compare_names(const char *a, const char *b)
{
    return strncmp(a, b, strcspn(a, "=") + 1);
}

static int compare_entries(const void *a, const void *b)
{
    const char *left = *(char *const *)a, *right = *(char *const *)b;
    int order = compare_names(left, right);

    return order != 0 ? order : (left > right) - (left < right);
}

// Leaves only the last value of each name.
static void drop_replaced(struct variables *variables)
{
    char **entries = (char **)malloc((variables->size / 3 + 1) * sizeof(*entries));
    size_t count = 0, kept = 0;

    if (entries == NULL) {
        variables->failed = true;
        return;
    }
    for (size_t at = 0; at < variables->size; at += strlen(variables->bytes + at) + 1)
        entries[count++] = variables->bytes + at;
    qsort((void *)entries, count, sizeof(*entries), compare_entries);
    for (size_t i = 1; i < count; i++)
        if (compare_names(entries[i - 1], entries[i]) == 0)
            entries[i - 1][0] = '='; // which no name starts with
    free((void *)entries);
    for (size_t at = 0, size; at < variables->size; at += size) {
        size = strlen(variables->bytes + at) + 1;
        if (variables->bytes[at] != '=') {
            memmove(variables->bytes + kept, variables->bytes + at, size);
            kept += size;
        }
    }
    variables->size = kept;
}

void variables_merge(struct variables *variables, const char *bytes, size_t size)
{
    for (size_t at = 0, length; at < size; at += length + 1) {
        length = strnlen(bytes + at, size - at);
        set_entry(variables, bytes + at, length, !variables->unlimited);
    }
    // Searching for each name in turn would take minutes with many routes.
    if (variables->unlimited && size > 0)
        drop_replaced(variables);
}

void variables_add_endpoint(struct variables *variables, const char *prefix,
                            const struct endpoint *endpoint)
{
    bool ipv4 = ip_is_v4(&endpoint->addr);
    char name[32];

    // A peer that has moved may have left the other family behind.
    snprintf(name, sizeof(name), "%s_ip%s", prefix, ipv4 ? "6" : "");
    variables_set(variables, name, NULL);
    snprintf(name, sizeof(name), "%s_ip%s", prefix, ipv4 ? "" : "6");
    variables_set(variables, name, ip_text(&endpoint->addr).text);
    snprintf(name, sizeof(name), "%s_port", prefix);
    variables_printf(variables, name, "%u", endpoint->port);
}

void variables_add_peer_info(struct variables *variables, const char *info)
{
    char line[256];

    for (size_t at = 0, size = strnlen(info, MAX_PEER_INFO), length; at < size; at += length + 1) {
        length = strcspn(info + at, "\n");
        if (strncmp(info + at, "IV_", 3) != 0 && strncmp(info + at, "UV_", 3) != 0)
            continue;
        snprintf(line, sizeof(line), "%.*s", (int)length, info + at);
        // Scripts written for OpenVPN count on these never reaching them.
        for (char *c = line; *c != '\0'; c++)
            if (strchr(" $(`", *c) != NULL)
                *c = '_';
        set_entry(variables, line, strlen(line), true);
    }
}

__attribute__((format(printf, 3, 4))) static void
add_named(struct variables *variables, const char *value, const char *format, ...)
{
    char name[MAX_NAME];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(name, sizeof(name), format, arguments);
    va_end(arguments);
    variables_add(variables, name, value);
}

static void add_dns_server(struct variables *variables, unsigned number,
                           const struct config_dns_server *server)
{
    char port[8];

    for (unsigned i = 0; i < server->address_count; i++) {
        add_named(variables, ip_text(&server->addresses[i].addr).text, "dns_server_%u_address_%u",
                  number, i + 1);
        snprintf(port, sizeof(port), "%u", server->addresses[i].port);
        if (server->addresses[i].port != 0)
            add_named(variables, port, "dns_server_%u_port_%u", number, i + 1);
    }
    for (unsigned i = 0; i < server->domains.count; i++)
        add_named(variables, server->domains.items[i], "dns_server_%u_resolve_domain_%u", number,
                  i + 1);
    add_named(variables, server->dnssec, "dns_server_%u_dnssec", number);
    add_named(variables, server->transport, "dns_server_%u_transport", number);
    add_named(variables, server->sni, "dns_server_%u_sni", number);
}

static void add_dhcp_option(struct variables *variables, unsigned *count, const char *type,
                            const char *value)
{
    char option[MAX_OPTION];

    snprintf(option, sizeof(option), "dhcp-option %s %s", type, value);
    add_named(variables, option, "foreign_option_%u", ++*count);
}

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

// `dns` takes the place of the dhcp-option lines that say the same kind of thing.
static void add_foreign_options(struct variables *variables, const struct config_client *client)
{
    unsigned count = 0;

    for (unsigned i = 0; i < client->foreign_options.count; i++) {
        const char *option = client->foreign_options.items[i];

        if (!(client->dns_servers.count > 0 && starts_with(option, "dhcp-option DNS")) &&
            !(client->dns_search.count > 0 && starts_with(option, "dhcp-option DOMAIN-SEARCH")))
            add_named(variables, option, "foreign_option_%u", ++count);
    }
    for (unsigned i = 0; i < client->dns_servers.count; i++) {
        const struct config_dns_server *server = &client->dns_servers.items[i];

        for (const struct endpoint *at = server->addresses;
             at < server->addresses + server->address_count; at++)
            add_dhcp_option(variables, &count, ip_is_v4(&at->addr) ? "DNS" : "DNS6",
                            ip_text(&at->addr).text);
    }
    for (unsigned i = 0; i < client->dns_search.count; i++)
        add_dhcp_option(variables, &count, "DOMAIN-SEARCH", client->dns_search.items[i]);
}

void variables_add_pushed(struct variables *variables, const struct config *config)
{
    const struct config_client *client = &config->client;

    for (unsigned i = 0; i < config->hooks.setenv.count; i++)
        if (starts_with(config->hooks.setenv.items[i].name, "OPENVPN_"))
            variables_add(variables, config->hooks.setenv.items[i].name,
                          config->hooks.setenv.items[i].value);
    add_foreign_options(variables, client);
    for (unsigned i = 0; i < client->dns_search.count; i++)
        add_named(variables, client->dns_search.items[i], "dns_search_domain_%u", i + 1);
    for (unsigned i = 0; i < client->dns_servers.count; i++)
        add_dns_server(variables, i + 1, &client->dns_servers.items[i]);
    drop_replaced(variables);
}

static void add_link(struct variables *variables, unsigned number, const struct config_link *link)
{
    static const char *const roles[] = {"", "-server", "-client"};
    char text[16];

    snprintf(text, sizeof(text), "%s%s%s", link->transport == TRANSPORT_UDP ? "udp" : "tcp",
             link->family == AF_INET    ? "4"
             : link->family == AF_INET6 ? "6"
                                        : "",
             roles[link->transport]);
    add_named(variables, text, "proto_%u", number);
    add_named(variables, link->local, "local_%u", number);
    snprintf(text, sizeof(text), "%u", link->local_port);
    add_named(variables, link->bind ? text : NULL, "local_port_%u", number);
    add_named(variables, link->remote, "remote_%u", number);
    snprintf(text, sizeof(text), "%u", link->remote_port);
    add_named(variables, number == 1 || link->remote ? text : NULL, "remote_port_%u", number);
    if (link->proxy.kind != PROXY_NONE) {
        const char *kind = link->proxy.kind == PROXY_HTTP ? "http" : "socks";

        snprintf(text, sizeof(text), "%u", link->proxy.port);
        add_named(variables, link->proxy.host, "%s_proxy_server_%u", kind, number);
        add_named(variables, text, "%s_proxy_port_%u", kind, number);
    }
}

void variables_add_config(struct variables *variables, const struct config *config, int daemon_pid,
                          int64_t start_time)
{
    for (unsigned i = 0; i < config->hooks.setenv.count; i++)
        variables_set(variables, config->hooks.setenv.items[i].name,
                      config->hooks.setenv.items[i].value);
    variables_set(variables, "config", config->process.config_file);
    variables_printf(variables, "verb", "%d", config->process.verb);
    variables_printf(variables, "daemon", "%d", config->process.daemon);
    variables_printf(variables, "daemon_log_redirect", "%d", config->process.log != NULL);
    variables_printf(variables, "daemon_start_time", "%lld", (long long)start_time);
    variables_printf(variables, "daemon_pid", "%d", daemon_pid);
    for (unsigned i = 0; i < config->connections.count && i < MAX_REMOTES; i++)
        add_link(variables, i + 1, &config->connections.items[i]);
    drop_replaced(variables);
}

static bool is_among(const char *entry, const char *const *starts)
{
    size_t length = strcspn(entry, "=");

    for (size_t i = 0; entry[i] != '\0'; i++)
        if (iscntrl((uint8_t)entry[i]) ||
            (i < length && !isalnum((uint8_t)entry[i]) && entry[i] != '_'))
            return false;
    for (; entry[length] == '=' && *starts != NULL; starts++)
        if (starts_with(entry, *starts))
            return true;
    return false;
}

bool variables_may_be_set(const char *entry)
{
    static const char *const starts[] = {"IV_",
                                         "UV_",
                                         "X509_",
                                         "tls_id_",
                                         "tls_serial_",
                                         "tls_digest_",
                                         "trusted_",
                                         "untrusted_",
                                         "ifconfig_pool_",
                                         "time_",
                                         "bytes_",
                                         "session_",
                                         "common_name=",
                                         "username=",
                                         "password=",
                                         "n_clients=",
                                         "signal=",
                                         "exported_keying_material=",
                                         NULL};

    return is_among(entry, starts) || variables_may_be_pushed(entry);
}

bool variables_may_be_pushed(const char *entry)
{
    static const char *const starts[] = {"foreign_option_", "dns_server_", "dns_search_domain_",
                                         "OPENVPN_", NULL};

    return is_among(entry, starts);
}
