// IP addresses, prefixes and endpoints of either family. The structs have no hidden padding, so
// they serve as hash keys and in messages.
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/socket.h>

#define MAC_SIZE 6

// IPv4 is held in its mapped form, ::ffff:a.b.c.d. All zeros means "not set".
struct ip_addr {
    uint8_t bytes[16];
};

struct ip_prefix {
    struct ip_addr addr;
    uint32_t length; // in the address's own family: at most 32 for IPv4
};

struct endpoint {
    struct ip_addr addr;
    uint16_t port; // host order
    uint16_t zero;
    uint32_t scope; // the interface of an IPv6 link-local address, or under same-interface; else 0
};

// Returned by value, so that a call can sit in an argument list: ip_text(&addr).text
struct address_text {
    char text[64];
};

static inline bool ip_is_v4(const struct ip_addr *addr)
{
    return memcmp(addr->bytes, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12) == 0;
}

static inline bool ip_equal(const struct ip_addr *a, const struct ip_addr *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static inline bool ip_is_set(const struct ip_addr *addr)
{
    return !ip_equal(addr, &(struct ip_addr){{0}});
}

static inline int ip_family(const struct ip_addr *addr)
{
    return ip_is_v4(addr) ? AF_INET : AF_INET6;
}

// The address as it stands in a packet or a netlink attribute: ip_size() bytes at ip_bytes().
static inline const uint8_t *ip_bytes(const struct ip_addr *addr)
{
    return addr->bytes + (ip_is_v4(addr) ? 12 : 0);
}

static inline unsigned ip_size(const struct ip_addr *addr)
{
    return ip_is_v4(addr) ? 4 : 16;
}

static inline struct ip_addr ip_from_bytes(int family, const void *bytes)
{
    // Built in a register and stored whole, because the packet path reads it back at once.
    uint32_t __attribute__((vector_size(16))) words;
    struct ip_addr addr;
    uint32_t v4;

    if (family == AF_INET) {
        memcpy(&v4, bytes, sizeof(v4));
        words = (__typeof__(words)){0, 0, htobe32(0xffff), v4};
    } else {
        memcpy(&words, bytes, sizeof(words));
    }
    memcpy(&addr, &words, sizeof(addr));
    return addr;
}

static inline bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

// IPv4 as a number in host order.
struct ip_addr ip_from_v4(uint32_t value);
uint32_t ip_to_v4(const struct ip_addr *addr);
struct ip_addr ip_add(const struct ip_addr *addr, uint32_t offset);

// Numeric forms only. Both return 0 or -EINVAL. A prefix with no "/length" is a single host.
int ip_parse(struct ip_addr *addr, const char *text);
int prefix_parse(struct ip_prefix *prefix, const char *text);

struct ip_prefix prefix_of_host(const struct ip_addr *addr);
struct ip_prefix prefix_network(const struct ip_prefix *prefix); // host bits cleared
bool prefix_is_valid(const struct ip_prefix *prefix);
bool prefix_contains(const struct ip_prefix *prefix, const struct ip_addr *addr);
int netmask_length(uint32_t mask); // or -EINVAL if it has holes
uint32_t netmask_of(unsigned length);

// Returns 0, or -EAFNOSUPPORT for another family or a short address.
int endpoint_from_sockaddr(struct endpoint *endpoint, const void *sockaddr, socklen_t size);
// For a socket of `family`; AF_INET6 takes IPv4 too. Returns the size, or 0 if it cannot be said.
socklen_t endpoint_to_sockaddr(const struct endpoint *endpoint, int family,
                               struct sockaddr_storage *sockaddr);

struct address_text ip_text(const struct ip_addr *addr);
struct address_text prefix_text(const struct ip_prefix *prefix);
struct address_text endpoint_text(const struct endpoint *endpoint); // a.b.c.d:p or [a::b]:p
struct address_text mac_text(const uint8_t mac[MAC_SIZE]);
