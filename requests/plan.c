#include "requests/plan.h"

#include <errno.h>
#include <event2/buffer.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/config.h"
#include "requests/device_request.h"
#include "requests/variables.h"

#define MIN_MTU 68
#define MAX_MTU 65535
#define MAX_ROUTE_DELAY 86400

static bool is_printable(const char *text)
{
    while ((uint8_t)*text >= ' ' && *text != 0x7f)
        text++;
    return !*text;
}

static void add_variables(struct evbuffer *strings, const struct config *config)
{
    struct variables pushed = {.unlimited = true};

    variables_add_pushed(&pushed, config);
    if (pushed.size)
        evbuffer_add(strings, pushed.bytes, pushed.size);
    variables_clear(&pushed);
}

static struct plan_address convert(const struct config_address *from, struct evbuffer *strings,
                                   size_t start)
{
    struct plan_address address = {.kind = from->kind};

    if (from->kind == ADDRESS_IP)
        address.ip = from->ip;
    if (from->kind == ADDRESS_NAME) {
        address.name = (uint32_t)(start + evbuffer_get_length(strings));
        evbuffer_add(strings, from->name, strlen(from->name) + 1);
    }
    return address;
}

static void fill_addresses(struct plan *plan, const struct config_tunnel *tunnel)
{
    const struct ip_addr *second = &tunnel->ifconfig_remote_netmask;

    if (tunnel->has_lladdr && tunnel->tap)
        memcpy(plan->lladdr, tunnel->lladdr, MAC_SIZE);
    plan->ifconfig_noexec = tunnel->ifconfig_noexec;
    plan->address6 = tunnel->ifconfig_ipv6_local;
    plan->peer6 = tunnel->ifconfig_ipv6_remote;
    if (!ip_is_set(&tunnel->ifconfig_local))
        return;
    plan->address4 = prefix_of_host(&tunnel->ifconfig_local);
    if (!tunnel->tap && tunnel->topology != TOPOLOGY_SUBNET)
        plan->peer4 = *second;
    else // a mask with holes gives a length that plan_is_valid() refuses
        plan->address4.length = (uint32_t)netmask_length(ip_to_v4(second));
}

static void fill(struct plan *plan, const struct config *config, struct evbuffer *strings,
                 size_t start)
{
    const struct config_routes *routes = &config->routes;

    fill_addresses(plan, &config->tunnel);
    plan->gateway4 = convert(&routes->gateway, strings, start);
    plan->gateway6 = routes->ipv6_gateway;
    plan->mtu = (uint32_t)config->link.tun_mtu;
    plan->redirect = routes->redirect;
    plan->route_delay = routes->delay < MAX_ROUTE_DELAY ? routes->delay : MAX_ROUTE_DELAY;
    plan->route_count = routes->list.count;
    for (unsigned i = 0; i < routes->list.count; i++) {
        const struct config_route *from = &routes->list.items[i];
        struct plan_route *to = &plan->routes[i];

        to->network = convert(&from->network, strings, start);
        to->gateway = convert(&from->gateway, strings, start);
        to->ipv6 = from->ipv6;
        to->length = from->length;
        to->metric = from->metric < 0 && routes->metric > 0 ? routes->metric : from->metric;
        to->table = (uint32_t)(from->table < 0 ? routes->table : from->table);
    }
    plan->variables = (uint32_t)(start + evbuffer_get_length(strings));
    add_variables(strings, config);
    plan->size = (uint32_t)(start + evbuffer_get_length(strings));
}

struct plan *plan_build(const struct config *config)
{
    size_t start = sizeof(struct plan) + config->routes.list.count * sizeof(struct plan_route);
    struct evbuffer *strings = evbuffer_new();
    struct plan *head = calloc(1, start), *plan = NULL;

    if (strings && head) {
        fill(head, config, strings, start);
        plan = realloc(head, head->size);
    }
    if (plan)
        evbuffer_remove(strings, (char *)plan + start, plan->size - start);
    else
        free(head);
    if (strings)
        evbuffer_free(strings);
    return plan;
}

static bool is_of_family(const struct ip_addr *addr, bool ipv6)
{
    return !ip_is_set(addr) || ip_is_v4(addr) != ipv6;
}

// Each name must start at *next, where the last one ended. An upgrade copies every name, so a plan
// whose addresses shared one could grow without bound.
static bool address_is_valid(const struct plan *plan, const struct plan_address *address, bool ipv6,
                             size_t *next)
{
    if (address->kind == ADDRESS_NAME) {
        if (address->name != *next || *next >= plan->variables)
            return false;
        *next += strlen(plan_text(plan, address->name)) + 1;
    }
    return address->kind <= ADDRESS_DHCP && is_of_family(&address->ip, ipv6);
}

static bool strings_are_valid(const struct plan *plan, size_t start)
{
    if (plan->variables < start || plan->variables > plan->size ||
        (plan->size > start && *plan_text(plan, plan->size - 1)))
        return false;
    for (uint32_t at = plan->variables; at < plan->size; at += strlen(plan_text(plan, at)) + 1) {
        const char *text = plan_text(plan, at);

        if (!strchr(text, '=') || !variables_may_be_pushed(text) || !is_printable(text))
            return false;
    }
    return true;
}

bool plan_is_valid(const struct plan *plan, size_t size)
{
    size_t next;

    if (size < sizeof(*plan) || size > PLAN_MAX_SIZE || plan->size != size ||
        plan->route_count > (size - sizeof(*plan)) / sizeof(struct plan_route))
        return false;
    next = sizeof(*plan) + plan->route_count * sizeof(struct plan_route);
    if (!strings_are_valid(plan, next) || !address_is_valid(plan, &plan->gateway4, false, &next))
        return false;
    for (uint32_t i = 0; i < plan->route_count; i++) {
        const struct plan_route *route = &plan->routes[i];

        if (route->length > (route->ipv6 ? 128U : 32U) || route->metric < -1 ||
            !address_is_valid(plan, &route->network, route->ipv6, &next) ||
            !address_is_valid(plan, &route->gateway, route->ipv6, &next))
            return false;
    }
    return is_of_family(&plan->address4.addr, false) && plan->address4.length <= 32 &&
           is_of_family(&plan->address6.addr, true) && plan->address6.length <= 128 &&
           is_of_family(&plan->peer4, false) && is_of_family(&plan->peer6, true) &&
           is_of_family(&plan->gateway6, true) && next == plan->variables && plan->mtu >= MIN_MTU &&
           plan->mtu <= MAX_MTU && plan->route_delay <= MAX_ROUTE_DELAY;
}

bool plan_keeps_to_tables(const struct plan *plan, const struct config *config)
{
    const struct config_routes *routes = &config->routes;

    for (uint32_t i = 0; i < plan->route_count; i++) {
        int64_t table = plan->routes[i].table;

        if (table && table != routes->table &&
            (i >= routes->list.count || table != routes->list.items[i].table))
            return false;
    }
    return true;
}

struct plan *plan_read(int fd)
{
    struct stat status;
    struct plan *plan;

    if (fcntl(fd, F_GET_SEALS) < 0 || fstat(fd, &status) < 0 || status.st_size > PLAN_MAX_SIZE)
        return NULL;
    plan = malloc((size_t)status.st_size + 1);
    if (plan && pread(fd, plan, (size_t)status.st_size, 0) == status.st_size &&
        plan_is_valid(plan, (size_t)status.st_size))
        return plan;
    free(plan);
    return NULL;
}

const struct plan_address *plan_address_at(const struct plan *plan, unsigned index)
{
    if (index / 2 < plan->route_count)
        return index % 2 ? &plan->routes[index / 2].gateway : &plan->routes[index / 2].network;
    return index == 2 * plan->route_count ? &plan->gateway4 : NULL;
}

bool plan_equal(const struct plan *one, const struct plan *other)
{
    return one->size == other->size && memcmp(one, other, one->size) == 0;
}

bool plan_has_same_device(const struct plan *one, const struct plan *other)
{
    struct plan fixed = *one;

    fixed.size = other->size;
    fixed.variables = other->variables;
    fixed.gateway4 = other->gateway4;
    fixed.gateway6 = other->gateway6;
    fixed.redirect = other->redirect;
    fixed.route_count = other->route_count;
    return memcmp(&fixed, other, sizeof(fixed)) == 0;
}

int device_request_send(struct ipc *ipc, const struct config *config, const struct endpoint *remote,
                        const char *common_name)
{
    struct msg_device request = {.sndbuf = config->socket.sndbuf, .rcvbuf = config->socket.rcvbuf};
    struct plan *plan = plan_build(config);
    int fd = memfd_create("penstock-plan", MFD_CLOEXEC);
    int error = fd < 0 ? -errno : -ENOMEM;

    if (remote)
        request.remote = *remote;
    snprintf(request.common_name, sizeof(request.common_name), "%s",
             common_name ? common_name : "");
    if (plan && fd >= 0 && write(fd, plan, plan->size) == (ssize_t)plan->size)
        error =
            ipc_send_message(ipc, &(struct ipc_message){MSG_DEVICE_UP, &request, sizeof(request),
                                                        .fds = &fd, .fd_count = 1});
    if (fd >= 0)
        close(fd);
    free(plan);
    return error;
}
