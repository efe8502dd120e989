// Loads and attaches the programs of offload.bpf.c.
// Functions that return int give 0, a descriptor, or a negative errno.
#pragma once

struct sampling;

// Returns NULL and sets errno on failure.
struct sampling *sampling_load(void);
void sampling_free(struct sampling *sampling); // accepts NULL

// The descriptor stays the sampling's. Mapped, it has FLOW_WITNESSES of struct flow_witness.
int sampling_witness_map(const struct sampling *sampling);
void sampling_set_tunnel(struct sampling *sampling, unsigned ifindex);
// Returns a socket on which nothing arrives. The interface is watched for as long as that is open.
int sampling_watch(const struct sampling *sampling, unsigned ifindex);
// Has the frames that are written to `tap` arrive on `nic`. It lasts as long as that TAP device.
int sampling_lead(struct sampling *sampling, unsigned port, unsigned tap, unsigned nic);
