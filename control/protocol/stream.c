#include "control/protocol/stream.h"

#include <errno.h>
#include <openssl/err.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/util.h"

// OpenSSL's memory BIOs never shrink, which would cost every idle client its largest flight twice.
static BIO_METHOD *queues_method;

static int queues_read(BIO *bio, char *data, int size)
{
    struct bytes *in = &((struct tls_stream *)BIO_get_data(bio))->in;
    int count = in->size < (unsigned)size ? (int)in->size : size;

    BIO_clear_retry_flags(bio);
    if (count == 0) {
        BIO_set_retry_read(bio);
        return -1;
    }
    memcpy(data, bytes_data(in), count);
    bytes_drop(in, count);
    return count;
}

static int queues_write(BIO *bio, const char *data, int size)
{
    return bytes_append(&((struct tls_stream *)BIO_get_data(bio))->out, data, size) == 0 ? size
                                                                                         : -1;
}

static long queues_control(BIO *bio, int command, long number, void *pointer)
{
    return command == BIO_CTRL_FLUSH;
}

static void queues_method_init(void)
{
    queues_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "queues");
    if (queues_method) {
        BIO_meth_set_read(queues_method, queues_read);
        BIO_meth_set_write(queues_method, queues_write);
        BIO_meth_set_ctrl(queues_method, queues_control);
    }
}

static enum end_reason kind_of(unsigned long error)
{
    if (ERR_GET_LIB(error) != ERR_LIB_SSL)
        return REASON_TLS_ERROR;
    switch (ERR_GET_REASON(error)) {
    case SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE:
        return REASON_NO_CERTIFICATE;
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        return REASON_SERVER_REJECTED;
    default:
        return REASON_TLS_ERROR;
    }
}

// Returns 0 if the call that gave `result` only wants more input.
static int stream_note(struct tls_stream *stream, int result)
{
    int error = SSL_get_error(stream->ssl, result);

    if (error == SSL_ERROR_WANT_READ)
        return 0;
    stream->status = STREAM_FAILED;
    stream->kind = kind_of(ERR_peek_error());
    stream->reason = error == SSL_ERROR_ZERO_RETURN ? "the peer closed TLS" : tls_error_text();
    return -EPROTO;
}

static void stream_run(struct tls_job *job)
{
    struct tls_stream *stream = CONTAINER_OF(job, struct tls_stream, job);

    if (atomic_load(&stream->abandoned))
        return;
    ERR_clear_error();

    int result = SSL_do_handshake(stream->ssl);

    if (result == 1)
        stream->status = STREAM_OPEN;
    else
        stream_note(stream, result);
}

static void stream_finish(struct tls_job *job)
{
    struct tls_stream *stream = CONTAINER_OF(job, struct tls_stream, job);

    stream->busy = false;
    if (atomic_load(&stream->abandoned))
        stream_free(stream);
    else
        stream->wake(stream->owner);
}

struct tls_stream *stream_new(const struct session_params *params, void *owner)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct tls_stream *stream = calloc(1, sizeof(*stream));

    pthread_once(&once, queues_method_init);
    if (!stream)
        return NULL;
    stream->job = (struct tls_job){.run = stream_run, .finish = stream_finish};
    stream->wake = params->wake;
    stream->owner = owner;
    stream->ssl = tls_begin(params->tls, &stream->chain);

    BIO *bio = stream->ssl && queues_method ? BIO_new(queues_method) : NULL;

    if (!bio) {
        stream_free(stream);
        return NULL;
    }
    BIO_set_data(bio, stream);
    BIO_set_init(bio, 1);
    SSL_set_bio(stream->ssl, bio, bio);
    return stream;
}

void stream_free(struct tls_stream *stream)
{
    if (!stream)
        return;
    if (stream->busy) {
        atomic_store(&stream->abandoned, true);
        return;
    }
    SSL_free(stream->ssl);
    tls_end(&stream->chain);
    bytes_clear(&stream->in);
    bytes_clear(&stream->out);
    free(stream);
}

void stream_handshake(struct tls_stream *stream, struct tls_threads *threads)
{
    bool pressing = stream->begun;

    stream->begun = true;
    stream->busy = threads != NULL;
    if (threads)
        tls_threads_submit(threads, &stream->job, pressing);
    else
        stream_run(&stream->job);
}

int stream_read(struct tls_stream *stream, uint8_t record[STREAM_RECORD_MAX])
{
    if (stream->in.size == 0)
        return 0;
    ERR_clear_error();

    int size = SSL_read(stream->ssl, record, STREAM_RECORD_MAX);

    return size > 0 ? size : stream_note(stream, size);
}

int stream_write(struct tls_stream *stream, const void *record, size_t size)
{
    ERR_clear_error();
    if (SSL_write(stream->ssl, record, (int)size) == (int)size)
        return 0;
    stream->status = STREAM_FAILED;
    stream->reason = tls_error_text();
    return -EPROTO;
}

int stream_export(struct tls_stream *stream, const char *label, uint8_t *key, size_t size)
{
    if (!stream || stream->busy || stream->status != STREAM_OPEN ||
        SSL_export_keying_material(stream->ssl, key, size, label, strlen(label), NULL, 0, 0) != 1)
        return -ENOTCONN;
    return 0;
}

void stream_describe(const struct tls_stream *stream, char *text, size_t size)
{
    X509 *peer = SSL_get0_peer_certificate(stream->ssl);
    EVP_PKEY *key = peer ? X509_get0_pubkey(peer) : NULL;
    const char *version = SSL_get_version(stream->ssl), *suite = SSL_get_cipher_name(stream->ssl);

    if (key)
        snprintf(text, size, "%s, cipher %s, peer certificate: %d bits %s", version, suite,
                 EVP_PKEY_get_bits(key), EVP_PKEY_get0_type_name(key));
    else
        snprintf(text, size, "%s, cipher %s", version, suite);
}
