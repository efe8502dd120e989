// Rates from two readings of the daemon's status.
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct client_rate {
    json_t *kept;
    long long peer_id;
    double received, sent; // bits a second
};

struct sample {
    // The caller's. `keep` sees every client, and returns a new reference to what is to be kept of
    // it, or NULL. Of those, only the `room` busiest stay.
    json_t *(*keep)(json_t *client, void *context);
    void *context;
    size_t room;

    json_t *before, *now;        // without the clients; `before` is NULL after the first reading
    struct client_rate *busiest; // in that order
    size_t count, capacity;
    struct client_reading *readings; // by peer-id
    size_t reading_count;
};

// Takes the next reading. Returns false after printing why it could not.
bool sample_advance(struct sample *sample);
void sample_free(struct sample *sample);

// How fast a counter has grown, per second. The format makes its path, as for ctl_member().
double sample_rate(const struct sample *sample, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// The share of its time that a worker has spent on packets, from 0 to 1.
double sample_load(const struct sample *sample, size_t worker);
