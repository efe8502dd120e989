// The Internet checksum. A sum is a 64-bit accumulator of words as they lie in memory, so a folded
// one is stored with memcpy or into a header's field, with no byte swap. Sums may be added to each
// other. Every part of a message but the last must have an even length, and none is over 128 KB.
#pragma once

#include <endian.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

uint64_t checksum_sum(const void *data, uint32_t length);
// Copies and sums in one pass. The two areas must not overlap.
uint64_t checksum_copy(void *to, const void *from, uint32_t length);

// Makes both use SSE2 alone, or again the widest instructions that the CPU has.
void checksum_set_narrow(int narrow);

static inline uint16_t checksum_fold(uint64_t sum)
{
    sum = (sum >> 32) + (uint32_t)sum;
    sum = (sum >> 16) + (uint16_t)sum;
    sum = (sum >> 16) + (uint16_t)sum;
    return (uint16_t)((sum >> 16) + sum);
}

// The value for the checksum field, which was summed as zero. Over a sound message it gives 0.
static inline uint16_t checksum_finish(uint64_t sum)
{
    return (uint16_t)~checksum_fold(sum);
}

// UDP keeps 0 to mean that there is no checksum.
static inline uint16_t checksum_finish_udp(uint64_t sum)
{
    uint16_t value = checksum_finish(sum);

    return value ? value : 0xffff;
}

// For headers: `length` is a multiple of 4.
static inline uint64_t checksum_sum_words(const void *data, uint32_t length)
{
    uint64_t sum = 0;

    for (uint32_t at = 0; at < length; at += 4) {
        uint32_t word;

        memcpy(&word, (const uint8_t *)data + at, sizeof(word));
        sum += word;
    }
    return sum;
}

// For an IPv4 header with no options. Its sum is not 0, so a multiple of 0xffff folds to 0xffff.
static inline bool checksum_ip4_holds(const uint8_t *ip)
{
    uint64_t words[2], sum;
    uint32_t last;

    memcpy(words, ip, sizeof(words));
    memcpy(&last, ip + sizeof(words), sizeof(last));

    uint64_t carry = __builtin_add_overflow(words[0], words[1], &sum);

    carry = __builtin_add_overflow(sum, last + carry, &sum);
    return (sum + carry) % 0xffff == 0;
}

// The pseudo-header for `length` bytes of TCP, UDP or ICMPv6 under the IPv4 or IPv6 header `ip`.
static inline uint64_t checksum_pseudo(const void *ip, uint8_t protocol, uint32_t length)
{
    const uint8_t *header = ip;
    uint64_t sum = header[0] >> 4 == 4 ? checksum_sum_words(header + 12, 8)
                                       : checksum_sum_words(header + 8, 32);

    return sum + htobe32(protocol) + htobe32(length);
}

// Corrects the checksum at `field` for an aligned word that changed, both as they lie in memory.
static inline void checksum_replace(void *field, uint16_t before, uint16_t after)
{
    uint16_t value;

    memcpy(&value, field, sizeof(value));
    value = checksum_finish((uint64_t)(uint16_t)~value + (uint16_t)~before + after);
    memcpy(field, &value, sizeof(value));
}
