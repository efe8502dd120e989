// The PUSH_REPLY that a client is sent once it is in.
#include <stdarg.h>
#include <stdio.h>

#include "common/base64.h"
#include "control/protocol/negotiate.h"
#include "control/protocol/options.h"
#include "control/server/server.h"

#define OPTION_SIZE 256

__attribute__((format(printf, 2, 3))) static void add(struct push_writer *writer,
                                                      const char *format, ...)
{
    char option[OPTION_SIZE + 1]; // one too long is refused, rather than cut
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(option, sizeof(option), format, arguments);
    va_end(arguments);
    push_add(writer, option);
}

// The network of a `route` or `route-ipv6` with no gateway of its own.
static bool parse_route(const char *option, struct ip_prefix *prefix)
{
    char name[16], network[64], netmask[64] = "255.255.255.255", more;
    int count = sscanf(option, "%15s %63s %63s %c", name, network, netmask, &more);
    struct ip_addr mask;

    if (count < 2 || count > 3 || prefix_parse(prefix, network) < 0)
        return false;
    if (strcmp(name, "route-ipv6") == 0)
        return count == 2;
    if (strcmp(name, "route") != 0 || ip_parse(&mask, netmask) < 0)
        return false;
    prefix->length = (uint32_t)netmask_length(ip_to_v4(&mask));
    return prefix_is_valid(prefix);
}

// A client must not send its own network's traffic into the tunnel.
bool pushes_withholds(const struct config *config, const char *option)
{
    const struct config_instance *own = &config->instance;
    struct ip_prefix prefix;

    if (!own->iroutes.count || !parse_route(option, &prefix))
        return false;
    for (unsigned i = 0; i < own->iroutes.count; i++)
        if (memcmp(&own->iroutes.items[i], &prefix, sizeof(prefix)) == 0)
            return true;
    return false;
}

static void add_addresses(struct push_writer *writer, const struct instance *instance)
{
    const struct assignment *given = &instance->assignment;
    const struct config_instance *own = &instance->config->instance;
    const struct ip_prefix *constraint = &instance->config->server.push_constraint;
    const char *name = instance->tunnel->name;

    if (ip_is_set(&given->ipv6.addr) && !own->no_ifconfig_ipv6)
        add(writer, "ifconfig-ipv6 %s %s", prefix_text(&given->ipv6).text,
            ip_text(&given->remote6).text);
    if (!ip_is_set(&given->ipv4) || own->no_ifconfig)
        return;
    if (ip_is_set(&constraint->addr) && !prefix_contains(constraint, &given->ipv4))
        log_warning("%sMULTI ERROR: primary virtual IP %s violates tunnel network/netmask "
                    "constraint (%s)",
                    name, ip_text(&given->ipv4).text, prefix_text(constraint).text);
    if (ip_is_set(&given->remote_netmask))
        add(writer, "ifconfig %s %s",
            ip_text(ip_is_set(&own->ifconfig_alias) ? &own->ifconfig_alias : &given->ipv4).text,
            ip_text(&given->remote_netmask).text);
    else
        log_warning("%sMULTI: no --ifconfig-pool netmask parameter is available to push", name);
}

static void add_mtu(struct push_writer *writer, const struct instance *instance, const char *info)
{
    uint32_t most = peer_info_number(info, "IV_MTU");
    int mtu = instance->config->link.tun_mtu;

    if (most)
        add(writer, "tun-mtu %d", mtu);
    if (most && most < (uint32_t)mtu)
        log_warning("%sThe client takes a tun-mtu of at most %u, not %d: add tun-mtu-max %d to its "
                    "configuration",
                    instance->tunnel->name, most, mtu, mtu);
}

static void add_token(struct push_writer *writer, struct instance *instance)
{
    char token[TOKEN_TEXT_SIZE], name[BASE64_TEXT_SIZE(RECORD_NAME_SIZE)];

    if (!passwords_issue_token(instance, token))
        return;
    add(writer, "auth-token %s", token);
    explicit_bzero(token, sizeof(token));
    if (instance->is_renamed) {
        base64_encode(name, instance->username, strnlen(instance->username, RECORD_NAME_SIZE));
        add(writer, "auth-token-user %s", name);
    }
}

// OpenVPN 2.7 goes on with its old name servers after an update of dhcp-option. After one of `dns`
// it also never takes them off its host again.
static bool keeps_dns(const char *info)
{
    char version[64];

    return !peer_info_find(info, "IV_PENSTOCK", version, sizeof(version)) &&
           peer_info_find(info, "IV_VER", version, sizeof(version)) &&
           strncmp(version, "2.", 2) == 0;
}

void pushes_send(struct instance *instance)
{
    const struct config *config = instance->config;
    struct tunnel *tunnel = instance->tunnel;
    const char *info = session_peer(tunnel->session)->info;
    struct push_writer writer;
    int error;

    instance->pushed = true;
    instance->takes_updates = peer_info_number(info, "IV_PROTO") & PROTO_PUSH_UPDATE;
    instance->keeps_dns = keeps_dns(info);
    instance->sent = updates_digest(config);
    push_begin(&writer, tunnel->session);
    for (unsigned i = 0; i < config->server.push.count; i++)
        if (!pushes_withholds(config, config->server.push.items[i]))
            push_add(&writer, config->server.push.items[i]);
    if (config->data.compress_migrate && config->data.framing != FRAMING_NONE)
        push_add(&writer,
                 config->data.framing == FRAMING_STUB_V2 ? "compress stub-v2" : "comp-lzo no");
    add_addresses(&writer, instance);
    add_token(&writer, instance);
    agreement_each_push(&tunnel->agreement, info, push_add, &writer);
    add_mtu(&writer, instance, info);
    error = push_end(&writer);
    explicit_bzero(&writer, sizeof(writer));
    tunnel_save(tunnel);
    if (error) {
        log_warning("%sCannot push this client's options: %s", tunnel->name, strerror(-error));
        instance_close(instance, REASON_CLIENT_SETTINGS);
    } else {
        log_info("%sSENT CONTROL [%s]: 'PUSH_REPLY'", tunnel->name, instance->common_name);
    }
}
