// One TLS connection, between two queues of bytes.
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "control/auth/context.h"
#include "control/protocol/bytes.h"
#include "control/protocol/params.h"
#include "control/protocol/threads.h"

#define STREAM_RECORD_MAX 16384

enum stream_status {
    STREAM_HANDSHAKING,
    STREAM_OPEN,
    STREAM_FAILED, // `out` may hold an alert
};

struct tls_stream {
    bool busy; // one of the threads has everything from `ssl` on
    bool begun;
    atomic_bool abandoned;
    struct tls_job job;
    void (*wake)(void *owner);
    void *owner;

    SSL *ssl;
    enum stream_status status;
    const char *reason;   // for the failure
    enum end_reason kind; // of that, unless `chain` has a failure
    struct bytes in, out;
    struct certificate_chain chain;
};

struct tls_stream *stream_new(const struct session_params *params, void *owner);
// Allowed while it is busy. Accepts NULL.
void stream_free(struct tls_stream *stream);

// Takes the handshake as far as `in` allows. With threads, the stream is busy until its `wake`.
void stream_handshake(struct tls_stream *stream, struct tls_threads *threads);

// Each moves one whole record. Reading returns its size, or 0 if there is none. Both return -EPROTO
// when the stream fails.
int stream_read(struct tls_stream *stream, uint8_t record[STREAM_RECORD_MAX]);
int stream_write(struct tls_stream *stream, const void *record, size_t size);

int stream_export(struct tls_stream *stream, const char *label, uint8_t *key, size_t size);
// The version, the suite and the peer's key, for the log.
void stream_describe(const struct tls_stream *stream, char *text, size_t size);
