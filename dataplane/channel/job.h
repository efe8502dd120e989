// A burst's cipher work in a form that any thread may run, and more than one at a time.
//
// A job has its own copy of the key, reads its packets where they lie, and writes elsewhere. So a
// thread that stalls in one holds nothing up: the key may step on or be freed, and the job may be
// run again. The packets are numbered already, so each run gives the same nonces the same text.
#pragma once

#include "dataplane/channel/channel.h"

#define JOB_PACKETS 32

struct channel_job;

// Returns NULL on failure. Freeing wipes it, and takes NULL too.
struct channel_job *channel_job_new(void);
void channel_job_free(struct channel_job *job);

// For the thread that owns that half of the key: empties the job and gives it the key. To seal,
// call it between channel_seal_prepare() and channel_seal_finish().
void channel_job_start(struct channel_job *job, const struct channel_key *key, bool seal);
void channel_job_add(struct channel_job *job, const struct channel_packet *packet);
// Wipes the copy. It is due before a key that the job has had is freed.
void channel_job_forget(struct channel_job *job);

// Does what channel_seal_encrypt() or channel_open_decrypt() would. Each packet goes to its place
// in `targets`, and is described in `results`, whose `key` means nothing afterwards.
void channel_job_run(struct crypto *crypto, const struct channel_job *job, uint8_t *const *targets,
                     struct channel_packet *results);
