#include "cli/observe/sample.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cli/ctl.h"
#include "cli/observe/listing.h"
#include "common/wire.h"

#define SPARE_PLACES 64

struct client_reading {
    long long client_id, ms, received, sent;
};

static int busiest_first(const void *first, const void *second)
{
    const struct client_rate *a = first, *b = second;
    double order = b->received + b->sent - (a->received + a->sent);

    if (order == 0)
        order = a->peer_id - b->peer_id;
    return (order > 0) - (order < 0);
}

static void keep_busiest(struct sample *sample, size_t count)
{
    if (sample->count)
        qsort(sample->busiest, sample->count, sizeof(*sample->busiest), busiest_first);
    while (sample->count > count)
        json_decref(sample->busiest[--sample->count].kept);
}

// Doubles an array, with zeros.
static bool grow(void **items, size_t *count, size_t size)
{
    size_t larger = 2 * *count + SPARE_PLACES;
    char *grown = reallocarray(*items, larger, size);

    if (!grown) {
        ctl_fail("out of memory");
        return false;
    }
    memset(grown + *count * size, 0, (larger - *count) * size);
    *items = grown;
    *count = larger;
    return true;
}

static double bit_rate(long long growth, long long ms)
{
    return ms > 0 && growth > 0 ? 8000.0 * growth / ms : 0;
}

static bool take_client(struct sample *sample, json_t *client, long long now_ms)
{
    struct client_reading now = {ctl_number(client, "client_id"), now_ms,
                                 ctl_number(client, "received.bytes"),
                                 ctl_number(client, "sent.bytes")};
    size_t peer_id = ctl_number(client, "peer_id") & WIRE_PEER_ID_NONE;
    struct client_reading before;
    json_t *kept;

    while (peer_id >= sample->reading_count)
        if (!grow((void **)&sample->readings, &sample->reading_count, sizeof(now)))
            return false;
    before = sample->readings[peer_id];
    sample->readings[peer_id] = now;
    // All that a newcomer has carried, it has carried since the last reading.
    if (!before.ms || before.client_id != now.client_id)
        before = (struct client_reading){.ms = sample->before ? ctl_number(sample->before, "now_ms")
                                                              : now_ms};

    if (sample->count == sample->capacity && sample->room < sample->count / 2)
        keep_busiest(sample, sample->room);
    if (sample->count == sample->capacity &&
        !grow((void **)&sample->busiest, &sample->capacity, sizeof(*sample->busiest)))
        return false;
    kept = sample->keep ? sample->keep(client, sample->context) : NULL;
    if (kept)
        sample->busiest[sample->count++] = (struct client_rate){
            kept, (long long)peer_id, bit_rate(now.received - before.received, now_ms - before.ms),
            bit_rate(now.sent - before.sent, now_ms - before.ms)};
    return true;
}

bool sample_advance(struct sample *sample)
{
    struct status_listing listing;
    bool taken = true;

    if (!listing_open(&listing))
        return false;
    json_decref(sample->before);
    sample->before = sample->now;
    sample->now = json_incref(listing.status);
    keep_busiest(sample, 0);
    for (json_t *client; taken && (client = listing_next(&listing));)
        taken = take_client(sample, client, ctl_number(listing.page, "now_ms"));
    keep_busiest(sample, sample->room);
    return listing_close(&listing) && taken;
}

void sample_free(struct sample *sample)
{
    json_decref(sample->before);
    json_decref(sample->now);
    keep_busiest(sample, 0);
    free(sample->busiest);
    free(sample->readings);
}

static double rate_between(const struct sample *sample, const json_t *before, const json_t *now,
                           const char *path)
{
    double ms = ctl_number(sample->now, "now_ms") - ctl_number(sample->before, "now_ms");
    double growth = ctl_number(now, path) - ctl_number(before, path);

    return sample->before && ms > 0 && growth > 0 ? growth * 1000 / ms : 0;
}

double sample_rate(const struct sample *sample, const char *format, ...)
{
    char path[128];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);
    return rate_between(sample, sample->before, sample->now, path);
}

double sample_load(const struct sample *sample, size_t worker)
{
    double load =
        rate_between(sample, json_array_get(ctl_member(sample->before, "workers"), worker),
                     json_array_get(ctl_member(sample->now, "workers"), worker), "busy_ns") /
        1e9;

    return MIN(load, 1);
}
