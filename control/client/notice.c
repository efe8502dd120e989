#include "control/client/notice.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>

#include "common/base64.h"
#include "common/util.h"

// What follows `prefix`, or NULL.
static const char *after(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

// Looks for an item that starts with `name` in the first `size` bytes of a list with commas.
static const char *find_item(const char *list, size_t size, const char *name)
{
    for (size_t at = 0; at < size; at += strcspn(list + at, ",") + 1) {
        const char *rest = after(list + at + strspn(list + at, " "), name);

        if (rest && rest <= list + size)
            return rest;
    }
    return NULL;
}

static unsigned read_seconds(const char *text)
{
    long seconds = text ? strtol(text, NULL, 10) : 0;

    return MIN(MAX(seconds, 0), NOTICE_MAX_BACKOFF);
}

// Takes "[flags]" off the front of the text. Returns the flags, and their length in `size`.
static const char *take_flags(struct notice *notice, size_t *size)
{
    const char *flags = notice->text;
    const char *end = flags[0] == '[' ? strchr(flags, ']') : NULL;

    *size = 0;
    if (!end)
        return flags;
    *size = end - flags - 1;
    notice->text = end + 1;
    return flags + 1;
}

static void parse_temporary_failure(struct notice *notice)
{
    size_t size;
    const char *flags = take_flags(notice, &size);

    notice->kind = NOTICE_TEMPORARY_FAILURE;
    notice->text += notice->text[0] == ':';
    notice->seconds = read_seconds(find_item(flags, size, "backoff "));
    if (find_item(flags, size, "advance no"))
        notice->advance = ADVANCE_NONE;
    else if (find_item(flags, size, "advance remote"))
        notice->advance = ADVANCE_CONNECTION;
}

static void parse_details(struct notice *notice)
{
    const char *flags;
    size_t size;

    if (notice->kind == NOTICE_AUTH_PENDING) {
        notice->seconds = read_seconds(find_item(notice->text, strlen(notice->text), "timeout "));
    } else if (notice->kind == NOTICE_RESTART) {
        flags = take_flags(notice, &size);
        notice->keep_password = memchr(flags, 'P', size);
        notice->advance = memchr(flags, 'N', size) ? ADVANCE_ADDRESS : ADVANCE_NONE;
    } else if (notice->kind == NOTICE_AUTH_FAILED && after(notice->text, "CRV1:")) {
        notice->kind = NOTICE_CHALLENGE;
    } else if (notice->kind == NOTICE_AUTH_FAILED && after(notice->text, "TEMP")) {
        notice->text += strlen("TEMP");
        parse_temporary_failure(notice);
    }
}

struct notice notice_parse(const char *message)
{
    static const struct {
        const char *word;
        enum notice_kind kind;
    } words[] = {
        {"PUSH_REPLY", NOTICE_PUSH_REPLY},
        {"PUSH_UPDATE", NOTICE_PUSH_UPDATE},
        {"AUTH_FAILED", NOTICE_AUTH_FAILED},
        {"AUTH_PENDING", NOTICE_AUTH_PENDING},
        {"INFO", NOTICE_INFO},
        {"INFO_PRE", NOTICE_INFO_PRE},
        {"RESTART", NOTICE_RESTART},
        {"HALT", NOTICE_HALT},
    };
    struct notice notice = {.text = message, .advance = ADVANCE_ADDRESS};

    for (size_t i = 0; i < ARRAY_SIZE(words); i++) {
        const char *rest = after(message, words[i].word);

        if (rest && (*rest == ',' || !*rest)) {
            notice.kind = words[i].kind;
            notice.text = rest + (*rest == ',');
            parse_details(&notice);
            break;
        }
    }
    return notice;
}

// Copies up to the next colon. Returns what follows it, or NULL.
static const char *take_field(const char *text, char *field, size_t size)
{
    const char *colon = text ? strchr(text, ':') : NULL;

    if (!colon || (size_t)(colon - text) >= size)
        return NULL;
    *(char *)mempcpy(field, text, colon - text) = '\0';
    return colon + 1;
}

int challenge_parse(struct challenge *challenge, const char *text)
{
    char flags[32];
    char user[BASE64_TEXT_SIZE(sizeof(challenge->username) - 1)];

    *challenge = (struct challenge){0};
    text = take_field(after(text, "CRV1:"), flags, sizeof(flags));
    text = take_field(text, challenge->state, sizeof(challenge->state));
    text = take_field(text, user, sizeof(user));
    if (!text || strlen(text) >= sizeof(challenge->prompt))
        return -EINVAL;
    if (base64_decode((uint8_t *)challenge->username, sizeof(challenge->username) - 1, user,
                      strlen(user)) < 0)
        return -EINVAL;
    memcpy(challenge->prompt, text, strlen(text));
    challenge->echo = strchr(flags, 'E');
    return 0;
}
