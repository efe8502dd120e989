// One TCP connection that carries OpenVPN packets, each after a 16-bit length.
//
// A stream is used by one thread at a time, and never blocks. Packets of both kinds, data and
// control, are counted as WAY_STREAM, and drops too, in the caller's own `counters`.
#pragma once

#include <rte_mbuf.h>
#include <stdbool.h>

#include "common/messages/counters.h"

struct stream;

// Owns `fd`, even if it fails. Returns 0 or a negative errno.
int stream_open(struct stream **stream, int fd);

// By default, the data that may wait follows the link's rate and round trip. This makes it a number
// of packets instead, behind all that the kernel's own buffer takes, as OpenVPN's tcp-queue-limit
// does.
void stream_limit_packets(struct stream *stream, unsigned packets);
// For an end that keeps to stream_room(), so that nothing needs dropping here.
void stream_set_paced(struct stream *stream);

// Gives the kernel what it will take of anything queued, and closes the socket.
void stream_close(struct stream *stream);

// For an upgrade: writes what is half read and not yet written into `to`, and returns its size, or
// a negative errno if it does not fit or the stream has failed. After a success the connection is
// a successor's, and stream_close() only closes the descriptor.
int stream_export(struct stream *stream, uint8_t *to, size_t room);
// Gives those bytes to a stream that has just been opened. Returns 0 or -EPROTO.
int stream_resume(struct stream *stream, const uint8_t *exported, size_t size);

int stream_fd(const struct stream *stream);

// Returns the number of whole packets, which the caller then owns; 0 if there is none yet. Once
// every packet has been returned, a negative errno says that the stream is over: -ESHUTDOWN at end
// of file, -EPROTO for an impossible length, or the socket's error.
// If it returns `max`, call it again: more may be buffered, which the descriptor does not show.
int stream_receive(struct stream *stream, struct rte_mbuf **packets, unsigned max,
                   struct worker_counters *counters);

// Queues data packets and frees them. Those that do not fit are dropped, as DROP_STREAM_FULL.
void stream_send(struct stream *stream, struct rte_mbuf *const *packets, unsigned count,
                 struct worker_counters *counters);

// Queues a control packet, in room that data cannot use up. Returns 0, -EMSGSIZE or -ENOBUFS.
int stream_send_control(struct stream *stream, const void *packet, size_t size,
                        struct worker_counters *counters);

// Writes what is queued: call it once after each round of sending. Returns 0 when nothing is left,
// -EAGAIN if it must be called again once the descriptor is writable, or the socket's error.
int stream_flush(struct stream *stream);

// The bytes that wait to be written.
size_t stream_backlog(const struct stream *stream);
// The bytes worth adding to them. An end with a single peer does better to leave the rest with the
// host than to have it wait here.
size_t stream_room(const struct stream *stream);
