// Options from a server, and settings for one client: neither may reach what is not theirs.
#include "tests/fuzz/directive_mutator.h"
#include "tests/unit/config_text.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_and_free(struct config *copy, const struct config *original)
{
    if (memcmp((const char *)copy->hooks.scripts, (const char *)original->hooks.scripts,
               sizeof(copy->hooks.scripts)) != 0 ||
        memcmp((const char *)&copy->tls, (const char *)&original->tls, sizeof(copy->tls)) != 0 ||
        copy->hooks.plugins.count > 0 || copy->link.tun_mtu > copy->link.tun_mtu_max)
        abort();
    for (unsigned i = 0; i < copy->hooks.setenv.count; i++)
        if (strncmp(copy->hooks.setenv.items[i].name, "OPENVPN_", 8) != 0)
            abort();
    for (unsigned i = 0; i < copy->client.foreign_options.count; i++)
        if (strpbrk(copy->client.foreign_options.items[i], "$`;&|<>()'\"\\\n") != NULL)
            abort();
    config_free(copy);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char client_text[] =
        TEXT_CLIENT "pull-filter ignore \"route 10.\"\ndns server 1 address 10.0.0.1";
    static struct config *client, *server;
    char *text = strndup((const char *)data, size), *rest = text, *option;
    struct config *copy;

    if (client == NULL && (config_from_bytes(&client, client_text, strlen(client_text)) != 0 ||
                           config_from_bytes(&server, TEXT_SERVER, strlen(TEXT_SERVER)) != 0))
        abort();
    log_set_verb(0);
    copy = config_copy(client, 0);
    while ((option = strsep(&rest, ",\n")) != NULL)
        config_apply_pushed(copy, option);
    check_and_free(copy, client);
    free(text);

    copy = config_copy(server, 0);
    config_apply_client(copy, "client", data, size, NULL);
    check_and_free(copy, server);
    return 0;
}
