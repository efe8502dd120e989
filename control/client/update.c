// PUSH_UPDATE. The options in force are a list, as the first push left it. An update replaces
// entries there, and the configuration is then made afresh from the client's own and that list. So
// the result is one that a first push could have given, and the client's own lines stay.
#include <errno.h>
#include <event2/buffer.h>
#include <limits.h>

#include "control/client/client.h"
#include "control/protocol/push.h"

#define CONTINUATION "push-continuation "
// Ends the saved list while parts are still to come, since the next process could not read them.
#define UNFINISHED "push-continuation 2"

static bool is_continuation(const char *option)
{
    return strncmp(option, CONTINUATION, strlen(CONTINUATION)) == 0;
}

// Returns 0 if the amendment counts, 1 if it is skipped, or a negative errno to reconnect.
static int check(const struct attempt *attempt, const struct push_amendment *amendment)
{
    enum config_filter_action action = config_filter_pushed(attempt->config, amendment->text);
    struct config *trial;
    int result;

    if (action != FILTER_ACCEPT)
        return action == FILTER_REJECT && !amendment->is_optional ? -EPERM : 1;
    if (amendment->name == PUSH_NAME_COUNT) {
        log_warning("Pushed option is not updatable: '%.*s'%s", (int)strcspn(amendment->text, " "),
                    amendment->text, amendment->is_optional ? ". Ignoring." : "");
        return amendment->is_optional ? 1 : -ENOTSUP;
    }
    if (amendment->is_malformed) {
        log_warning("The removal of %s is skipped, because it has arguments",
                    push_names[amendment->name]);
        return 1;
    }
    if (amendment->removes)
        return 0;
    trial = config_copy(attempt->own, UINT_MAX);
    result = trial ? config_try_pushed(trial, amendment->text) : -ENOMEM;
    config_free(trial);
    return result;
}

static int gather(struct attempt *attempt, const char *option)
{
    struct push_amendment amendment = push_parse_amendment(option);
    size_t size = strlen(amendment.text) + 1;
    int result = check(attempt, &amendment);

    if (result)
        return result;
    attempt->amended |= 1U << amendment.name;
    if (amendment.removes)
        return 0;
    if (evbuffer_get_length(attempt->amendments) + size > PUSHED_MAX) {
        log_error("The server has pushed more than %u bytes of options", PUSHED_MAX);
        return -E2BIG;
    }
    return evbuffer_add(attempt->amendments, amendment.text, size) < 0 ? -ENOMEM : 0;
}

// Makes the configuration from the options that stay, and then the new ones.
static int rebuild(struct attempt *attempt)
{
    struct config *fresh = config_copy(attempt->own, UINT_MAX), old = *attempt->config;
    struct evbuffer *before = attempt->pushed, *added = attempt->amendments;
    const char *options = (const char *)evbuffer_pullup(before, -1);
    int error = 0;

    attempt->pushed = evbuffer_new();
    if (!fresh || !attempt->pushed)
        control_out_of_memory();
    // The tunnel and the dial go on pointing to the same place.
    *attempt->config = *fresh;
    *fresh = old;
    config_free(fresh);
    for (size_t at = 0, size; !error && at < evbuffer_get_length(before); at += size) {
        size = strlen(options + at) + 1;
        if (!is_continuation(options + at) &&
            !(attempt->amended & 1U << push_name_of(options + at)))
            error = pull_apply(attempt, options + at, size);
    }
    evbuffer_free(before);
    if (!error && evbuffer_get_length(added))
        error = pull_apply(attempt, (const char *)evbuffer_pullup(added, -1),
                           evbuffer_get_length(added));
    evbuffer_drain(added, evbuffer_get_length(added));
    attempt->amended = 0;
    return error;
}

int update_take(struct attempt *attempt, const char *options, size_t size)
{
    bool has_more = false, changes;
    int error = 0;

    for (const char *at = options; at < options + size && error >= 0; at += strlen(at) + 1) {
        const char *option = at + strspn(at, " ");

        if (is_continuation(option))
            has_more = strcmp(option, UNFINISHED) == 0;
        else if (*option)
            error = gather(attempt, option);
    }
    if (error < 0)
        return error;
    tunnel_save(attempt->tunnel);
    if (has_more) {
        if (!attempt->is_amending &&
            evbuffer_add(attempt->pushed, "\0" UNFINISHED, sizeof("\0" UNFINISHED)) < 0)
            return -ENOMEM;
        attempt->is_amending = true;
        return 0;
    }
    changes = attempt->amended;
    error = changes || attempt->is_amending ? rebuild(attempt) : 0;
    attempt->is_amending = false;
    if (!error && changes) {
        tunnel_update(attempt->tunnel);
        attempt_change_device(attempt);
    }
    return error;
}

bool update_was_cut_short(const char *options, size_t size)
{
    static const char end[] = "\0\0" UNFINISHED;

    return size >= sizeof(end) && memcmp(options + size - sizeof(end), end, sizeof(end)) == 0;
}
