// A configuration file: it is either complete, or refused with a message.
#include "tests/fuzz/directive_mutator.h"
#include "tests/unit/config_text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check(const void *text, size_t size)
{
    struct config *config;
    bool explained = false;
    int error = config_from_bytes(&config, text, size);

    for (unsigned i = 0; i < config->messages.count; i++)
        explained |= config->messages.items[i].level == LEVEL_ERROR;
    if (!config->store->exhausted && explained != (error != 0))
        abort();
    if (error == 0 && config->tool.kind == TOOL_NONE &&
        (config->connections.count == 0 || config->tunnel.dev == NULL ||
         config->data.ciphers.count == 0 || config_needs_restart(config, config) != NULL))
        abort();
    config_free(config);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    // After a valid start, the checks of the whole configuration are reached too.
    static const char *const starts[] = {"", TEXT_SERVER, TEXT_CLIENT};
    const char *start = starts[size % 3];
    char *text = malloc(strlen(start) + size + 1);

    memcpy(stpcpy(text, start), data, size);
    check(text, strlen(start) + size);
    free(text);
    return 0;
}
