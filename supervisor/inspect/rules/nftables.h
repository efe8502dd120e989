// Reads nftables: the chains that a flow's later packets can reach, and their sets.
#pragma once

#include "supervisor/inspect/rules/nft_copy.h"

// Replaces `copy`. A kernel without nftables gives an empty one. It gives up once `bytes` exceeds
// `max_bytes`. It takes `trusted`, which is NULL or of another copy, to hold still. Any thread may
// call it. Forward chains, which can be most of a rule set, are read only with `forwarding`.
void nftables_read(struct nftables *copy, const struct plain_set *trusted, bool forwarding,
                   size_t max_bytes);
// Whether a device that a chain is hooked to may have another name by now.
bool nftables_may_misname_device(const struct nftables *copy);
unsigned nftables_count_owned(void);
