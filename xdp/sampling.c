#include "xdp/sampling.h"

#include <bpf/libbpf.h>
#include <endian.h>
#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "xdp/maps.h"
#include "xdp/offload.skel.h"
#include "xdp/steering.h"

struct sampling {
    struct offload *programs;
};

struct sampling *sampling_load(void)
{
    struct sampling *sampling = malloc(sizeof(*sampling));

    steering_quiet_library();
    if (sampling && (sampling->programs = offload__open_and_load()))
        return sampling;
    free(sampling);
    return NULL;
}

void sampling_free(struct sampling *sampling)
{
    if (sampling)
        offload__destroy(sampling->programs);
    free(sampling);
}

int sampling_witness_map(const struct sampling *sampling)
{
    return bpf_map__fd(sampling->programs->maps.witnesses);
}

void sampling_set_tunnel(struct sampling *sampling, unsigned ifindex)
{
    sampling->programs->bss->settings.tunnel = ifindex;
}

int sampling_watch(const struct sampling *sampling, unsigned ifindex)
{
    struct sockaddr_ll address = {AF_PACKET, htobe16(ETH_P_ALL), (int)ifindex};
    int filter = bpf_program__fd(sampling->programs->progs.penstock_leaving);
    int fd = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0), error;

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_ATTACH_BPF, &filter, sizeof(filter)) == 0 &&
        bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    error = -errno;
    if (fd >= 0)
        close(fd);
    return error;
}

int sampling_lead(struct sampling *sampling, unsigned port, unsigned tap, unsigned nic)
{
    LIBBPF_OPTS(bpf_tc_hook, hook, .ifindex = (int)tap, .attach_point = BPF_TC_INGRESS);
    LIBBPF_OPTS(bpf_tc_opts, filter,
                .prog_fd = bpf_program__fd(sampling->programs->progs.penstock_door));
    int error = bpf_tc_hook_create(&hook);

    sampling->programs->bss->settings.doors[port] = (struct offload_door){tap, nic};
    return error ? error : bpf_tc_attach(&hook, &filter);
}
