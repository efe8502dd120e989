// The daemon's status, with its clients fetched a page at a time. Neither end holds more than a
// page, and the daemon holds nothing between two, however long the reader takes.
#pragma once

#include <jansson.h>
#include <stdbool.h>

struct status_listing {
    json_t *status; // without "clients"
    json_t *page;   // "now_ms" and "clients"
    size_t index;
    bool failed; // the list was cut short, and the cause has been printed
};

// Returns false after printing why there is no status.
bool listing_open(struct status_listing *listing);
// The result is good until the next call. Returns NULL at the end.
json_t *listing_next(struct status_listing *listing);
// Returns whether the list was whole.
bool listing_close(struct status_listing *listing);
