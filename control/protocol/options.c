#include "control/protocol/options.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>

#include "common/util.h"
#include "config/config.h"
#include "control/protocol/sizes.h"

// The release whose protocol we speak, which servers' scripts compare IV_VER with.
#define OPENVPN_VERSION "2.6.14"
// OpenVPN reads a key message of at most 2048 bytes.
#define PEER_INFO_MAX 1536
#define PEER_INFO_LINE_MAX 1024
#define PEER_INFO_LINES_MAX 64

__attribute__((format(printf, 2, 3))) static void append(char *options, const char *format, ...)
{
    size_t length = strlen(options);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(options + length, OPTIONS_MAX - length, format, arguments);
    va_end(arguments);
}

// The worst case as OpenVPN 2.4 reckoned it, which is what peers compare.
static int link_mtu(const struct config *config, bool tls)
{
    const struct config_link *link = &config->link;
    const struct cipher_info *cipher = &cipher_table[config->data.cipher];
    int size = link->occ_mtu + link->tun_mtu_extra + framing_size(link) + (tls ? 1 + 4 : 8);

    size += (config->data.framing != FRAMING_NONE) + (link->fragment ? 4 : 0);
    if (cipher->aead)
        return size + 12 + 16 + (config->data.cipher == CIPHER_CHACHA20_POLY1305 ? 1 : 16);
    return size + 2 * cipher->block_size + digest_table[config->data.auth].size;
}

static void append_addresses(char *options, const struct config_tunnel *tunnel, bool mirror)
{
    struct ip_addr first = tunnel->ifconfig_remote_netmask, second = tunnel->ifconfig_local;

    if (ip_is_set(&tunnel->ifconfig_ipv6_local.addr))
        append(options, ",tun-ipv6");
    if (!ip_is_set(&second) || !ip_is_set(&first) || tunnel->ifconfig_nowarn)
        return;
    if (tunnel->tap || tunnel->topology == TOPOLOGY_SUBNET) {
        second = tunnel->ifconfig_remote_netmask;
        first = ip_from_v4(ip_to_v4(&tunnel->ifconfig_local) & ip_to_v4(&second));
        mirror = false;
    }
    append(options, ",ifconfig %s %s", ip_text(mirror ? &second : &first).text,
           ip_text(mirror ? &first : &second).text);
}

static void append_cryptography(char *options, const struct config *config, bool listed)
{
    const struct config_data *data = &config->data;
    const struct cipher_info *cipher = &cipher_table[data->cipher];

    for (unsigned i = 0; i < data->ciphers.count; i++)
        listed |= data->ciphers.items[i] == data->cipher;
    if (listed)
        append(options, ",cipher %s", data->cipher == CIPHER_NONE ? "[null-cipher]" : cipher->name);
    append(options, ",auth %s,keysize %u",
           cipher->aead || data->auth == DIGEST_NONE ? "[null-digest]"
                                                     : digest_table[data->auth].name,
           cipher->key_size * 8U);
}

void options_build(char options[OPTIONS_MAX], const struct config *config, bool mirror)
{
    const struct config_link *link = &config->link;
    bool tls = config->tls.server || config->tls.client;
    bool point_to_point = !config->server.enabled && !config->client.pull;
    bool listens = (link->transport == TRANSPORT_TCP_SERVER) != mirror;

    snprintf(options, OPTIONS_MAX, "V4,dev-type %s,link-mtu %d,tun-mtu %d,proto %s",
             config->tunnel.null_device ? "null"
             : config->tunnel.tap       ? "tap"
                                        : "tun",
             link_mtu(config, tls), link->occ_mtu,
             link->transport == TRANSPORT_UDP ? "UDPv4"
             : listens                        ? "TCPv4_SERVER"
                                              : "TCPv4_CLIENT");
    if (point_to_point)
        append_addresses(options, &config->tunnel, mirror);
    if (config->data.framing != FRAMING_NONE)
        append(options, ",comp-lzo");
    if (link->fragment)
        append(options, ",mtu-dynamic");
    if (link->key_direction != KEY_DIRECTION_NONE)
        append(options, ",keydir %d", (link->key_direction == KEY_DIRECTION_INVERSE) != mirror);
    append_cryptography(options, config, point_to_point);
    if (tls)
        append(options, "%s,key-method 2,%s", link->tls_auth.data ? ",tls-auth" : "",
               config->tls.server != mirror ? "tls-server" : "tls-client");
    else
        append(options, ",secret");
}

// Finds NAME, or NAME followed by `equals` and a value, in a list that `separator` divides.
static bool find(const char *list, char separator, char equals, const char *name, char *value,
                 size_t size)
{
    size_t name_length = strlen(name);

    for (const char *at = list; *at;) {
        const char *end = strchrnul(at, separator);

        if (strncmp(at, name, name_length) == 0 &&
            (at + name_length == end || at[name_length] == equals)) {
            const char *start = at + name_length + (at + name_length < end);
            size_t length = end - start - (end > start && end[-1] == '\r');

            if (!value)
                return true;
            if (length >= size)
                return false;
            *(char *)mempcpy(value, start, length) = '\0';
            return true;
        }
        at = *end ? end + 1 : end;
    }
    return false;
}

bool options_find(const char *options, const char *name, char *value, size_t size)
{
    return find(options, ',', ' ', name, value, size);
}

// An AEAD cipher's string hides `auth`, and the digest then matters to nobody. Nor does the type of
// `dev null`, which OpenVPN 2.7 calls tun.
static bool is_comparable(const char *name, const char *ours, const char *theirs)
{
    if (strcmp(name, "dev-type") == 0)
        return strcmp(ours, "null") != 0 && strcmp(theirs, "null") != 0;
    return strcmp(name, "auth") != 0 ||
           (strcmp(ours, "[null-digest]") != 0 && strcmp(theirs, "[null-digest]") != 0);
}

unsigned options_compare(const char *expected, const char *received, const char *prefix)
{
    static const struct {
        const char *name, *effect;
        bool static_key_only;
    } items[] = {
        {"dev-type", "tun and tap cannot talk to each other: no traffic will pass"},
        {"tun-mtu", "large packets may be lost"},
        {"ifconfig", "the tunnel's addresses do not mirror each other"},
        {"comp-lzo", "no traffic will pass unless the server pushes a compression setting"},
        {"mtu-dynamic", "`fragment` must be set at both ends or neither: no traffic will pass"},
        {"auth", "no traffic will pass under a CBC cipher"},
        {"cipher", "no traffic will pass", true},
    };
    bool static_key = options_find(expected, "secret", NULL, 0);
    unsigned differences = 0;

    if (strncmp(received, "V4,", 3) != 0)
        return 0; // a peer that keeps its options to itself
    for (size_t i = 0; i < ARRAY_SIZE(items); i++) {
        const char *name = items[i].name;
        char ours[128], theirs[128];
        bool here = options_find(expected, name, ours, sizeof(ours));
        bool there = options_find(received, name, theirs, sizeof(theirs));

        // An end with ifconfig-nowarn leaves its addresses out.
        if (strcmp(name, "ifconfig") == 0 && here != there)
            continue;
        if ((items[i].static_key_only && !static_key) || (!here && !there) ||
            (here && there && (strcmp(ours, theirs) == 0 || !is_comparable(name, ours, theirs))))
            continue;
        differences++;
        if (here && there)
            log_warning("%sWARNING: '%s' is used inconsistently, local='%s %s', remote='%s %s': %s",
                        prefix, name, name, ours, name, theirs, items[i].effect);
        else
            log_warning("%sWARNING: '%s' is present in %s config but missing in %s config: %s",
                        prefix, name, here ? "local" : "remote", here ? "remote" : "local",
                        items[i].effect);
    }
    return differences;
}

static int peer_info_add(char **info, const char *name, const char *value)
{
    char *longer;

    if (strlen(*info) + strlen(name) + strlen(value) + 2 >= PEER_INFO_MAX || strchr(value, '\n'))
        return -E2BIG;
    if (asprintf(&longer, "%s%s=%s\n", *info, name, value) < 0)
        return -ENOMEM;
    free(*info);
    *info = longer;
    return 0;
}

static void add_number(char **info, const char *name, unsigned number)
{
    char value[16];

    snprintf(value, sizeof(value), "%u", number);
    peer_info_add(info, name, value);
}

static void add_abilities(char **info, const struct config *config)
{
    const struct config_data *data = &config->data;
    bool stub = data->framing == FRAMING_STUB || data->framing == FRAMING_STUB_V2;
    bool decompresses = data->allow_compression != ALLOW_COMPRESSION_NO && !stub;
    unsigned gcm_sizes = 0;

    for (unsigned i = 0; i < data->ciphers.count; i++)
        gcm_sizes |= (data->ciphers.items[i] == CIPHER_AES_128_GCM) |
                     (data->ciphers.items[i] == CIPHER_AES_256_GCM) << 1;
    peer_info_add(info, "IV_VER", OPENVPN_VERSION);
    peer_info_add(info, "IV_PENSTOCK", PENSTOCK_VERSION);
    peer_info_add(info, "IV_PLAT", "linux");
    peer_info_add(info, "IV_TCPNL", "1");
    add_number(info, "IV_MTU", config->link.tun_mtu_max);
    if (gcm_sizes == 3)
        peer_info_add(info, "IV_NCP", "2");
    if (decompresses) {
        peer_info_add(info, "IV_LZ4", "1");
        peer_info_add(info, "IV_LZ4v2", "1");
    }
    peer_info_add(info, decompresses && PENSTOCK_LZO ? "IV_LZO" : "IV_LZO_STUB", "1");
    peer_info_add(info, "IV_COMP_STUB", "1");
    peer_info_add(info, "IV_COMP_STUBv2", "1");
}

static void add_variables(char **info, const struct config *config)
{
    bool all = config->tls.push_peer_info;
    struct utsname system;

    if (all && config->own_mac)
        peer_info_add(info, "IV_HWADDR", config->own_mac);
    if (all)
        peer_info_add(info, "IV_SSL", OpenSSL_version(OPENSSL_VERSION));
    if (all && !config_getenv(config, "IV_PLAT_VER") && uname(&system) == 0)
        peer_info_add(info, "IV_PLAT_VER", system.release);
    for (unsigned i = 0; i < config->hooks.setenv.count; i++) {
        const struct config_variable *variable = &config->hooks.setenv.items[i];
        const char *name = variable->name;

        if ((strcmp(name, "IV_GUI_VER") == 0 || strcmp(name, "IV_SSO") == 0 ||
             (all && (strncmp(name, "UV_", 3) == 0 || strcmp(name, "IV_PLAT_VER") == 0))) &&
            peer_info_add(info, name, variable->value) != 0)
            log_warning("setenv %s does not fit in the peer-info, and is not sent", name);
    }
}

char *peer_info_build(const struct config *config)
{
    unsigned proto =
        PROTO_DATA_V2 | PROTO_EXPORTER | PROTO_DNS | PROTO_EXIT | PROTO_DYNAMIC_WRAP | PROTO_EPOCH;
    char *info = strdup("");

    if (!info || config->server.enabled)
        return info;
    proto |= config->client.pull ? PROTO_UNASKED_PUSH | PROTO_PENDING_KEYWORDS |
                                       PROTO_TEMPORARY_FAILURE | PROTO_PUSH_UPDATE
                                 : PROTO_POINT_TO_POINT;
    if (config->client.pull || config->tls.push_peer_info)
        add_abilities(&info, config);
    peer_info_add(&info, "IV_CIPHERS", config->data.ciphers_text ? config->data.ciphers_text : "");
    add_number(&info, "IV_PROTO", proto);
    add_variables(&info, config);
    return info;
}

bool peer_info_find(const char *info, const char *name, char *value, size_t size)
{
    return find(info, '\n', '=', name, value, size);
}

uint32_t peer_info_number(const char *info, const char *name)
{
    char value[12];

    if (!peer_info_find(info, name, value, sizeof(value)) || !isdigit((uint8_t)value[0]))
        return 0;

    unsigned long long number = strtoull(value, NULL, 10);

    return number <= UINT32_MAX ? (uint32_t)number : 0;
}

// Cuts a line into name and value, which it returns. Scripts have long been promised values that
// are safe in a careless shell, so characters that a shell expands become underscores.
static char *line_split(char *line)
{
    char *value = strchr(line, '=');

    if (!value || (strncmp(line, "IV_", 3) != 0 && strncmp(line, "UV_", 3) != 0))
        return NULL;
    *value++ = '\0';
    for (const char *at = line; *at; at++)
        if (!isalnum((uint8_t)*at) && *at != '_')
            return NULL;
    for (char *at = value; *at; at++)
        if (!isgraph((uint8_t)*at) || strchr("$(`", *at))
            *at = '_';
    return value;
}

void peer_info_each(const char *info, void (*visit)(void *arg, const char *name, const char *value),
                    void *arg)
{
    for (unsigned count = 0; *info && count < PEER_INFO_LINES_MAX; count++) {
        size_t length = strcspn(info, "\r\n");
        char line[PEER_INFO_LINE_MAX];

        if (length < sizeof(line)) {
            *(char *)mempcpy(line, info, length) = '\0';

            const char *value = line_split(line);

            if (value)
                visit(arg, line, value);
        }
        info += length + strspn(info + length, "\r\n");
    }
}
