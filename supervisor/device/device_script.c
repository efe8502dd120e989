#include "supervisor/device/device_script.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "requests/dns_variables.h"
#include "supervisor/scripts/relay.h"
#include "supervisor/supervisor.h"

static struct address_text netmask_text(unsigned length)
{
    struct ip_addr mask = ip_from_v4(netmask_of(length));

    return ip_text(&mask);
}

static void set_address(struct variables *variables, const char *name, const struct ip_addr *addr)
{
    if (ip_is_set(addr))
        variables_set(variables, name, ip_text(addr).text);
}

static void set_numbered(struct variables *variables, const char *stem, unsigned number,
                         const char *value)
{
    char name[48];

    snprintf(name, sizeof(name), "%s_%u", stem, number);
    variables_add(variables, name, value);
}

static void describe_addresses(struct variables *variables, const struct plan *plan)
{
    set_address(variables, "ifconfig_local", &plan->address4.addr);
    set_address(variables, "ifconfig_remote", &plan->peer4);
    if (ip_is_set(&plan->address4.addr) && !ip_is_set(&plan->peer4))
        variables_set(variables, "ifconfig_netmask", netmask_text(plan->address4.length).text);
    set_address(variables, "ifconfig_ipv6_local", &plan->address6.addr);
    set_address(variables, "ifconfig_ipv6_remote", &plan->peer6);
    if (ip_is_set(&plan->address6.addr))
        variables_printf(variables, "ifconfig_ipv6_netbits", "%u", plan->address6.length);
}

static void describe_route(struct variables *variables, const struct route *route, unsigned number)
{
    bool v4 = ip_is_v4(&route->prefix.addr);
    char metric[16];

    if (v4) {
        set_numbered(variables, "route_network", number, ip_text(&route->prefix.addr).text);
        set_numbered(variables, "route_netmask", number, netmask_text(route->prefix.length).text);
    } else {
        set_numbered(variables, "route_ipv6_network", number, prefix_text(&route->prefix).text);
    }
    set_numbered(variables, v4 ? "route_gateway" : "route_ipv6_gateway", number,
                 ip_text(&route->gateway).text);
    snprintf(metric, sizeof(metric), "%d", route->metric);
    if (route->metric >= 0)
        set_numbered(variables, v4 ? "route_metric" : "route_ipv6_metric", number, metric);
}

static void describe_routes(struct variables *variables, const struct device *device)
{
    const struct routes *routes = &device->routes;
    unsigned counts[2] = {0};

    if (!device->plan->route_count && !device->plan->redirect)
        return;
    variables_set(variables, "route_net_gateway",
                  ip_is_set(&routes->net_gateway) ? ip_text(&routes->net_gateway).text : "0.0.0.0");
    set_address(variables, "route_vpn_gateway", &routes->vpn_gateway);
    for (unsigned i = 0; i <= routes->count; i++) {
        const struct route *route = i ? &routes->items[i - 1] : &routes->pin;

        if (route->listed)
            describe_route(variables, route, ++counts[ip_is_v4(&route->prefix.addr)]);
    }
    if (counts[0])
        set_address(variables, "net_gateway_ipv6", &routes->net_gateway6);
}

static void describe_redirect(struct variables *variables, unsigned redirect)
{
    const char *value = redirect & REDIRECT_BLOCK_LOCAL ? "2" : "1";

    if (redirect & REDIRECT_IPV4)
        variables_set(variables, "route_redirect_gateway_ipv4", value);
    if (redirect & REDIRECT_IPV6)
        variables_set(variables, "route_redirect_gateway_ipv6", value);
}

void device_describe(const struct supervisor *supervisor, struct variables *variables,
                     const char *context, const char *signal)
{
    const struct device *device = &supervisor->device;
    const struct plan *plan = device->plan;
    enum config_dns_updown dns_updown = supervisor->config->hooks.dns_updown;

    variables->unlimited = true;
    variables_merge(variables, plan_text(plan, plan->variables), plan->size - plan->variables);
    if (dns_updown == DNS_UPDOWN_FORCE || dns_updown == DNS_UPDOWN_COMMAND)
        dns_variables_hide(variables);
    variables_set(variables, "dev", device->tun.name);
    variables_set(variables, "dev_type", supervisor->config->tunnel.tap ? "tap" : "tun");
    variables_printf(variables, "tun_mtu", "%u", plan->mtu);
    variables_set(variables, "script_context", context);
    variables_set(variables, "signal", signal);
    describe_addresses(variables, plan);
    if (device->peer.common_name[0])
        variables_set(variables, "common_name", device->peer.common_name);
    if (supervisor->config->client.pull && ip_is_set(&device->peer.remote.addr)) {
        variables_add_endpoint(variables, "trusted", &device->peer.remote);
        variables_add_endpoint(variables, "untrusted", &device->peer.remote);
    }
    if (device->routed) {
        bool only_ipv6 = (plan->redirect & (REDIRECT_IPV4 | REDIRECT_IPV6)) == REDIRECT_IPV6;

        variables_set(variables, "redirect_gateway", plan->redirect && !only_ipv6 ? "1" : "0");
    }
    describe_redirect(variables, plan->redirect);
    describe_routes(variables, device);
}

int device_description(const struct supervisor *supervisor)
{
    int fd = memfd_create("penstock-device", MFD_CLOEXEC);
    struct variables variables = {0};

    device_describe(supervisor, &variables, "init", NULL);
    if (fd < 0 || write(fd, variables.bytes, variables.size) != (ssize_t)variables.size) {
        log_error("Cannot describe the device to the management interface: %m");
        if (fd >= 0)
            close(fd);
        fd = -1;
    }
    variables_clear(&variables);
    return fd;
}

static const char *or_empty(const char *text)
{
    return text ? text : "";
}

struct hook_call *device_run_script(struct supervisor *supervisor, enum hook hook,
                                    const char *context, const char *signal,
                                    void (*done)(void *supervisor, bool accepted, const char *text))
{
    struct variables variables = {0};
    struct hook_request request = {
        .hook = hook, .variables = &variables, .done = done, .arg = supervisor};
    struct hook_call *call;

    device_describe(supervisor, &variables, context, signal);
    if (hook != HOOK_ROUTE_UP) {
        const char *remote = variables_get(&variables, "ifconfig_remote");
        const char *arguments[] = {
            supervisor->device.tun.name,
            or_empty(variables_get(&variables, "tun_mtu")),
            "0",
            or_empty(variables_get(&variables, "ifconfig_local")),
            remote ? remote : or_empty(variables_get(&variables, "ifconfig_netmask")),
            context,
        };

        memcpy(request.arguments, arguments, sizeof(arguments));
    }
    call = hooks_run(hook_relay_hooks(supervisor->scripts.relay), &request);
    variables_clear(&variables);
    return call;
}
