// --genkey: key files in the forms that OpenVPN reads.
#include <errno.h>
#include <fcntl.h>
#include <openssl/hmac.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <unistd.h>

#include "common/base64.h"
#include "common/util.h"
#include "config/parser.h"
#include "config/tools.h"

#define KEY_BLOCK_SIZE 256
#define SERVER_KEY_SIZE 128
#define SERVER_MAC_OFFSET 64
#define TAG_SIZE 32
#define MAX_METADATA 734 // with its type byte; the wrapped key is then 1024 bytes
#define SERVER_KEY_LABEL "OpenVPN tls-crypt-v2 server key"

struct key_file {
    const char *label; // of the PEM block, or NULL for a static key in hexadecimal
    size_t size;
    uint8_t bytes[2 * KEY_BLOCK_SIZE + TAG_SIZE + MAX_METADATA + 2];
};

static bool read_server_key(const struct config_blob *blob, uint8_t key[SERVER_KEY_SIZE])
{
    BIO *input = BIO_new_mem_buf(blob->data, (int)blob->size);
    uint8_t *bytes = NULL;
    long size = 0;
    bool good = input != NULL &&
                PEM_bytes_read_bio(&bytes, &size, NULL, SERVER_KEY_LABEL, input, NULL, NULL) &&
                size == SERVER_KEY_SIZE;

    if (good)
        memcpy(key, bytes, SERVER_KEY_SIZE);
    else
        log_error("%s: is not a tls-crypt-v2 server key", blob->where);
    OPENSSL_clear_free(bytes, (size_t)size);
    BIO_free(input);
    return good;
}

// Returns the size with the type byte, or 0.
static size_t make_metadata(uint8_t out[MAX_METADATA], const char *base64)
{
    uint8_t decoded[2 * MAX_METADATA];
    long size;

    out[0] = base64 == NULL;
    if (base64 == NULL) {
        store_be64(out + 1, (uint64_t)time(NULL));
        return 9;
    }
    size = strlen(base64) <= sizeof(decoded)
               ? base64_decode(decoded, sizeof(decoded), base64, strlen(base64))
               : -1;
    if (size < 0 || size >= MAX_METADATA) {
        log_error("the metadata must be base64 for at most %d bytes", MAX_METADATA - 1);
        return 0;
    }
    memcpy(out + 1, decoded, (size_t)size);
    return (size_t)size + 1;
}

// Appends the tag, the encrypted copy of the client's key and metadata, and the size of all three.
static bool wrap_client_key(struct key_file *file, const uint8_t *server_key, const char *metadata)
{
    uint8_t plain[2 + KEY_BLOCK_SIZE + MAX_METADATA], *tag = file->bytes + KEY_BLOCK_SIZE;
    size_t size = KEY_BLOCK_SIZE + make_metadata(plain + 2 + KEY_BLOCK_SIZE, metadata);
    EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
    int written;
    bool good;

    store_be16(plain, (uint16_t)(TAG_SIZE + size + 2));
    memcpy(plain + 2, file->bytes, KEY_BLOCK_SIZE);
    good = size > KEY_BLOCK_SIZE && cipher != NULL &&
           HMAC(EVP_sha256(), server_key + SERVER_MAC_OFFSET, 32, plain, 2 + size, tag, NULL) &&
           EVP_EncryptInit(cipher, EVP_aes_256_ctr(), server_key, tag) &&
           EVP_EncryptUpdate(cipher, tag + TAG_SIZE, &written, plain + 2, (int)size);
    memcpy(tag + TAG_SIZE + size, plain, 2);
    file->size = KEY_BLOCK_SIZE + TAG_SIZE + size + 2;
    EVP_CIPHER_CTX_free(cipher);
    explicit_bzero(plain, sizeof(plain));
    return good;
}

static bool make_client_key(const struct config *config, struct key_file *file,
                            const char *metadata)
{
    uint8_t server_key[SERVER_KEY_SIZE];
    bool good;

    if (config->link.tls_crypt_v2.data == NULL) {
        log_error("a client's key is made from the server's: add --tls-crypt-v2 FILE");
        return false;
    }
    file->label = "OpenVPN tls-crypt-v2 client key";
    good = read_server_key(&config->link.tls_crypt_v2, server_key) &&
           wrap_client_key(file, server_key, metadata);
    explicit_bzero(server_key, sizeof(server_key));
    return good;
}

static bool make_key(const struct config *config, struct key_file *file, const char *kind,
                     const char *metadata)
{
    if (RAND_priv_bytes(file->bytes, KEY_BLOCK_SIZE) != 1) {
        log_error("cannot get random numbers");
        return false;
    }
    if (word_is(kind, "tls-crypt-v2-client"))
        return make_client_key(config, file, metadata);
    if (word_is(kind, "tls-crypt-v2-server")) {
        file->label = SERVER_KEY_LABEL;
    } else if (word_is(kind, "auth-token")) {
        file->label = "OpenVPN auth-token server key";
    } else if (!word_is(kind, "secret") && !word_is(kind, "tls-auth") &&
               !word_is(kind, "tls-crypt")) {
        log_error("'%s' is not a kind of key: choose secret, tls-auth, tls-crypt, "
                  "tls-crypt-v2-server, tls-crypt-v2-client or auth-token",
                  kind);
        return false;
    }
    file->size = file->label != NULL ? SERVER_KEY_SIZE : KEY_BLOCK_SIZE;
    return true;
}

static void print_key(FILE *out, const struct key_file *file)
{
    if (file->label != NULL) {
        PEM_write(out, file->label, "", file->bytes, (long)file->size);
        return;
    }
    fputs("#\n# 2048 bit OpenVPN static key\n#\n-----BEGIN OpenVPN Static key V1-----\n", out);
    for (size_t i = 0; i < file->size; i++)
        fprintf(out, "%02x%s", file->bytes[i], i % 16 == 15 ? "\n" : "");
    fputs("-----END OpenVPN Static key V1-----\n", out);
}

static bool write_key(const struct config *config, const char *path, const struct key_file *file)
{
    FILE *out = stdout;
    bool good;

    if (path != NULL && path[0] != '\0') {
        int directory = open(config->process.directory, O_PATH | O_CLOEXEC);
        int fd = openat(directory, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

        out = fd >= 0 ? fdopen(fd, "w") : NULL;
        if (directory >= 0)
            close(directory);
    }
    if (out != NULL)
        print_key(out, file);
    good = out != NULL && fclose(out) == 0;
    if (!good)
        log_error("cannot write %s: %s", path != NULL ? path : "the key", strerror(errno));
    return good;
}

int tool_genkey(const struct config *config)
{
    const struct config_strings *arguments = &config->tool.arguments;
    // The old form is --genkey --secret FILE.
    const char *path = arguments->count > 1 ? arguments->items[1] : config->data.secret.path;
    struct key_file file = {0};
    bool good = make_key(config, &file, arguments->count > 0 ? arguments->items[0] : "secret",
                         arguments->count > 2 ? arguments->items[2] : NULL) &&
                write_key(config, path, &file);

    explicit_bzero(&file, sizeof(file));
    return !good;
}
