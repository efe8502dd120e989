#include "dataplane/channel/job.h"

#include <assert.h>
#include <stdlib.h>

#include "dataplane/channel/epoch.h"

static_assert(JOB_PACKETS <= KEY_BATCH, "a job goes through the cipher at once");

struct channel_job {
    // What `key` is a copy of. An unchanged copy stays in the caches of those who read it.
    const struct channel_key *original;
    uint64_t epoch;
    bool seal;
    unsigned count;
    uint32_t lengths[JOB_PACKETS];
    const uint8_t *sources[JOB_PACKETS];
    struct channel_key key; // one half's cipher, and none of its counters
    struct cbc_spare spare;
};

struct channel_job *channel_job_new(void)
{
    struct channel_job *job = aligned_alloc(CACHE_LINE, sizeof(*job));

    if (job)
        memset(job, 0, offsetof(struct channel_job, spare));
    return job;
}

void channel_job_free(struct channel_job *job)
{
    if (job)
        channel_job_forget(job);
    free(job);
}

static void copy_secret(struct channel_job *job, union secret *to, const union secret *from,
                        enum layout layout)
{
    if (layout < LAYOUT_CBC)
        to->aead = from->aead;
    else
        cbc_key_copy(&to->cbc, &job->spare, &from->cbc);
}

void channel_job_start(struct channel_job *job, const struct channel_key *key, bool seal)
{
    uint64_t epoch =
        counter_get(seal ? &key->send.position : &key->receive.window.highest) >> EPOCH_SHIFT;
    struct send_half *send = &job->key.send;
    struct receive_half *receive = &job->key.receive;

    job->count = 0;
    if (job->original == key && job->epoch == epoch && job->seal == seal)
        return;
    channel_job_forget(job);
    job->original = key;
    job->epoch = epoch;
    job->seal = seal;
    if (seal) {
        send->layout = key->send.layout;
        send->cipher = key->send.cipher;
        send->digest = key->send.digest;
        send->header_size = key->send.header_size;
        memcpy(send->iv, key->send.iv, AEAD_NONCE);
        copy_secret(job, &send->secret, &key->send.secret, send->layout);
    } else {
        receive->layout = key->receive.layout;
        receive->cipher = key->receive.cipher;
        receive->digest = key->receive.digest;
        memcpy(receive->iv, key->receive.iv, AEAD_NONCE);
        copy_secret(job, &receive->secret, &key->receive.secret, receive->layout);
    }
}

void channel_job_add(struct channel_job *job, const struct channel_packet *packet)
{
    job->sources[job->count] = packet->data;
    job->lengths[job->count++] = packet->length;
}

void channel_job_forget(struct channel_job *job)
{
    if (!job->original)
        return;
    if ((job->seal ? job->key.send.cipher : job->key.receive.cipher) == CIPHER_BF_CBC)
        explicit_bzero(&job->spare, sizeof(job->spare));
    if (job->seal)
        explicit_bzero(&job->key.send, sizeof(job->key.send));
    else
        explicit_bzero(&job->key.receive, sizeof(job->key.receive));
    job->original = NULL;
}

void channel_job_run(struct crypto *crypto, const struct channel_job *job, uint8_t *const *targets,
                     struct channel_packet *results)
{
    enum layout layout = job->seal ? job->key.send.layout : job->key.receive.layout;

    for (unsigned i = 0; i < job->count; i++) {
        __builtin_prefetch(job->sources[i]);
        __builtin_prefetch(targets[i]);
    }
    for (unsigned i = 0; i < job->count; i++) {
        const uint8_t *source = job->sources[i];
        uint32_t length = job->lengths[i];

        results[i] =
            (struct channel_packet){targets[i], (struct channel_key *)&job->key, .length = length};
        // An AEAD cipher moves the text itself, which leaves the header and the tag.
        if (layout >= LAYOUT_CBC || length < AEAD_HEAD_MAX) {
            memcpy(targets[i], source, length);
            continue;
        }
        memcpy(targets[i], source, AEAD_HEAD_MAX);
        if (layout == LAYOUT_EPOCH && !job->seal)
            memcpy(targets[i] + length - AEAD_TAG, source + length - AEAD_TAG, AEAD_TAG);
    }
    (job->seal ? key_encrypt : key_decrypt)(crypto, results, job->sources, job->count);
}
