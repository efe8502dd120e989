#include "supervisor/watch/watch_format.h"

#include "state/fields.h"
#include "state/shared.h"

#define STRUCT struct visit
static const struct codec_field visit_fields[] = {
    {"kind", CODEC_NUMBER, AT(facts.kind)},
    {"reason", CODEC_NUMBER, AT(facts.reason)},
    {"proofs", CODEC_NUMBER, AT(facts.proofs)},
    {"remote", CODEC_MESSAGE, AT(facts.remote), .fields = endpoint_fields},
    {"address4", CODEC_BYTES, AT(facts.address4)},
    {"address6", CODEC_BYTES, AT(facts.address6)},
    {"duration_ms", CODEC_NUMBER, AT(facts.duration_ms)},
    {"common_name", CODEC_STRING, AT(common_name)},
    {"username", CODEC_STRING, AT(username)},
    {"detail", CODEC_STRING, AT(detail)},
    {"time", CODEC_NUMBER, AT(time)},
    {"first_time", CODEC_NUMBER, AT(first_time)},
    {"repeats", CODEC_NUMBER, AT(repeats)},
    {"shelf", CODEC_NUMBER, AT(shelf)},
    {0},
};
#undef STRUCT

#define STRUCT struct kept_logins
const struct codec_field logins_fields[] = {
    {"refused", CODEC_NUMBER, TOTALS(totals.refused)},
    {"by_time", CODEC_NUMBER, TOTALS(totals.by_time)},
    {"time_ms", CODEC_NUMBER, AT(totals.time_ms)},
    {"visits", CODEC_MESSAGE, LIST(visits, visit_count), .fields = visit_fields},
    {0},
};
#undef STRUCT

bool watch_save(struct codec_memory *memory, struct kept_logins *kept,
                const struct login_watch *watch)
{
    const struct shelved *entry;
    size_t count = 0;

    for (int i = 0; i < SHELF_COUNT; i++)
        count += watch->history.shelves[i].count;
    *kept =
        (struct kept_logins){watch->totals, codec_allocate(memory, count, sizeof(struct visit))};
    if (!kept->visits)
        return false;
    TAILQ_FOREACH (entry, &watch->history.all, next)
        kept->visits[kept->visit_count++] = entry->visit;
    return true;
}

// A visit that only a later version understands is left out, and stops no upgrade.
void watch_restore(struct login_watch *watch, const struct kept_logins *kept)
{
    watch->totals = kept->totals;
    for (size_t i = 0; i < kept->visit_count; i++) {
        const struct visit *visit = &kept->visits[i];

        if (visit->facts.kind < VISIT_KIND_COUNT && visit->facts.reason < REASON_COUNT &&
            visit->shelf < SHELF_COUNT)
            history_restore(&watch->history, visit);
    }
}
