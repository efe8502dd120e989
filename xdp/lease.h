// A peer's right to receive on the fast path. The XDP program and DPDK's workers both go by it.
//
// About once a second one packet, the sample, is left to the kernel. If it reaches the socket, the
// firewall, IPsec and the reverse-path filter have accepted it, and the worker that reads it renews
// the lease. Without that, and so also while the dataplane is stalled, the kernel gets everything.
#pragma once

#include <linux/types.h>
#include <stdbool.h>

#define LEASE_MS 1850 // the longest that the kernel's verdict on one packet is repeated
#define LEASE_NS (LEASE_MS * 1000000ULL)
#define LEASE_RENEW_MS 1000         // the least age at which it is renewed
#define LEASE_RETRY_NS 100000000ULL // before a sample that has not arrived is followed by another
#define LEASE_MARKED 16             // bytes of payload that tell a sample from other packets

// A way is everything in front of the UDP header that a flow's packets share, apart from their
// addresses. The kernel may accept a flow from one interface, VLAN or router, and not from another.
struct lease_way {
    __u64 way;
    __u64 since_ns; // when its latest accepted sample came
};

// Several threads write it, with no lock. A torn sample fails its check, and so renews nothing.
struct lease {
    __u32 ports;    // a bit for each port on which nothing has to see every packet
    __u32 renew_ns; // the age at which a way is sampled again
    struct lease_way accepted[2];
    struct {
        __u64 way;
        __u64 at_ns; // odd if it is a copy of a packet that was taken
        __u64 check;
    } sample;
};

enum lease_verdict {
    LEASE_PASS, // to the kernel
    LEASE_TAKE,
    LEASE_SAMPLE_NEW, // call lease_sample(), and pass it
    LEASE_SAMPLE_DUE, // likewise, or pass a copy and take it
};

#define LEASE_MIXER 0x9e3779b97f4a7c15ULL

// `macs` and `more_macs` are the frame's first eight and next four bytes.
static inline __u64 lease_way(__u64 macs, __u32 more_macs, __u16 vlan, __u8 ttl, __u32 port)
{
    return macs * LEASE_MIXER + ((__u64)more_macs << 32 | (__u32)vlan << 16 | ttl << 8 | port);
}

// Of the payload's first and second eight bytes.
static inline __u64 lease_mark(__u64 first, __u64 second)
{
    return first * LEASE_MIXER + second;
}

// The time is read before the way and written after it, so a new time never meets an old way.
static inline __u64 lease_age(const volatile struct lease *lease, __u64 way, __u64 now_ns)
{
    __u64 since_ns = lease->accepted[0].since_ns;

    if (lease->accepted[0].way != way) {
        since_ns = lease->accepted[1].since_ns;
        if (lease->accepted[1].way != way)
            return LEASE_NS;
    }
    // Another thread's clock may have been read a little later.
    return now_ns > since_ns ? now_ns - since_ns : 0;
}

static inline enum lease_verdict lease_judge(const volatile struct lease *lease, __u32 port,
                                             __u64 way, __u64 now_ns)
{
    __u64 age_ns = lease_age(lease, way, now_ns);

    if (!(lease->ports >> port & 1))
        return LEASE_PASS;
    if (__builtin_expect(age_ns < lease->renew_ns, 1))
        return LEASE_TAKE;
    if (now_ns < lease->sample.at_ns + LEASE_RETRY_NS)
        return age_ns < LEASE_NS ? LEASE_TAKE : LEASE_PASS;
    return age_ns < LEASE_NS ? LEASE_SAMPLE_DUE : LEASE_SAMPLE_NEW;
}

static inline void lease_sample(volatile struct lease *lease, __u64 way, __u64 mark, __u64 now_ns,
                                bool copy)
{
    __u64 at_ns = (now_ns & ~1ULL) | copy;

    lease->sample.way = way;
    lease->sample.at_ns = at_ns;
    lease->sample.check = mark ^ way ^ at_ns;
}

// A flood that overflows the socket would take samples with it. So for a while after a worker has
// seen an overflow, the socket's filter renews leases too. The entry after the last peer's holds
// that time.
#define LEASE_OVERFLOW_NS 1000000000ULL

static inline void lease_note_overflow(volatile struct lease *spare, __u64 now_ns)
{
    spare->sample.at_ns = now_ns;
}

static inline bool lease_socket_overflows(const volatile struct lease *spare, __u64 now_ns)
{
    return now_ns < spare->sample.at_ns + LEASE_OVERFLOW_NS;
}

// For a packet of this peer's that has reached the socket. Returns true if it is a copy.
static inline bool lease_renew(volatile struct lease *lease, __u64 mark)
{
    __u64 way = lease->sample.way, at_ns = lease->sample.at_ns;
    bool second = lease->accepted[0].way != way &&
                  (lease->accepted[1].way == way ||
                   lease->accepted[1].since_ns < lease->accepted[0].since_ns);

    if (!at_ns || lease->sample.check != (mark ^ way ^ at_ns))
        return false;
    lease->accepted[second].way = way;
    lease->accepted[second].since_ns = at_ns;
    return at_ns & 1;
}
