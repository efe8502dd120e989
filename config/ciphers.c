// Which ciphers and which compression a configuration comes to.
#include <errno.h>
#include <stdio.h>
#include <strings.h>

#include "config/parser.h"

int ciphers_find(const char *name)
{
    static const char *const others[CIPHER_COUNT] = {
        [CIPHER_AES_128_GCM] = "id-aes128-GCM",
        [CIPHER_AES_192_GCM] = "id-aes192-GCM",
        [CIPHER_AES_256_GCM] = "id-aes256-GCM",
        [CIPHER_AES_128_CBC] = "AES128",
        [CIPHER_AES_192_CBC] = "AES192",
        [CIPHER_AES_256_CBC] = "AES256",
        [CIPHER_BF_CBC] = "BF",
    };

    for (int i = 0; i < CIPHER_COUNT; i++)
        if (word_is(others[i], name))
            return i;
    return cipher_by_name(name);
}

// RSA-SHA256, SHA-256 and SHA2-256 all mean SHA256.
int ciphers_find_digest(const char *name)
{
    char plain[32];

    if (strncasecmp(name, "RSA-", 4) == 0)
        name += 4;
    if (strncasecmp(name, "SHA-", 4) != 0 && strncasecmp(name, "SHA2-", 5) != 0)
        return digest_by_name(name);
    snprintf(plain, sizeof(plain), "SHA%s", strchr(name, '-') + 1);
    return digest_by_name(plain);
}

static bool has_legacy_provider(const struct config *config)
{
    for (unsigned i = 0; i < config->tls.providers.count; i++)
        if (strcmp(config->tls.providers.items[i], "legacy") == 0)
            return true;
    return false;
}

// Returns the cipher, or a negative errno. One that is only optional fails quietly.
static int find_usable(struct parser *parser, const char *name, bool optional)
{
    int cipher = ciphers_find(name);

    if (cipher == CIPHER_BF_CBC && !has_legacy_provider(parser->config)) {
        if (!optional)
            parser_error(parser, "BF-CBC is weak, and needs 'providers legacy default'");
        return -EPERM;
    }
    parser->typography = text_typography(name);
    if (cipher < 0 && !optional)
        parser_error(parser, "'%s' is not a cipher that Penstock has (see --show-ciphers)", name);
    parser->typography = NULL;
    if (cipher == CIPHER_BF_CBC)
        parser_warn(parser, "BF-CBC is INSECURE: its 64-bit blocks allow attacks like SWEET32");
    if (cipher == CIPHER_NONE)
        parser_warn(parser, "cipher none is INSECURE: traffic is not encrypted");
    if (cipher >= 0 && !cipher_table[cipher].aead && parser->config->data.auth == DIGEST_NONE)
        parser_warn(parser, "%s with 'auth none' is INSECURE: anyone can forge traffic", name);
    return cipher;
}

static bool is_listed(const struct config_data *data, int cipher)
{
    for (unsigned i = 0; i < data->ciphers.count; i++)
        if ((int)data->ciphers.items[i] == cipher)
            return true;
    return false;
}

static void add_cipher(struct parser *parser, struct config_data *data, int cipher)
{
    if (cipher < 0 || is_listed(data, cipher))
        return;
    data->ciphers_text =
        data->ciphers.count == 0
            ? cipher_table[cipher].name
            : store_printf(parser->store, "%s:%s", data->ciphers_text, cipher_table[cipher].name);
    STORE_APPEND(parser->store, data->ciphers, (unsigned)cipher);
}

static void add_default_ciphers(struct parser *parser, struct config_data *data)
{
    add_cipher(parser, data, CIPHER_AES_256_GCM);
    add_cipher(parser, data, CIPHER_AES_128_GCM);
    add_cipher(parser, data, CIPHER_CHACHA20_POLY1305);
}

void ciphers_set_list(struct parser *parser, const char *list)
{
    struct config_data data = parser->config->data;
    unsigned errors = parser->errors;

    data.ciphers.items = NULL;
    data.ciphers.count = 0;
    while (*(list += strspn(list, ":")) != '\0') {
        bool optional = *list == '?';
        size_t length = strcspn(list, ":");
        const char *name = store_copy(parser->store, list + optional, length - optional);

        if (word_is(name, "DEFAULT"))
            add_default_ciphers(parser, &data);
        else
            add_cipher(parser, &data, find_usable(parser, name, optional));
        list += length;
    }
    if (data.ciphers.count > 0)
        parser->config->data = data;
    else if (parser->errors == errors)
        parser_error(parser, "names no cipher that can be used");
}

static bool compatible_before(const struct parser *parser, int version)
{
    return parser->draft.compat_version != 0 && parser->draft.compat_version < version;
}

// Between a client and a server, `cipher` is only a name in the options string.
static void announce_cipher(struct parser *parser, const char *name)
{
    struct config_data *data = &parser->config->data;
    int cipher = ciphers_find(name);

    if (cipher >= 0)
        data->cipher = (unsigned)cipher;
    parser->typography = text_typography(name);
    if (parser->typography != NULL)
        parser_error(parser, "'%s' is not a cipher", name);
    else if (!is_listed(data, cipher))
        parser_warn(parser, "%s is not in data-ciphers (%s), so it will not be used", name,
                    data->ciphers_text);
    parser->typography = NULL;
}

static void finish_cipher(struct parser *parser)
{
    struct config *config = parser->config;
    const struct draft *draft = &parser->draft;
    bool negotiates = config->server.enabled || config->client.pull;
    bool listed = negotiates && (draft->ncp_disable || compatible_before(parser, 20500));
    bool fallback = !negotiates || draft->ncp_disable || compatible_before(parser, 20400);
    int cipher;

    if (!parser_given(parser, "cipher") || draft->cipher == NULL) {
        if (draft->fallback != NULL ||
            !(parser_given(parser, "secret") || parser_given(parser, "ncp-disable")))
            return;
        if (!has_legacy_provider(config)) {
            parser_error(parser, "needs a cipher, such as 'cipher AES-256-CBC' at both ends; the "
                                 "old default, BF-CBC, needs 'providers legacy default'");
            return;
        }
    } else if (!listed && (!fallback || draft->fallback != NULL)) {
        announce_cipher(parser, draft->cipher);
        return;
    }
    cipher = find_usable(parser, draft->cipher != NULL ? draft->cipher : "BF-CBC", false);
    if (cipher < 0)
        return;
    config->data.cipher = (unsigned)cipher;
    config->data.has_fallback = fallback;
    if (draft->ncp_disable)
        config->data.ciphers.count = 0;
    if (listed || draft->ncp_disable)
        add_cipher(parser, &config->data, cipher);
}

static void finish_compression(struct parser *parser)
{
    struct config_data *data = &parser->config->data;

    if (!parser_given(parser, "allow-compression") &&
        ((data->framing != FRAMING_NONE && data->framing != FRAMING_LZO_STUB) ||
         compatible_before(parser, 20600)))
        data->allow_compression = ALLOW_COMPRESSION_ASYM;
    if (data->allow_compression == ALLOW_COMPRESSION_YES)
        parser_warn(parser, "compressing what is sent can reveal it to an attacker (VORACLE)");
    if (parser_given(parser, "compress") || parser_given(parser, "comp-lzo"))
        ciphers_check_framing(parser, data->framing);
}

void ciphers_finish(struct parser *parser)
{
    struct config *config = parser->config;

    add_default_ciphers(parser, &config->data);
    if (parser->draft.data_ciphers != NULL &&
        (parser_given(parser, "data-ciphers") || parser_given(parser, "ncp-ciphers")))
        ciphers_set_list(parser, parser->draft.data_ciphers);
    finish_cipher(parser);
    if (parser->draft.fallback != NULL && parser_given(parser, "data-ciphers-fallback")) {
        int cipher = find_usable(parser, parser->draft.fallback, false);

        config->data.has_fallback = cipher >= 0;
        if (cipher >= 0)
            config->data.cipher = (unsigned)cipher;
    }
    if (cipher_table[config->data.cipher].aead && parser_given(parser, "secret"))
        parser_error(parser, "a static key cannot be used with %s: choose AES-256-CBC",
                     cipher_table[config->data.cipher].name);
    finish_compression(parser);
    if (compatible_before(parser, 20307) && !parser_given(parser, "tls-version-min"))
        config->tls.version_min = 0x0301;
}
