#include "supervisor/upgrade/handed_plan.h"

#include <stdlib.h>

static struct handed_address address_to_handed(const struct plan *plan,
                                               const struct plan_address *address)
{
    return (struct handed_address){
        address->kind, address->kind == ADDRESS_NAME ? plan_text(plan, address->name) : "",
        address->ip};
}

struct handed_plan *plan_to_handed(struct codec_memory *memory, const struct plan *plan)
{
    struct handed_plan *handed = codec_allocate(memory, 1, sizeof(*handed));
    struct handed_route *routes = codec_allocate(memory, plan->route_count, sizeof(*routes));

    if (!handed || !routes)
        return NULL;
    for (uint32_t i = 0; i < plan->route_count; i++) {
        const struct plan_route *route = &plan->routes[i];

        routes[i] = (struct handed_route){address_to_handed(plan, &route->network),
                                          address_to_handed(plan, &route->gateway),
                                          route->ipv6,
                                          route->length,
                                          route->metric,
                                          route->table};
    }
    handed->fixed = *plan;
    handed->gateway4 = address_to_handed(plan, &plan->gateway4);
    handed->routes = routes;
    handed->route_count = plan->route_count;
    handed->variables = plan_text(plan, plan->variables);
    handed->variables_size = plan->size - plan->variables;
    return handed;
}

static size_t name_size(const struct handed_address *address)
{
    return address->kind == ADDRESS_NAME ? strlen(address->name) + 1 : 0;
}

// Returns where the bytes have gone.
static uint32_t append(struct plan *plan, const char *bytes, size_t size)
{
    memcpy((char *)plan + plan->size, bytes, size);
    plan->size += size;
    return plan->size - size;
}

static struct plan_address address_from_handed(struct plan *plan,
                                               const struct handed_address *address)
{
    size_t size = name_size(address);

    return (struct plan_address){address->kind, size ? append(plan, address->name, size) : 0,
                                 address->ip};
}

struct plan *plan_from_handed(const struct handed_plan *handed)
{
    size_t start = sizeof(struct plan) + handed->route_count * sizeof(struct plan_route);
    size_t size = start + name_size(&handed->gateway4) + handed->variables_size;
    struct plan *plan;

    for (size_t i = 0; i < handed->route_count; i++)
        size += name_size(&handed->routes[i].network) + name_size(&handed->routes[i].gateway);
    plan = size <= PLAN_MAX_SIZE ? calloc(1, size) : NULL;
    if (!plan)
        return NULL;
    *plan = handed->fixed;
    plan->size = start;
    plan->route_count = handed->route_count;
    plan->gateway4 = address_from_handed(plan, &handed->gateway4);
    for (size_t i = 0; i < handed->route_count; i++) {
        const struct handed_route *from = &handed->routes[i];
        struct plan_route *to = &plan->routes[i];

        *to = (struct plan_route){.ipv6 = from->ipv6, from->length, from->metric, from->table};
        to->network = address_from_handed(plan, &from->network);
        to->gateway = address_from_handed(plan, &from->gateway);
    }
    plan->variables = append(plan, handed->variables, handed->variables_size);
    if (plan_is_valid(plan, size))
        return plan;
    free(plan);
    return NULL;
}
