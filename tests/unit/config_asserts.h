// Assertions about what a configuration's text comes to.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>

#include <cmocka.h>

#include "tests/unit/config_text.h"

// Valid until the next call.
static inline const char *joined(const struct config_strings *strings)
{
    static char text[8192];
    size_t size = 0;

    text[0] = '\0';
    for (unsigned i = 0; i < strings->count; i++)
        size += (size_t)snprintf(text + size, sizeof(text) - size, "%s%s", i > 0 ? "," : "",
                                 strings->items[i]);
    return text;
}

static inline struct config *load_bytes(const void *text, size_t size)
{
    struct config *config;

    if (config_from_bytes(&config, text, size) != 0) {
        config_log_messages(config);
        fail_msg("refused: %s", (const char *)text);
    }
    return config;
}

static inline struct config *load(const char *text)
{
    return load_bytes(text, strlen(text));
}

static inline bool says(const struct config *config, enum log_level level, const char *part)
{
    for (unsigned i = 0; i < config->messages.count; i++)
        if (config->messages.items[i].level == level &&
            strstr(config->messages.items[i].text, part))
            return true;
    return false;
}

static inline void assert_refused(const char *text, const char *part)
{
    struct config *config;

    if (config_from_bytes(&config, text, strlen(text)) == 0 || !says(config, LEVEL_ERROR, part)) {
        config_log_messages(config);
        fail_msg("no error says \"%s\" of: %.300s", part, text);
    }
    config_free(config);
}
