#include "control/core/limits.h"

#include <stdlib.h>
#include <sys/param.h>
#include <sys/random.h>

#include "common/util.h"

#define BUCKET_BITS 16
#define BUCKETS (1U << BUCKET_BITS)
#define NETWORK_SHARE 16
#define HANDSHAKES_WHEN_CROWDED 8
#define FAILURES ((struct rate){50, 10})

// Sources that fall in one bucket share its limit. The hash is secret, so nobody can aim for one.
struct limits {
    uint64_t secret[3];
    struct allowance host_replies[BUCKETS], network_replies[BUCKETS], failures[BUCKETS];
    uint16_t handshakes[BUCKETS];
    unsigned handshake_count;
};

bool allowance_take(struct allowance *allowance, struct rate rate, uint64_t now_ms)
{
    if (rate.count == 0)
        return true;

    uint32_t second = (uint32_t)(now_ms / 1000);

    if (allowance->used == 0 || second - allowance->first_second >= MAX(rate.seconds, 1))
        *allowance = (struct allowance){.first_second = second};
    if (allowance->used >= rate.count)
        return false;
    allowance->used++;
    return true;
}

struct limits *limits_new(void)
{
    struct limits *limits = calloc(1, sizeof(*limits));

    if (limits && getrandom(limits->secret, sizeof(limits->secret), 0) != sizeof(limits->secret)) {
        free(limits);
        return NULL;
    }
    return limits;
}

void limits_free(struct limits *limits)
{
    free(limits);
}

// Multiply-shift hashing, which is universal over the two 32-bit halves of `source`.
static unsigned bucket_of(const struct limits *limits, uint64_t source)
{
    const uint64_t *secret = limits->secret;

    return (unsigned)((secret[0] * (source >> 32) + secret[1] * (uint32_t)source + secret[2]) >>
                      (64 - BUCKET_BITS));
}

// An IPv6 host has a whole /64 to choose from.
static uint64_t host_of(const struct ip_addr *addr)
{
    return ip_is_v4(addr) ? ip_to_v4(addr) : load_be64(addr->bytes);
}

bool limits_same_source(const struct ip_addr *a, const struct ip_addr *b)
{
    return host_of(a) == host_of(b);
}

static unsigned host_bucket(const struct limits *limits, const struct ip_addr *addr)
{
    return bucket_of(limits, host_of(addr));
}

static unsigned network_bucket(const struct limits *limits, const struct ip_addr *addr)
{
    return bucket_of(limits, ip_is_v4(addr) ? ip_to_v4(addr) >> 8 : load_be64(addr->bytes) >> 16);
}

bool limits_take_reply(struct limits *limits, const struct ip_addr *source, struct rate rate,
                       uint64_t now_ms)
{
    struct rate shared = {MIN(rate.count, UINT32_MAX / NETWORK_SHARE) * NETWORK_SHARE,
                          rate.seconds};

    return allowance_take(&limits->host_replies[host_bucket(limits, source)], rate, now_ms) &&
           allowance_take(&limits->network_replies[network_bucket(limits, source)], shared, now_ms);
}

void limits_return_reply(struct limits *limits, const struct ip_addr *source)
{
    struct allowance *host = &limits->host_replies[host_bucket(limits, source)];
    struct allowance *network = &limits->network_replies[network_bucket(limits, source)];

    host->used -= host->used > 0;
    network->used -= network->used > 0;
}

bool limits_take_handshake(struct limits *limits, const struct ip_addr *source)
{
    uint16_t *count = &limits->handshakes[host_bucket(limits, source)];

    if (limits->handshake_count >= LIMITS_CROWDED && *count >= HANDSHAKES_WHEN_CROWDED)
        return false;
    ++*count;
    limits->handshake_count++;
    return true;
}

void limits_return_handshake(struct limits *limits, const struct ip_addr *source)
{
    limits->handshakes[host_bucket(limits, source)]--;
    limits->handshake_count--;
}

void limits_note_failure(struct limits *limits, const struct ip_addr *source, uint64_t now_ms)
{
    allowance_take(&limits->failures[host_bucket(limits, source)], FAILURES, now_ms);
}

bool limits_has_failed_often(const struct limits *limits, const struct ip_addr *source,
                             uint64_t now_ms)
{
    struct allowance trial = limits->failures[host_bucket(limits, source)];

    return !allowance_take(&trial, FAILURES, now_ms);
}

bool limits_shut_out(const struct limits *limits, const struct ip_addr *source, uint64_t now_ms)
{
    return limits->handshake_count >= LIMITS_BUSY &&
           limits_has_failed_often(limits, source, now_ms);
}

bool limits_are_exceeded(const struct limits *limits)
{
    return limits->handshake_count > LIMITS_FULL;
}
