#include "common/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"

struct ip_addr ip_from_v4(uint32_t value)
{
    value = htonl(value);
    return ip_from_bytes(AF_INET, &value);
}

uint32_t ip_to_v4(const struct ip_addr *addr)
{
    return load_be32(addr->bytes + 12);
}

struct ip_addr ip_add(const struct ip_addr *addr, uint32_t offset)
{
    struct ip_addr sum = *addr;
    int first = 16 - (int)ip_size(addr);
    uint64_t carry = offset;

    for (int i = 15; i >= first; i--) {
        carry += sum.bytes[i];
        sum.bytes[i] = (uint8_t)carry;
        carry >>= 8;
    }
    return sum;
}

int ip_parse(struct ip_addr *addr, const char *text)
{
    int family = strchr(text, ':') ? AF_INET6 : AF_INET;
    uint8_t bytes[16];

    if (inet_pton(family, text, bytes) != 1)
        return -EINVAL;
    *addr = ip_from_bytes(family, bytes);
    return 0;
}

int prefix_parse(struct ip_prefix *prefix, const char *text)
{
    char host[INET6_ADDRSTRLEN] = "";
    size_t size = strcspn(text, "/");
    struct ip_addr addr;

    if (size >= sizeof(host))
        return -EINVAL;
    memcpy(host, text, size);
    if (ip_parse(&addr, host) < 0)
        return -EINVAL;
    *prefix = prefix_of_host(&addr);
    if (text[size] == '\0')
        return 0;

    const char *length = text + size + 1;
    size_t digits = strspn(length, "0123456789");

    if (digits == 0 || digits > 3 || length[digits] != '\0')
        return -EINVAL;
    prefix->length = (uint32_t)strtoul(length, NULL, 10);
    return prefix_is_valid(prefix) ? 0 : -EINVAL;
}

struct ip_prefix prefix_of_host(const struct ip_addr *addr)
{
    return (struct ip_prefix){*addr, ip_size(addr) * 8};
}

struct ip_prefix prefix_network(const struct ip_prefix *prefix)
{
    struct ip_prefix network = *prefix;
    unsigned kept = prefix->length + (ip_is_v4(&prefix->addr) ? 96 : 0);

    for (unsigned i = kept / 8; i < 16; i++)
        network.addr.bytes[i] &= i == kept / 8 ? (uint8_t)(0xff00 >> (kept % 8)) : 0;
    return network;
}

bool prefix_is_valid(const struct ip_prefix *prefix)
{
    return prefix->length <= ip_size(&prefix->addr) * 8;
}

bool prefix_contains(const struct ip_prefix *prefix, const struct ip_addr *addr)
{
    struct ip_prefix ours = prefix_network(prefix);
    struct ip_prefix theirs = prefix_network(&(struct ip_prefix){*addr, prefix->length});

    return ip_is_v4(addr) == ip_is_v4(&prefix->addr) && ip_equal(&ours.addr, &theirs.addr);
}

int netmask_length(uint32_t mask)
{
    int length = __builtin_popcount(mask);

    return mask == netmask_of((unsigned)length) ? length : -EINVAL;
}

uint32_t netmask_of(unsigned length)
{
    return length >= 32 ? UINT32_MAX : ~(UINT32_MAX >> length);
}

int endpoint_from_sockaddr(struct endpoint *endpoint, const void *sockaddr, socklen_t size)
{
    const struct sockaddr_in *v4 = sockaddr;
    const struct sockaddr_in6 *v6 = sockaddr;

    if (size >= sizeof(*v4) && v4->sin_family == AF_INET)
        *endpoint = (struct endpoint){.addr = ip_from_bytes(AF_INET, &v4->sin_addr),
                                      .port = ntohs(v4->sin_port)};
    else if (size >= sizeof(*v6) && v6->sin6_family == AF_INET6)
        *endpoint = (struct endpoint){.addr = ip_from_bytes(AF_INET6, &v6->sin6_addr),
                                      .port = ntohs(v6->sin6_port),
                                      .scope = v6->sin6_scope_id};
    else
        return -EAFNOSUPPORT;
    return 0;
}

socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, int family,
                               struct sockaddr_storage *sockaddr)
{
    struct sockaddr_in *v4 = (struct sockaddr_in *)sockaddr;
    struct sockaddr_in6 *v6 = (struct sockaddr_in6 *)sockaddr;

    if (family == AF_INET6) {
        *v6 = (struct sockaddr_in6){.sin6_family = AF_INET6,
                                    .sin6_port = htons(endpoint->port),
                                    .sin6_scope_id = endpoint->scope};
        memcpy(&v6->sin6_addr, endpoint->addr.bytes, 16);
        return sizeof(*v6);
    }
    if (family != AF_INET || (ip_is_set(&endpoint->addr) && !ip_is_v4(&endpoint->addr)))
        return 0;
    *v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(endpoint->port)};
    memcpy(&v4->sin_addr, endpoint->addr.bytes + 12, 4);
    return sizeof(*v4);
}

struct address_text ip_text(const struct ip_addr *addr)
{
    struct address_text out;

    inet_ntop(ip_family(addr), ip_bytes(addr), out.text, sizeof(out.text));
    return out;
}

struct address_text prefix_text(const struct ip_prefix *prefix)
{
    struct address_text out;

    snprintf(out.text, sizeof(out.text), "%.46s/%u", ip_text(&prefix->addr).text, prefix->length);
    return out;
}

struct address_text endpoint_text(const struct endpoint *endpoint)
{
    struct address_text out;

    snprintf(out.text, sizeof(out.text), ip_is_v4(&endpoint->addr) ? "%.46s:%u" : "[%.46s]:%u",
             ip_text(&endpoint->addr).text, endpoint->port);
    return out;
}

struct address_text mac_text(const uint8_t mac[MAC_SIZE])
{
    struct address_text out;

    snprintf(out.text, sizeof(out.text), "%02x:%02x:%02x:%02x:%02x:%02x", mac[0], mac[1], mac[2],
             mac[3], mac[4], mac[5]);
    return out;
}
