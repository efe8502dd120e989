// The server as the management interface sees it: its commands, and the >CLIENT notices.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/management/management.h"
#include "control/server/login.h"

#define KID_OF_FIRST_KEY 1

static unsigned client_count(void *server)
{
    return ((struct server *)server)->client_count;
}

static void each_bytecount(void *arg)
{
    const struct server *server = arg;
    const struct instance *instance;

    TAILQ_FOREACH (instance, &server->instances, next) {
        if (!instance->admitted || instance->retired)
            continue;

        struct tunnel_traffic traffic = tunnel_traffic(instance->tunnel);

        management_bytecount(server->control->management, instance->id, traffic.bytes_received,
                             traffic.bytes_sent);
    }
}

// As in OpenVPN, the client is not told, and finds out by its own timeout.
static unsigned kill_matching(struct server *server, const char *name,
                              const struct endpoint *address, bool udp, bool tcp)
{
    struct instance *instance;
    unsigned count = 0;

    TAILQ_FOREACH (instance, &server->instances, next) {
        if (instance->retired || !(instance->config->link.transport == TRANSPORT_UDP ? udp : tcp) ||
            !(name ? instance->common_name && strcmp(instance->common_name, name) == 0
                   : endpoint_equal(&instance->address, address)))
            continue;
        log_notice("%sSIGTERM[soft,] received, client-instance exiting", instance->tunnel->name);
        instance_close(instance, REASON_KICKED);
        count++;
    }
    return count;
}

static unsigned kill_name(void *server, const char *common_name)
{
    return kill_matching(server, common_name, NULL, true, true);
}

static unsigned kill_address(void *server, const struct endpoint *address, bool udp, bool tcp)
{
    return kill_matching(server, NULL, address, udp, tcp);
}

static bool client_kill(void *server, uint64_t cid, const char *message)
{
    struct instance *instance = instance_by_id(server, cid);

    if (instance)
        instance_dismiss(instance, REASON_KICKED, message);
    return instance;
}

static struct instance *find_asking(const struct server *server, uint64_t cid, uint32_t kid)
{
    struct instance *instance = instance_by_id(server, cid);
    const struct login *login = instance ? instance->login : NULL;

    return login && login->asks_management && login->attempt + KID_OF_FIRST_KEY == kid ? instance
                                                                                       : NULL;
}

static bool client_auth(void *server, uint64_t cid, uint32_t kid, const char *config)
{
    struct instance *instance = find_asking(server, cid, kid);

    if (!instance)
        return false;
    instance->login->asks_management = false;
    instance->login->from_management = strdup(config);
    login_take_answer(instance, instance->login->from_management != NULL, "");
    return true;
}

static bool client_deny(void *server, uint64_t cid, uint32_t kid, const char *reason,
                        const char *client_reason)
{
    struct instance *instance = find_asking(server, cid, kid);

    if (!instance)
        return false;
    log_notice("%sMULTI: connection rejected: %s, CLI:%s", instance->tunnel->name, reason,
               client_reason ? client_reason : "[NULL]");
    instance->login->asks_management = false;
    login_take_answer(instance, false, client_reason ? client_reason : "");
    return true;
}

static bool client_pending(void *server, uint64_t cid, uint32_t kid, const char *extra,
                           unsigned seconds)
{
    struct instance *instance = find_asking(server, cid, kid);

    return instance && passwords_send_pending(instance, seconds, extra) == 0;
}

static unsigned push_update(void *arg, const uint64_t *cid, const char *options)
{
    struct server *server = arg;
    struct instance *instance;
    unsigned count = 0;

    if (cid) {
        instance = instance_by_id(server, *cid);
        return instance && updates_order(instance, options);
    }
    TAILQ_FOREACH (instance, &server->instances, next)
        count += updates_order(instance, options);
    return count;
}

void managed_open(struct server *server)
{
    static const struct management_role role = {
        .client_count = client_count,
        .each_bytecount = each_bytecount,
        .kill_name = kill_name,
        .kill_address = kill_address,
        .client_kill = client_kill,
        .client_auth = client_auth,
        .client_deny = client_deny,
        .client_pending = client_pending,
        .push_update = push_update,
    };

    management_set_role(server->control->management, &role, server);
}

void managed_set_state(struct server *server, const char *name, const char *detail)
{
    const struct config_tunnel *device = &server->control->config->tunnel;
    struct management_state state = {name, detail};

    if (strcmp(name, "RECONNECTING") != 0) {
        state.address4 = device->ifconfig_local;
        state.address6 = device->ifconfig_ipv6_local.addr;
    }
    management_set_state(server->control->management, &state);
}

static void add_daemon_variables(struct variables *variables, const struct server *server)
{
    const struct control *control = server->control;
    const struct config_tunnel *device = &control->config->tunnel;
    bool has_netmask = device->tap || device->topology == TOPOLOGY_SUBNET;

    variables_add_config(variables, control->config, control->daemon_pid, control->start_time);
    variables_set(variables, "dev", server->device_name);
    variables_set(variables, "dev_type", device->tap ? "tap" : "tun");
    variables_printf(variables, "tun_mtu", "%d", control->config->link.tun_mtu);
    if (ip_is_set(&device->ifconfig_local)) {
        variables_set(variables, "ifconfig_local", ip_text(&device->ifconfig_local).text);
        variables_set(variables, has_netmask ? "ifconfig_netmask" : "ifconfig_remote",
                      ip_text(&device->ifconfig_remote_netmask).text);
    }
}

static void send_notice(const struct instance *instance, const char *notice,
                        const struct variables *own)
{
    const struct server *server = instance->server;
    struct management *management = server->control->management;
    struct variables all = {0};

    if (!management_is_connected(management))
        return;
    if (!instance->retired)
        variables_printf(&all, "n_clients", "%u", server->client_count);
    add_daemon_variables(&all, server);
    variables_merge(&all, own->bytes, own->size);
    management_notify(management, "CLIENT:%s", notice);
    for (const char *entry = NULL; (entry = variables_next(&all, entry));) {
        int length = (int)strcspn(entry, "=");
        char name[256];

        snprintf(name, sizeof(name), "%.*s", length, entry);
        management_variable(management, name, entry + length + 1);
    }
    management_variables_end(management);
    variables_clear(&all);
}

void managed_ask(struct instance *instance, const struct variables *variables)
{
    struct login *login = instance->login;
    char notice[64];

    login->asks_management = true;
    login->answer = ANSWER_AWAITED;
    instance->announced = true;
    snprintf(notice, sizeof(notice), "%s,%" PRIu64 ",%u", login->is_first ? "CONNECT" : "REAUTH",
             instance->id, login->attempt + KID_OF_FIRST_KEY);
    send_notice(instance, notice, variables);
}

void managed_tell_response(const struct instance *instance, const char *response)
{
    char notice[SESSION_MESSAGE_MAX + 64];

    snprintf(notice, sizeof(notice), "CR_RESPONSE,%" PRIu64 ",%u,%s", instance->id,
             instance->login->attempt + KID_OF_FIRST_KEY, response);
    send_notice(instance, notice, &instance->tunnel->variables);
}

void managed_tell_address(const struct instance *instance, const struct route_key *key)
{
    bool is_primary = ip_is_set(&key->prefix.addr) &&
                      (ip_equal(&key->prefix.addr, &instance->assignment.ipv4) ||
                       ip_equal(&key->prefix.addr, &instance->assignment.ipv6.addr));

    if (instance->announced)
        management_notify(instance->server->control->management, "CLIENT:ADDRESS,%" PRIu64 ",%s,%d",
                          instance->id, route_text(key).text, is_primary);
}

void managed_tell(const struct instance *instance, const char *event)
{
    char notice[64];

    snprintf(notice, sizeof(notice), "%s,%" PRIu64, event, instance->id);
    send_notice(instance, notice, &instance->tunnel->variables);
}
