// Looking up the host names in a client's ifconfig-push and ifconfig-ipv6-push.
#include <errno.h>
#include <sys/socket.h>

#include "control/auth/primitives.h"
#include "control/core/requests.h"
#include "control/server/login.h"

static struct ip_addr *address_of(struct config_instance *wanted, unsigned which)
{
    struct ip_addr *addresses[PUSH_ADDRESS_COUNT] = {
        [PUSH_LOCAL] = &wanted->ifconfig_local,
        [PUSH_REMOTE_NETMASK] = &wanted->ifconfig_remote_netmask,
        [PUSH_ALIAS] = &wanted->ifconfig_alias,
        [PUSH_IPV6_LOCAL] = &wanted->ifconfig_ipv6_local.addr,
        [PUSH_IPV6_REMOTE] = &wanted->ifconfig_ipv6_remote,
    };

    return addresses[which];
}

uint64_t names_digest(const struct config *config)
{
    uint64_t digest = 0;

    for (unsigned i = 0; i < PUSH_ADDRESS_COUNT; i++) {
        const char *name = config->instance.names[i];
        uint64_t words[SHA256_SIZE / sizeof(uint64_t)];

        if (name && primitive_sha256(name, strlen(name), (uint8_t *)words) == 0)
            digest ^= words[0] + i;
    }
    return digest;
}

static void on_resolved(void *arg, const struct msg_resolved *resolved)
{
    struct instance *instance = arg;
    struct login *login = instance->login;
    const struct ip_addr *found = &resolved->addresses[0].addr;

    login->answer = ANSWER_UNASKED;
    // After a reload, the step starts again with the names that there are now.
    if (login->names == names_digest(instance->config)) {
        if (resolved->error || !resolved->count || !ip_is_set(found)) {
            log_warning("%sMULTI: cannot resolve the client's address '%s': %s",
                        instance->tunnel->name, instance->config->instance.names[login->name],
                        resolved->error == ENOENT ? "no such name" : strerror(resolved->error));
            login->answer = ANSWER_NO;
        } else {
            *address_of(&instance->config->instance, login->name) = *found;
        }
    }
    login_continue(instance);
}

enum outcome names_resolve(struct instance *instance)
{
    struct config_instance *wanted = &instance->config->instance;
    struct login *login = instance->login;

    // An address from the pool could escape the rules that are written for this client's own.
    if (login->answer == ANSWER_NO)
        return login_put_off(instance, REASON_NAME_LOOKUP,
                             "The server cannot look up your address");
    for (unsigned i = 0; i < PUSH_ADDRESS_COUNT; i++) {
        if (!wanted->names[i] || ip_is_set(address_of(wanted, i)))
            continue;
        login->name = i;
        login->names = names_digest(instance->config);
        login->answer = ANSWER_AWAITED;
        request_resolve(instance->server->control, wanted->names[i],
                        i < PUSH_IPV6_LOCAL ? AF_INET : AF_INET6, on_resolved, instance);
        return STEP_WAITING;
    }
    instance->address_names = names_digest(instance->config);
    return STEP_PASSED;
}

enum outcome names_preview(struct instance *instance)
{
    if (instance->login->answer == ANSWER_NO ||
        !hooks_want(instance->server->control->hooks, HOOK_CLIENT_CONNECT))
        return STEP_PASSED;
    return names_resolve(instance);
}
