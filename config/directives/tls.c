// The control channel: certificates, checks on the peer, key wrapping and renegotiation.
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "common/util.h"
#include "config/parser.h"

#define TLS_1_0 0x0301
#define TLS_1_3 0x0304
#define TLS_VERSIONS "1.0|1.1|1.2|1.3"

// As in OpenSSL, "file:" may have an empty host or localhost, and nothing in it is escaped.
static const char *path_in_uri(const char *uri)
{
    if (strncasecmp(uri, "file://localhost/", strlen("file://localhost/")) == 0)
        return uri + strlen("file://localhost");
    if (strncasecmp(uri, "file://", strlen("file://")) == 0)
        return uri[strlen("file://")] == '/' ? uri + strlen("file://") : NULL;
    return uri + strlen("file:");
}

// A URI is not repeated in a message, since it may hold a PIN.
static void set_file_or_uri(struct parser *parser, const struct line *line,
                            struct config_blob *blob)
{
    static const char *const providers[] = {"pkcs11:", "handle:", "object:", "org.openssl."};
    const char *path = line->args[0];

    for (unsigned i = 0; i < ARRAY_SIZE(providers) && path != NULL; i++)
        if (strncasecmp(path, providers[i], strlen(providers[i])) == 0)
            path = NULL;
    if (path != NULL && strncasecmp(path, "file:", strlen("file:")) == 0)
        path = path_in_uri(path);
    if (path == NULL)
        parser_error(parser, "refused: this must be a file, or a file: URI with no host; for a "
                             "token, use pkcs11-id");
    else
        parse_blob(parser, blob, path, line->block);
}

static void set_cert(struct parser *parser, const struct line *line)
{
    set_file_or_uri(parser, line, &parser->config->tls.cert);
}

static void set_key(struct parser *parser, const struct line *line)
{
    set_file_or_uri(parser, line, &parser->config->tls.key);
}

static void set_dh(struct parser *parser, const struct line *line)
{
    if (word_is(line->args[0], "none"))
        parser->config->tls.dh = (struct config_blob){0};
    else
        parse_blob(parser, &parser->config->tls.dh, line->args[0], line->block);
}

static void set_askpass(struct parser *parser, const struct line *line)
{
    struct config_tls *tls = &parser->config->tls;

    if (line->count > 0 && strcmp(line->args[0], "stdin") != 0)
        parse_blob(parser, &tls->askpass_file, line->args[0], NULL);
}

static void set_crl(struct parser *parser, const struct line *line)
{
    struct config_tls *tls = &parser->config->tls;

    tls->crl_is_directory = line->count > 1 && parse_choice(parser, line->args[1], "dir") == 0;
    parse_blob(parser, &tls->crl, line->args[0], line->block);
}

void parse_key_direction(struct parser *parser, const char *text)
{
    int index = parse_choice(parser, text, "bidirectional|0|1");

    if (index >= 0)
        parser->config->link.key_direction = KEY_DIRECTION_NONE + index;
}

static void set_key_direction(struct parser *parser, const struct line *line)
{
    parse_key_direction(parser, line->args[0]);
}

// A key in a <connection> block replaces whichever kind the block inherited.
static void set_wrapping(struct parser *parser, const struct line *line, struct config_blob *key)
{
    struct config_link *link = &parser->config->link;

    if (parser->in_connection && !parser->draft.wording.own_key) {
        link->tls_auth = link->tls_crypt = link->tls_crypt_v2 = (struct config_blob){0};
        parser->draft.wording.own_key = true;
    }
    parse_blob(parser, key, line->args[0], line->block);
}

static void set_tls_auth(struct parser *parser, const struct line *line)
{
    set_wrapping(parser, line, &parser->config->link.tls_auth);
    if (line->count > 1)
        parse_key_direction(parser, line->args[1]);
}

static void set_tls_crypt(struct parser *parser, const struct line *line)
{
    set_wrapping(parser, line, &parser->config->link.tls_crypt);
}

static void set_tls_crypt_v2(struct parser *parser, const struct line *line)
{
    set_wrapping(parser, line, &parser->config->link.tls_crypt_v2);
    if (line->count > 1)
        parser->config->link.tls_crypt_v2_force_cookie =
            parse_choice(parser, line->args[1], "force-cookie|allow-noncookie") == 0;
}

static void set_version_min(struct parser *parser, const struct line *line)
{
    const char *text = line->args[0];
    bool or_highest = line->count > 1 && parse_choice(parser, line->args[1], "or-highest") == 0;

    if (or_highest && (strlen(text) != 3 || strstr(TLS_VERSIONS, text) == NULL))
        parser->config->tls.version_min = TLS_1_3;
    else
        parser->config->tls.version_min = TLS_1_0 + parse_choice(parser, text, TLS_VERSIONS);
}

static void set_version_max(struct parser *parser, const struct line *line)
{
    int index = parse_choice(parser, line->args[0], TLS_VERSIONS);

    if (index >= 0)
        parser->config->tls.version_max = TLS_1_0 + index;
}

static void set_cert_profile(struct parser *parser, const struct line *line)
{
    static const char *const names[] = {"insecure", "legacy", "preferred", "suiteb"};
    int index = parse_choice(parser, line->args[0], line->directive->syntax);

    if (index >= 0)
        parser->config->tls.cert_profile = names[index];
}

static void set_remote_cert_tls(struct parser *parser, const struct line *line)
{
    struct config_tls *tls = &parser->config->tls;

    tls->remote_cert_ku_required = true;
    tls->remote_cert_ku.count = 0;
    tls->remote_cert_eku = parse_choice(parser, line->args[0], line->directive->syntax) == 0
                               ? "TLS Web Client Authentication"
                               : "TLS Web Server Authentication";
}

static void set_remote_cert_ku(struct parser *parser, const struct line *line)
{
    struct config_tls *tls = &parser->config->tls;

    tls->remote_cert_ku_required = true;
    tls->remote_cert_ku.count = 0;
    for (unsigned i = 0; i < line->count; i++) {
        char *end;
        unsigned long bits = strtoul(line->args[i], &end, 16);

        if (end == line->args[i] || *end != '\0' || bits > UINT16_MAX)
            parser_error(parser, "'%s' is not a key usage in hexadecimal, such as a0",
                         line->args[i]);
        else if (bits != 0)
            STORE_APPEND(parser->store, tls->remote_cert_ku, (unsigned)bits);
    }
}

static void set_verify_name(struct parser *parser, const struct line *line)
{
    int index =
        line->count > 1 ? parse_choice(parser, line->args[1], "subject|name|name-prefix") : 0;

    if (line->args[0][0] == '\0')
        parser_error(parser, "the name is empty");
    if (parser->typography != NULL)
        parser_warn(parser, "unless the certificate has it too, this is %s", parser->typography);
    parser->config->tls.verify_name = line->args[0];
    parser->config->tls.verify_name_kind = (unsigned)(NAME_CHECK_SUBJECT + index);
}

// As in OpenVPN 2.6, "ou" is OU. As in 2.7, a name that has no such form is kept: "title".
static void set_username_fields(struct parser *parser, const struct line *line)
{
    struct config_strings fields = {0};

    for (unsigned i = 0; i < line->count; i++) {
        char *field = store_alloc(parser->store, strlen(line->args[i]) + 1);

        if (field == NULL)
            return;
        memcpy(field, line->args[i], strlen(line->args[i]) + 1);
        if (strlen(field) <= strlen("uid") &&
            field[strspn(field, "abcdefghijklmnopqrstuvwxyz")] == '\0')
            for (char *at = field; *at != '\0'; at++)
                *at = (char)toupper((uint8_t)*at);
        STORE_APPEND(parser->store, fields, field);
    }
    parser->config->tls.username_fields = fields;
}

static void add_fingerprint(struct parser *parser, const char *text)
{
    const struct digest_info *digest = &digest_table[parser->config->tls.fingerprint_digest];
    struct config_fingerprint fingerprint = {{0}};

    if (parse_hex_bytes(text, fingerprint.bytes, digest->size))
        STORE_APPEND(parser->store, parser->config->tls.fingerprints, fingerprint);
    else
        parser_error(parser,
                     "'%s' is not a %s fingerprint: %u pairs of hex digits with colons between",
                     text, digest->name, digest->size);
}

static void add_fingerprints(struct parser *parser, const struct line *line)
{
    struct config_tls *tls = &parser->config->tls;
    int depth = word_is(line->directive->name, "verify-hash");
    enum digest digest = DIGEST_SHA256;
    char *rest = line->block, *text;

    if (depth == 1 && line->block == NULL &&
        (line->count < 2 || parse_choice(parser, line->args[1], "SHA1|SHA256") == 0))
        digest = DIGEST_SHA1;
    if (tls->fingerprints.count > 0 &&
        (depth != tls->fingerprint_depth || digest != tls->fingerprint_digest))
        parser_error(parser, "all fingerprints must be of one kind and one digest");
    tls->fingerprint_depth = depth;
    tls->fingerprint_digest = digest;
    if (line->block == NULL)
        add_fingerprint(parser, line->args[0]);
    while ((text = text_next_line(&rest)) != NULL) {
        parser->origin.line++;
        text_plain_spaces(text);
        text[strcspn(text, "#;")] = '\0';
        text = text_trim(text);
        if (*text != '\0')
            add_fingerprint(parser, text);
    }
    if (line->block != NULL && tls->fingerprints.count == 0)
        parser_error(parser, "the block holds no fingerprint");
}

static void set_reneg_sec(struct parser *parser, const struct line *line)
{
    struct config_tls *tls = &parser->config->tls;

    if (parse_number(parser, line->args[0], 0, INT_MAX, &tls->reneg_sec) && line->count > 1)
        parse_number(parser, line->args[1], 0, INT_MAX, &tls->reneg_sec_min);
    if (tls->reneg_sec > CONFIG_FOREVER)
        tls->reneg_sec = CONFIG_FOREVER;
    if (tls->reneg_sec_min > tls->reneg_sec)
        tls->reneg_sec_min = tls->reneg_sec;
}

static void set_exporter(struct parser *parser, const struct line *line)
{
    if (strncmp(line->args[0], "EXPORTER", 8) != 0 ||
        strncmp(line->args[0], "EXPORTER-OpenVPN-", 17) == 0)
        parser_error(parser, "the label must start with EXPORTER, but not with EXPORTER-OpenVPN-");
    parser->config->tls.exporter_label = line->args[0];
    parse_number(parser, line->args[1], 16, 4095, &parser->config->tls.exporter_length);
}

static void check_key_method(struct parser *parser, const struct line *line)
{
    if (strcmp(line->args[0], "2") != 0)
        parser_error(parser, "refused: OpenVPN 2.5 removed every method but 2");
}

static void set_protected_authentication(struct parser *parser, const struct line *line)
{
    parser->config->tls.pkcs11.protected_authentication =
        parse_choice(parser, line->args[0], "0|1") == 1;
}

#define CREDENTIAL (TLS_ONLY | RELOADS | INLINE)
#define CHECK (TLS_ONLY | RELOADS)
#define WRAPPING (TLS_ONLY | CONNECTION | INLINE)

const struct directive tls_directives[] = {
    {"tls-server", "", 0, FLAG(tls.server), "Take the server's part in TLS."},
    {"tls-client", "", 0, FLAG(tls.client), "Take the client's part in TLS."},
    {"ca", "FILE", CREDENTIAL, BLOB(tls.ca), "The certificate authorities to trust."},
    {"capath", "DIRECTORY", CHECK, STRING(tls.capath),
     "Authorities and revocation lists under their hashed names."},
    {"cert", "FILE", CREDENTIAL, CALL(set_cert),
     "Our certificate, with any intermediates. PEM, DER or PKCS#12; it may be a file: URI."},
    {"extra-certs", "FILE", CREDENTIAL, BLOB(tls.extra_certs), "More certificates for our chain."},
    {"key", "FILE", CREDENTIAL, CALL(set_key), "Our private key, likewise."},
    {"pkcs12", "FILE", CREDENTIAL, BLOB(tls.pkcs12),
     "Key, certificate and authorities in one file. Inline, it is in base64."},
    {"askpass", "[FILE]", RELOADS, CALL(set_askpass),
     "Read the key's passphrase from this file. Otherwise it is asked for."},
    {"dh", "FILE|none", CREDENTIAL, CALL(set_dh),
     "Diffie-Hellman parameters. Without them, only elliptic curves are used."},
    {"crl-verify", "PATH [dir]", CREDENTIAL, CALL(set_crl),
     "Refuse revoked certificates. The file is read again when it changes."},
    {"tls-auth", "FILE [0|1]", WRAPPING, CALL(set_tls_auth),
     "Authenticate control packets with a shared key."},
    {"key-direction", "0|1|bidirectional", CONNECTION, CALL(set_key_direction),
     "The direction for an inline tls-auth or secret."},
    {"tls-crypt", "FILE", WRAPPING, CALL(set_tls_crypt),
     "Encrypt and authenticate control packets with a shared key."},
    {"tls-crypt-v2", "FILE [force-cookie|allow-noncookie]", WRAPPING, CALL(set_tls_crypt_v2),
     "The same, with a key for each client."},
    {"tls-crypt-v2-max-age", "DAYS", 0, NUMBER(tls.crypt_v2_max_age, 1, INT_MAX),
     "Refuse a client's key that is older, or that has no timestamp."},
    {"tls-version-min", "VERSION [or-highest]", RELOADS, CALL(set_version_min),
     "The oldest TLS version to accept. Default 1.2."},
    {"tls-version-max", "VERSION", RELOADS, CALL(set_version_max),
     "The newest TLS version to use."},
    {"tls-cipher", "LIST", CHECK, STRING(tls.cipher_list), "Cipher suites for TLS 1.2 and older."},
    {"tls-ciphersuites", "LIST", CHECK, STRING(tls.ciphersuites), "Cipher suites for TLS 1.3."},
    {"tls-groups", "LIST", RELOADS, STRING(tls.groups), "Groups for the key exchange."},
    {"tls-cert-profile", "insecure|legacy|preferred|suiteb", CHECK, CALL(set_cert_profile),
     "How strong certificates must be."},
    {"providers", "NAME ...", 0, STRINGS(tls.providers),
     "OpenSSL providers to load. BF-CBC needs `legacy default`."},
    {"remote-cert-tls", "client|server", CHECK, CALL(set_remote_cert_tls),
     "Require that the peer's certificate is for this role."},
    {"remote-cert-ku", "[HEX] ...", CHECK, CALL(set_remote_cert_ku),
     "Require one of these key usages."},
    {"remote-cert-eku", "OID", CHECK, STRING(tls.remote_cert_eku),
     "Require this extended key usage."},
    {"ns-cert-type", "client|server", CHECK, CHOICE(tls.ns_cert_type, CERT_ROLE_CLIENT),
     "Require this Netscape certificate type."},
    {"verify-x509-name", "NAME [subject|name|name-prefix]", CHECK, CALL(set_verify_name),
     "Require this name of the peer."},
    {"peer-fingerprint", "SHA256", CREDENTIAL, CALL(add_fingerprints),
     "Accept only these certificates. No CA is then needed."},
    {"verify-hash", "HASH [SHA1|SHA256]", CREDENTIAL, CALL(add_fingerprints),
     "Accept only certificates signed by this one."},
    {"x509-username-field", "FIELD ...", 0, CALL(set_username_fields),
     "Where the peer's name is in its certificate. Default CN."},
    {"x509-track", "FIELD", 0, STRINGS(tls.x509_track),
     "Give scripts this field; with + in front, for the whole chain."},
    {"tls-timeout", "SECONDS", 0, NUMBER(tls.timeout, 1, 3600),
     "The first wait before a control packet is sent again. Default 2."},
    {"hand-window", "SECONDS", 0, NUMBER(tls.hand_window, 1, 1000000),
     "The time allowed for a handshake. Default 60."},
    {"tran-window", "SECONDS", 0, SECONDS(tls.tran_window),
     "How long an old key lasts once renegotiation starts. Default 3600."},
    {"reneg-sec", "SECONDS [LEAST]", 0, CALL(set_reneg_sec),
     "Renegotiate after this long. Default 3600; 0 for never."},
    {"reneg-bytes", "BYTES", 0, LARGE_NUMBER(tls.reneg_bytes),
     "Renegotiate after this many bytes."},
    {"reneg-pkts", "PACKETS", 0, LARGE_NUMBER(tls.reneg_packets),
     "Renegotiate after this many packets."},
    {"tls-exit", "", TLS_ONLY, FLAG(tls.exit_on_failure), "Exit when a handshake fails."},
    {"single-session", "", TLS_ONLY, FLAG(tls.single_session), "Accept no second session."},
    {"push-peer-info", "", TLS_ONLY, FLAG(tls.push_peer_info),
     "Tell the peer our MAC address, versions and UV_* variables."},
    {"disable-occ", "", 0, FLAG(tls.disable_occ),
     "Do not warn about options that differ from the peer's."},
    {"keying-material-exporter", "LABEL BYTES", TLS_ONLY, CALL(set_exporter),
     "Give plugins exported_keying_material."},
    {"force-tls-key-material-export", "", SERVER_ONLY, FLAG(tls.force_key_export),
     "Refuse clients that can derive keys only the old way."},
    {"key-method", "2", 0, CALL(check_key_method), "Only method 2 exists."},
    {"pkcs11-providers", "MODULE ...", 0, STRINGS(tls.pkcs11.providers),
     "The libraries that drive a token."},
    {"pkcs11-id", "ID", TLS_ONLY, STRING(tls.pkcs11.id), "The certificate and key on the token."},
    {"pkcs11-id-management", "", TLS_ONLY, FLAG(tls.pkcs11.id_management),
     "Ask the management interface for that id."},
    {"pkcs11-pin-cache", "SECONDS", 0, NUMBER(tls.pkcs11.pin_cache, -1, INT_MAX),
     "How long to remember the PIN."},
    {"pkcs11-protected-authentication", "0|1 ...", 0, CALL(set_protected_authentication),
     "The PIN is entered on the token's own pad."},
    {0},
};
