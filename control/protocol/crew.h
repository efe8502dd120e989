// Threads that take the arithmetic of TLS handshakes off the event loop.
#pragma once

struct crew;
struct event_base;

// Returns NULL if no thread could be started; sessions work without a crew too.
struct crew *crew_new(struct event_base *base, unsigned threads);
// Free its sessions first.
void crew_free(struct crew *crew);
// How many steps of handshakes are waiting or running: a measure of overload.
unsigned crew_backlog(const struct crew *crew);
