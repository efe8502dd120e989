// Reads the keys and certificates that a configuration names, and checks its other paths.
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base64.h"
#include "common/util.h"
#include "config/config.h"
#include "config/input.h"
#include "config/parser.h"

#define MAX_CRL_SIZE (16 * (size_t)CONFIG_MAX_FILE_SIZE)

enum {
    FILE_PEM = 1 << 0,    // or DER, which is left alone
    FILE_BINARY = 1 << 1, // base64 when inline
    FILE_SECRET = 1 << 2,
    FILE_LARGE = 1 << 3,
    FILE_KEPT = 1 << 4, // though a key, it is not read again at a restart
};

static void speak_of(struct parser *parser, const char *where)
{
    parser->origin = (struct config_origin){where, 0};
    parser->subject = NULL;
}

// A path that is used after the chroot, as the supervisor outside must spell it.
static const char *outside_chroot(struct parser *parser, const char *path)
{
    const char *root = parser->config->process.chroot;

    if (root == NULL)
        return parser_path(parser, path);
    return store_printf(parser->store, "%s/%s", root, path + strspn(path, "/"));
}

static bool is_beside_config(struct parser *parser, const char *path)
{
    const char *file = parser->config->process.config_file;
    char beside[PATH_MAX];

    if (file == NULL || path[0] == '/' || parser->store->replaying)
        return false;
    file = parser_path(parser, file);
    snprintf(beside, sizeof(beside), "%.*s/%s", (int)(strrchr(file, '/') - file), file, path);
    return access(beside, F_OK) == 0;
}

static void report_failure(struct parser *parser, const char *path, int error)
{
    if (error == EACCES && parser->unprivileged) {
        parser_warn(parser, "not checked, because this user may not read it");
        parser->config->incomplete = true;
        return;
    }
    parser->typography = text_typography(path);
    parser_error(parser, "%s%s", input_error_text(error),
                 error == ENOENT && is_beside_config(parser, path)
                     ? " (paths start from the working directory, not the file's: use --cd)"
                     : "");
    parser->typography = NULL;
}

static void decode_blob(struct parser *parser, struct config_blob *blob, unsigned kind,
                        bool inlined)
{
    char *text;
    long size;

    if ((kind & FILE_BINARY) && !inlined)
        return;
    if ((kind & FILE_PEM) && text_is_der(blob->data, blob->size))
        return;
    text = text_decode(parser->store, blob->data, blob->size);
    if (text == NULL) {
        parser_error(parser, TEXT_REFUSAL);
        return;
    }
    if (kind & (FILE_PEM | FILE_BINARY))
        text_tidy_pem(text);
    else if (strstr(text, " \n") != NULL)
        parser_warn(parser, "a line ends with a space, which counts as part of it");
    if ((kind & FILE_PEM) && strstr(text, "-----BEGIN ") == NULL) {
        parser->typography = text_typography(text);
        parser_error(parser, "has no line that starts with -----BEGIN");
        parser->typography = NULL;
    }
    size = (long)strlen(text);
    if (kind & FILE_BINARY)
        size = base64_decode((uint8_t *)text, (size_t)size, text, (size_t)size);
    if (size < 0) {
        parser_error(parser, "is not in base64");
        size = 0;
    }
    text[size] = '\0';
    blob->data = (const uint8_t *)text;
    blob->size = (size_t)size;
}

static void read_blob_at(struct parser *parser, struct config_blob *blob, const char *path,
                         unsigned kind)
{
    struct config_input input;
    struct stat status;

    speak_of(parser, blob->where);
    if (blob->data != NULL) {
        decode_blob(parser, blob, kind, true);
        return;
    }
    input = input_read_file(parser->store, path,
                            kind & FILE_LARGE ? MAX_CRL_SIZE : CONFIG_MAX_FILE_SIZE);
    if (input.error != 0) {
        blob->data = (const uint8_t *)"";
        report_failure(parser, blob->path, input.error);
        return;
    }
    if ((kind & FILE_SECRET) && !parser->store->replaying && stat(path, &status) == 0 &&
        (status.st_mode & (S_IRWXG | S_IRWXO)))
        parser_warn(parser, "the file is group or others accessible");
    if ((kind & (FILE_PEM | FILE_BINARY)) && !(kind & FILE_KEPT))
        STORE_APPEND(parser->store, parser->store->key_files, input.key);
    blob->data = input.data;
    blob->size = input.size;
    decode_blob(parser, blob, kind, false);
}

static void read_blob(struct parser *parser, struct config_blob *blob, unsigned kind)
{
    if (blob->path != NULL)
        read_blob_at(parser, blob, parser_path(parser, blob->path), kind);
}

void files_read_wrapping_keys(struct parser *parser, struct config_link *link)
{
    read_blob(parser, &link->tls_auth, FILE_PEM | FILE_SECRET);
    read_blob(parser, &link->tls_crypt, FILE_PEM | FILE_SECRET);
    read_blob(parser, &link->tls_crypt_v2, FILE_PEM | FILE_SECRET);
}

// Links mostly share their files, which are then read, and complained about, once.
static void read_link_blob(struct parser *parser, struct config_blob *blob,
                           const struct config_blob *previous, unsigned kind)
{
    if (previous != blob && previous->where == blob->where)
        *blob = *previous;
    else
        read_blob(parser, blob, kind);
}

static void read_links(struct parser *parser)
{
    struct config *config = parser->config;

    for (unsigned i = 0; i < config->connections.count; i++) {
        struct config_link *link = &config->connections.items[i], *previous = link - (i > 0);

        read_link_blob(parser, &link->tls_auth, &previous->tls_auth, FILE_PEM | FILE_SECRET);
        read_link_blob(parser, &link->tls_crypt, &previous->tls_crypt, FILE_PEM | FILE_SECRET);
        read_link_blob(parser, &link->tls_crypt_v2, &previous->tls_crypt_v2,
                       FILE_PEM | FILE_SECRET);
        read_link_blob(parser, &link->proxy.credentials, &previous->proxy.credentials, FILE_SECRET);
    }
    if (config->connections.count > 0)
        config->link = config->connections.items[0];
}

static void check_path(struct parser *parser, const char *path, const char *written, mode_t type)
{
    struct stat status;

    if (parser->store->replaying)
        return;
    if (stat(path, &status) < 0)
        report_failure(parser, written, errno);
    else if ((status.st_mode & S_IFMT) != type)
        report_failure(parser, written, type == S_IFDIR ? ENOTDIR : EISDIR);
    else if (type == S_IFREG && !(status.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)))
        parser_error(parser, "is not executable");
}

static void check_directory(struct parser *parser, const char *directive, const char *path,
                            const char *written)
{
    if (!parser_given(parser, directive))
        return;
    speak_of(parser, parser_where(parser, written));
    check_path(parser, path, written, S_IFDIR);
}

static void check_output(struct parser *parser, const char *directive, const char *path)
{
    char directory[PATH_MAX];

    if (path == NULL)
        return;
    snprintf(directory, sizeof(directory), "%s", parser_path(parser, path));
    check_directory(parser, directive, dirname(directory), directory);
}

static void read_crl(struct parser *parser)
{
    struct config_tls *tls = &parser->config->tls;

    if (tls->crl.path == NULL)
        return;
    if (tls->crl.data == NULL)
        tls->crl_path = outside_chroot(parser, tls->crl.path);
    if (tls->crl_is_directory && tls->crl_path != NULL) {
        check_directory(parser, "crl-verify", tls->crl_path, tls->crl.path);
        tls->crl = (struct config_blob){.where = tls->crl.where};
    } else {
        read_blob_at(parser, &tls->crl, tls->crl_path, FILE_PEM | FILE_LARGE | FILE_KEPT);
    }
}

static void check_script(struct parser *parser, const struct config_command *script,
                         bool before_chroot)
{
    const char *path = script->argv != NULL ? script->argv[0] : NULL;

    if (path == NULL)
        return;
    speak_of(parser, script->where);
    check_path(parser, before_chroot ? parser_path(parser, path) : outside_chroot(parser, path),
               path, S_IFREG);
    if (parser->config->hooks.script_security < 2)
        parser_warn(parser, "will fail, because scripts need 'script-security 2'");
}

static void check_scripts(struct parser *parser)
{
    const struct config_hooks *hooks = &parser->config->hooks;

    for (int i = 0; i < SCRIPT_COUNT; i++)
        check_script(parser, &hooks->scripts[i],
                     i == SCRIPT_UP || i == SCRIPT_ROUTE_UP || i == SCRIPT_IPCHANGE);
    check_script(parser, &hooks->dns_command, true);
}

static void check_directories(struct parser *parser)
{
    struct config *config = parser->config;
    const char *ccd = config->server.client_config_dir, *capath = config->tls.capath;
    const char *export = config->hooks.tls_export_cert, *temporary = config->hooks.tmp_dir;

    check_directory(parser, "cd", config->process.directory, config->process.directory);
    if (config->process.chroot != NULL)
        check_directory(parser, "chroot", config->process.chroot, config->process.chroot);
    if (ccd != NULL) {
        config->server.client_config_dir = outside_chroot(parser, ccd);
        check_directory(parser, "client-config-dir", config->server.client_config_dir, ccd);
    }
    if (capath != NULL) {
        config->tls.capath = parser_path(parser, capath);
        check_directory(parser, "capath", config->tls.capath, capath);
    }
    if (export != NULL)
        check_directory(parser, "tls-export-cert", outside_chroot(parser, export), export);
    check_directory(parser, "tmp-dir", outside_chroot(parser, temporary), temporary);
    // `check` judges these itself, since they may be made only for the start.
    if (!parser->unprivileged) {
        check_output(parser, "status", config->process.status);
        check_output(parser, "writepid", config->process.writepid);
    }
}

const char *config_plugin_path(char path[PATH_MAX], const char *name)
{
    static const char *const folders[] = {"/usr/lib/x86_64-linux-gnu/openvpn/plugins",
                                          "/usr/lib64/openvpn/plugins", "/usr/lib/openvpn/plugins",
                                          "/usr/lib/openvpn"};

    if (name[0] == '/' || name[0] == '.')
        return name;
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        snprintf(path, PATH_MAX, "%s/%s", folders[i], name);
        if (access(path, F_OK) == 0)
            break;
    }
    return path;
}

void files_finish(struct parser *parser)
{
    struct config *config = parser->config;

    read_blob(parser, &config->tls.ca, FILE_PEM);
    read_blob(parser, &config->tls.cert, FILE_PEM);
    read_blob(parser, &config->tls.extra_certs, FILE_PEM);
    read_blob(parser, &config->tls.key, FILE_PEM | FILE_SECRET);
    read_blob(parser, &config->tls.pkcs12, FILE_BINARY | FILE_SECRET);
    read_blob(parser, &config->tls.askpass_file, FILE_SECRET);
    if (config->tls.client)
        config->tls.dh = (struct config_blob){0};
    read_blob(parser, &config->tls.dh, FILE_PEM);
    read_crl(parser);
    read_links(parser);
    read_blob(parser, &config->data.secret, FILE_PEM | FILE_SECRET);
    read_blob(parser, &config->login.credentials, FILE_SECRET);
    read_blob(parser, &config->login.token_secret, FILE_PEM | FILE_SECRET | FILE_KEPT);
    read_blob(parser, &config->management.password, FILE_SECRET);
    check_scripts(parser);
    check_directories(parser);
}
