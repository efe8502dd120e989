#include "common/messages/counters.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

const struct counter_name drop_names[DROP_COUNT] = {
    [DROP_NONE] = {"none", "not dropped"},
    [DROP_MALFORMED] = {"malformed", "too short or misshapen for a data packet"},
    [DROP_UNKNOWN_PEER] = {"unknown_peer", "no peer has this peer-id or address"},
    [DROP_UNKNOWN_KEY] = {"unknown_key", "the peer has no such key id or epoch"},
    [DROP_AUTHENTICATION] = {"authentication", "the tag or HMAC is wrong"},
    [DROP_REPLAY] = {"replay", "seen before, or behind the replay window"},
    [DROP_WRONG_ENDPOINT] = {"wrong_endpoint", "from an address that the peer may not move to"},
    [DROP_COMPRESSION] = {"compression", "wrong compression framing, or does not decompress"},
    [DROP_FRAGMENT] = {"fragment", "a bad or abandoned piece under the fragment directive"},
    [DROP_NOT_IP] = {"not_ip", "the inner packet is not valid IP or Ethernet"},
    [DROP_BAD_SOURCE] = {"bad_source", "the inner source address is not the sender's"},
    [DROP_MAC_LIMIT] = {"mac_limit", "the client has too many MAC addresses"},
    [DROP_VLAN] = {"vlan", "its 802.1Q tag, or the lack of one, is not accepted"},
    [DROP_IPV6_BLOCKED] = {"ipv6_blocked", "refused under block-ipv6"},
    [DROP_RECURSIVE] = {"recursive", "the route to the peer itself leads into the tunnel"},
    [DROP_NO_ROUTE] = {"no_route", "no peer owns the inner destination"},
    [DROP_NO_KEY] = {"no_key", "the peer has no sending key or no address yet"},
    [DROP_KEY_EXHAUSTED] = {"key_exhausted", "the key has reached its hard limit"},
    [DROP_TOO_BIG] = {"too_big", "larger than the tunnel or the path carries"},
    [DROP_BAD_OFFLOAD] = {"bad_offload", "the kernel asked for an offload that cannot be done"},
    [DROP_NO_BUFFER] = {"no_buffer", "the packet pool is empty"},
    [DROP_HANDOFF_FULL] = {"handoff_full", "the worker that owns the peer is behind"},
    [DROP_PORT_RECEIVE] = {"port_receive", "a port's receive queue overflowed"},
    [DROP_PORT_FULL] = {"port_full", "a port's transmit queue is full, or its link is down"},
    [DROP_NOT_OURS] = {"not_ours", "taken from a port under a rule that has since gone"},
    [DROP_MIRROR] = {"mirror", "over the limit on the host's traffic from a DPDK port"},
    [DROP_SOCKET] = {"socket", "the kernel's UDP socket refused it"},
    [DROP_STREAM_FULL] = {"stream_full", "the peer's TCP connection is stalled or closed"},
    [DROP_HOST] = {"host", "the TUN or TAP device is absent or refused it"},
    [DROP_SHAPER] = {"shaper", "over the shaper's rate"},
    [DROP_CONTROL_BUSY] = {"control_busy", "meant for the control process, which is behind"},
    [DROP_QUEUE] = {"queue", "its flow from the tunnel device had too much waiting"},
};

const char *const way_names[WAY_COUNT] = {
    [WAY_FAST] = "fast",     [WAY_SOCKET] = "socket", [WAY_STREAM] = "stream", [WAY_HOST] = "host",
    [WAY_BYPASS] = "bypass", [WAY_MIRROR] = "mirror", [WAY_FLOW] = "flow",
};

static size_t counters_size(uint32_t max_peers)
{
    return sizeof(struct counters) + max_peers * sizeof(struct peer_counters);
}

int counters_create(uint32_t max_peers)
{
    int fd = memfd_create("penstock-counters", MFD_CLOEXEC | MFD_ALLOW_SEALING);

    if (fd < 0)
        return -errno;
    // Sealed, or one process could shrink it and make the others fault.
    if (ftruncate(fd, (off_t)counters_size(max_peers)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0) {
        int error = -errno;

        close(fd);
        return error;
    }
    return fd;
}

struct counters *counters_map(int fd, uint32_t max_peers, int protection)
{
    struct stat status;
    void *memory;

    if (fstat(fd, &status) < 0 || (size_t)status.st_size < counters_size(max_peers))
        return NULL;
    memory = mmap(NULL, counters_size(max_peers), protection, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void counters_unmap(struct counters *counters, uint32_t max_peers)
{
    if (counters)
        munmap(counters, counters_size(max_peers));
}
