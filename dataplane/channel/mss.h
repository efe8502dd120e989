// The `mssfix` clamp. It checks the packet itself, and leaves alone all but a sound TCP SYN.
#pragma once

#include <stdint.h>

// `mss` is the limit for IPv4, and IPv6 gets 20 less. The TCP checksum must be complete.
void mss_clamp_ip(uint8_t *packet, uint32_t length, uint32_t mss);
// The same for an Ethernet frame, with or without an 802.1Q tag.
void mss_clamp_frame(uint8_t *frame, uint32_t length, uint32_t mss);

// Cheap enough for every packet: the commonest ones cost no call. `mss` may be 0, for no clamp.
static inline void mss_clamp(uint8_t *packet, uint32_t length, uint32_t mss)
{
    // IPv4 without options is passed over unless it is TCP with SYN set.
    if (length < 44 || (packet[0] == 0x45 && (packet[9] != 6 || !(packet[33] & 2))))
        return;
    mss_clamp_ip(packet, length, mss);
}
