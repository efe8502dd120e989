#include "control/client/remotes.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "config/config.h"

#define PATIENT_ROUNDS 4
#define MAX_DOUBLINGS 15

int remotes_init(struct remotes *remotes, const struct config *config)
{
    unsigned count = config->connections.count;

    *remotes = (struct remotes){.order = calloc(count, sizeof(unsigned)), .count = count};
    if (!remotes->order)
        return -ENOMEM;
    for (unsigned i = 0; i < count; i++) {
        unsigned place = config->client.remote_random ? arc4random_uniform(i + 1) : i;

        remotes->order[i] = remotes->order[place];
        remotes->order[place] = i;
    }
    return 0;
}

void remotes_clear(struct remotes *remotes)
{
    free(remotes->order);
    *remotes = (struct remotes){0};
}

unsigned remotes_connection(const struct remotes *remotes)
{
    return remotes->order[remotes->position];
}

bool remotes_select(struct remotes *remotes, unsigned connection)
{
    for (unsigned i = 0; i < remotes->count; i++) {
        if (remotes->order[i] == connection) {
            remotes->position = i;
            remotes->address_count = 0;
            return true;
        }
    }
    return false;
}

const struct endpoint *remotes_address(const struct remotes *remotes)
{
    return remotes->address_count ? &remotes->addresses[remotes->address] : NULL;
}

void remotes_set_addresses(struct remotes *remotes, const struct endpoint *addresses,
                           unsigned count)
{
    remotes->address = 0;
    remotes->address_count = MIN(count, RESOLVE_MAX_ADDRESSES);
    memmove(remotes->addresses, addresses, remotes->address_count * sizeof(*addresses));
}

void remotes_skip(struct remotes *remotes, unsigned count)
{
    remotes->position = (remotes->position + count % remotes->count) % remotes->count;
    remotes->address_count = 0;
}

void remotes_succeeded(struct remotes *remotes)
{
    remotes->failures = 0;
}

void remotes_advance(struct remotes *remotes, enum remote_advance advance)
{
    if (advance == ADVANCE_ADDRESS && remotes->address + 1 < remotes->address_count) {
        remotes->address++;
        return;
    }
    remotes->address_count = 0;
    if (advance == ADVANCE_NONE)
        return;
    remotes_skip(remotes, 1);
    remotes->failures++;
}

bool remotes_exhausted(const struct remotes *remotes, int tries)
{
    return tries > 0 && remotes->failures / remotes->count >= (unsigned)tries;
}

unsigned remotes_pause(const struct remotes *remotes, int seconds, int most)
{
    unsigned rounds = remotes->failures / remotes->count;
    uint64_t pause = (unsigned)seconds;

    if (rounds > PATIENT_ROUNDS)
        pause = MAX(pause, 1) << MIN(rounds - PATIENT_ROUNDS, MAX_DOUBLINGS);
    return MIN(pause, (unsigned)most);
}
