#include "cli/observe/listing.h"

#include "cli/ctl.h"

#define CLIENTS_A_PAGE 128

bool listing_open(struct status_listing *listing)
{
    json_t *page = ctl_ask("status", json_pack("{si}", "limit", CLIENTS_A_PAGE));

    *listing = (struct status_listing){json_copy(page), page};
    json_object_del(listing->status, "clients");
    json_object_del(listing->status, "next");
    return page;
}

json_t *listing_next(struct status_listing *listing)
{
    while (listing->index == json_array_size(json_object_get(listing->page, "clients"))) {
        json_int_t from = ctl_number(listing->page, "next");

        if (!from)
            return NULL;
        json_decref(listing->page);
        listing->page =
            ctl_ask("clients", json_pack("{sIsi}", "from", from, "limit", CLIENTS_A_PAGE));
        listing->index = 0;
        listing->failed = !listing->page;
    }
    return json_array_get(json_object_get(listing->page, "clients"), listing->index++);
}

bool listing_close(struct status_listing *listing)
{
    json_decref(listing->status);
    json_decref(listing->page);
    return !listing->failed;
}
