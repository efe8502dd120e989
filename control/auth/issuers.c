#include "control/auth/issuers.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file_request.h"
#include "common/util.h"
#include "config/text.h"
#include "control/auth/context.h"
#include "control/auth/primitives.h"

// A burst of handshakes shares one look at the files.
#define FILE_INTERVAL_MS 10
#define CAPATH_INTERVAL_MS 1000

static void lists_clear(struct revocation_lists *lists)
{
    for (unsigned i = 0; i < lists->count; i++) {
        X509_CRL_free(lists->items[i].crl);
        EVP_PKEY_free(lists->items[i].signer);
    }
    free(lists->items);
    *lists = (struct revocation_lists){0};
}

static void lists_replace(struct revocation_lists *lists, struct revocation_lists *with)
{
    lists_clear(lists);
    *lists = *with;
    *with = (struct revocation_lists){0};
}

static bool lists_add(struct revocation_lists *lists, X509_CRL *crl)
{
    struct revocation_list *items = reallocarray(lists->items, lists->count + 1, sizeof(*items));

    if (!items)
        return false;
    X509_CRL_up_ref(crl);
    lists->items = items;
    items[lists->count++] = (struct revocation_list){
        .crl = crl,
        .issuer = (uint32_t)X509_NAME_hash_ex(X509_CRL_get_issuer(crl), NULL, NULL, NULL),
    };
    return true;
}

static int no_passphrase(char *buffer, int size, int writing, void *arg)
{
    return -1;
}

int issuers_read_pem(const void *text, size_t size, STACK_OF(X509) * certificates,
                     struct revocation_lists *lists)
{
    BIO *bio = BIO_new_mem_buf(text, (int)size);
    STACK_OF(X509_INFO) *all = bio ? PEM_X509_INFO_read_bio(bio, NULL, no_passphrase, NULL) : NULL;
    bool ok = all != NULL;
    int count = 0;

    for (int i = 0; ok && i < sk_X509_INFO_num(all); i++) {
        const X509_INFO *info = sk_X509_INFO_value(all, i);

        if (info->x509 && certificates) {
            ok = X509_add_cert(certificates, info->x509, X509_ADD_FLAG_UP_REF);
            count++;
        }
        if (ok && info->crl && lists) {
            ok = lists_add(lists, info->crl);
            count++;
        }
    }
    sk_X509_INFO_pop_free(all, X509_INFO_free);
    BIO_free(bio);
    return ok ? count : -EINVAL;
}

// The file may be in any form that the configuration's reader takes.
static bool read_lists(const char *bytes, size_t size, struct revocation_lists *lists)
{
    struct config_store *scratch = store_new(NULL, SIZE_MAX);
    char *text = scratch ? text_decode(scratch, (const uint8_t *)bytes, size) : NULL;
    bool found;

    if (text)
        text_tidy_pem(text);
    found = text && issuers_read_pem(text, strlen(text), NULL, lists) > 0;
    store_release(scratch);
    return found;
}

static bool same_version(const struct stat *a, const struct stat *b)
{
    return a->st_ino == b->st_ino && a->st_size == b->st_size &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

static void refresh_file(struct issuers *issuers, const char *path)
{
    int fd = file_request_open(FILE_CRL, NULL);
    struct revocation_lists lists = {0};
    struct stat status;

    if (fd < 0 && !issuers->file_missing)
        log_warning("CRL: cannot read %s (%s); keeping the list as it was", path, strerror(-fd));
    issuers->file_missing = fd < 0;
    if (fd < 0)
        return;
    if (fstat(fd, &status) == 0 && !same_version(&status, &issuers->file_version)) {
        char *text = NULL;
        size_t size;
        int error = file_read_whole(fd, FILE_SIZE_MAX, &text, &size);

        if (!error)
            issuers->file_version = status;
        if (!error && read_lists(text, size, &lists)) {
            log_info("CRL: loaded %u CRLs from file %s", lists.count, path);
            lists_replace(&issuers->from_file, &lists);
        } else {
            log_error("CRL: %s holds no valid list; keeping the one loaded earlier", path);
        }
        lists_clear(&lists);
        free(text);
    }
    close(fd);
}

// Handshakes that are under way keep the store that they began with.
static int replace_store(struct issuers *issuers, STACK_OF(X509) * more)
{
    STACK_OF(X509) * groups[] = {issuers->authorities, more};
    X509_STORE *store = X509_STORE_new();
    bool ok = store != NULL;

    for (size_t group = 0; group < ARRAY_SIZE(groups); group++)
        for (int i = 0; ok && i < sk_X509_num(groups[group]); i++)
            ok = X509_STORE_add_cert(store, sk_X509_value(groups[group], i));
    X509_STORE_free(ok ? issuers->store : store);
    if (ok)
        issuers->store = store;
    return ok ? 0 : -ENOMEM;
}

static int load_capath(struct issuers *issuers, const void *text, size_t size)
{
    struct revocation_lists lists = {0};
    uint8_t version[SHA256_SIZE];
    int error = primitive_sha256(text, size, version);

    if (error || memcmp(version, issuers->capath_version, sizeof(version)) == 0)
        return error;

    STACK_OF(X509) *certificates = sk_X509_new_null();

    error = certificates ? issuers_read_pem(text, size, certificates, &lists) : -ENOMEM;
    if (error >= 0)
        error = replace_store(issuers, certificates);
    if (!error) {
        lists_replace(&issuers->from_capath, &lists);
        memcpy(issuers->capath_version, version, sizeof(version));
    }
    lists_clear(&lists);
    sk_X509_pop_free(certificates, X509_free);
    return error;
}

static int refresh_capath(struct issuers *issuers)
{
    char *text;
    size_t size;
    int error = file_request_read(FILE_CAPATH, NULL, FILE_SIZE_MAX, &text, &size);

    if (error)
        return error;
    error = load_capath(issuers, text, size);
    free(text);
    return error;
}

void issuers_refresh(struct issuers *issuers, const struct config_tls *config)
{
    uint64_t now = clock_ms();

    if (config->crl_path && !config->crl_is_directory &&
        now - issuers->file_checked >= FILE_INTERVAL_MS) {
        issuers->file_checked = now;
        refresh_file(issuers, config->crl_path);
    }
    if (config->capath && now - issuers->capath_checked >= CAPATH_INTERVAL_MS) {
        int error = refresh_capath(issuers);

        issuers->capath_checked = now;
        if (error)
            log_warning("capath %s: %s; keeping what was loaded earlier", config->capath,
                        error == -EINVAL ? "a file is damaged" : strerror(-error));
    }
    ERR_clear_error();
}

int issuers_init(struct issuers *issuers, const struct config_tls *config)
{
    const struct config_blob *ca = &config->ca, *crl = &config->crl;

    issuers->authorities = sk_X509_new_null();
    if (!issuers->authorities)
        return -ENOMEM;
    if (ca->data &&
        (issuers_read_pem(ca->data, ca->size, issuers->authorities, &issuers->from_ca) < 0 ||
         sk_X509_num(issuers->authorities) == 0))
        return tls_refuse(ca->where, "it holds no valid PEM certificate");
    if (crl->data && issuers_read_pem(crl->data, crl->size, NULL, &issuers->from_file) <= 0)
        return tls_refuse(crl->where, "it holds no valid PEM revocation list");
    return 0;
}

int issuers_build(struct issuers *issuers, const struct config_tls *config)
{
    // A failure to read `capath` is reported by the first handshake, which tries again.
    return config->capath && refresh_capath(issuers) == 0 ? 0 : replace_store(issuers, NULL);
}

void issuers_clear(struct issuers *issuers)
{
    sk_X509_pop_free(issuers->authorities, X509_free);
    X509_STORE_free(issuers->store);
    lists_clear(&issuers->from_ca);
    lists_clear(&issuers->from_file);
    lists_clear(&issuers->from_capath);
}

// Lists that come with `ca` count only when revocation is switched on, as in OpenVPN.
static struct revocation_list *list_at(struct issuers *issuers, const struct config_tls *config,
                                       unsigned index)
{
    struct revocation_lists *groups[] = {&issuers->from_file, &issuers->from_capath,
                                         &issuers->from_ca};
    size_t count = issuers->from_file.count || config->capath ? ARRAY_SIZE(groups) : 0;

    for (size_t i = 0; i < count; i++) {
        if (index < groups[i]->count)
            return &groups[i]->items[index];
        index -= groups[i]->count;
    }
    return NULL;
}

// Returns 0 if the directory has a file for the serial number, else a negative errno.
static int directory_find(const ASN1_INTEGER *serial)
{
    char *name = certificate_number_text(serial, false);
    int fd = name ? file_request_open(FILE_CRL_SERIAL, name) : -ENOMEM;

    free(name);
    if (fd < 0)
        return fd;
    close(fd);
    return 0;
}

static bool list_is_signed_by(struct revocation_list *list, X509 *issuer)
{
    EVP_PKEY *key = X509_get0_pubkey(issuer);

    if (!key || !(X509_get_key_usage(issuer) & KU_CRL_SIGN))
        return false;
    if (list->signer && EVP_PKEY_eq(list->signer, key) == 1)
        return true;
    if (X509_CRL_verify(list->crl, key) != 1)
        return false;
    EVP_PKEY_free(list->signer);
    EVP_PKEY_up_ref(key);
    list->signer = key;
    return true;
}

static const char *list_fault(struct revocation_list *list, X509 *issuer)
{
    const ASN1_TIME *next = X509_CRL_get0_nextUpdate(list->crl);

    if (!list_is_signed_by(list, issuer))
        return "CRL signature failure";
    if (X509_cmp_current_time(X509_CRL_get0_lastUpdate(list->crl)) >= 0)
        return "CRL is not yet valid";
    if (next && X509_cmp_current_time(next) <= 0)
        return "CRL has expired";
    return NULL;
}

const char *issuers_check(struct issuers *issuers, const struct config_tls *config,
                          X509 *certificate, X509 *issuer)
{
    const ASN1_INTEGER *serial = X509_get0_serialNumber(certificate);
    struct revocation_list *list;
    const char *fault = NULL;
    bool covered = false;

    if (config->crl_is_directory) {
        int error = directory_find(serial);

        if (error != -ENOENT)
            return error ? "cannot search the CRL directory" : "certificate revoked";
    } else if (config->crl_path && issuers->from_file.count == 0) {
        return "CRL not loaded";
    }
    // An issuer with no list revokes nothing. One with lists needs a good one among them.
    for (unsigned i = 0; (list = list_at(issuers, config, i)); i++) {
        X509_REVOKED *entry;

        if (X509_NAME_cmp(X509_CRL_get_issuer(list->crl), X509_get_issuer_name(certificate)) != 0)
            continue;

        const char *own = list_fault(list, issuer);

        if (!own && X509_CRL_get0_by_serial(list->crl, &entry, serial) == 1)
            return "certificate revoked";
        covered |= !own;
        fault = own ? own : fault;
    }
    ERR_clear_error();
    return covered ? NULL : fault;
}

bool issuers_revokes(struct issuers *issuers, const struct config_tls *config,
                     const struct identity_serial *serial)
{
    ASN1_INTEGER *number = ASN1_INTEGER_new();
    struct revocation_list *list;
    X509_REVOKED *entry;
    bool revoked = false;

    if (number && serial->size > 0 && serial->size <= sizeof(serial->number) &&
        ASN1_STRING_set(number, serial->number, serial->size)) {
        revoked = config->crl_is_directory && directory_find(number) == 0;
        for (unsigned i = 0; !revoked && (list = list_at(issuers, config, i)); i++)
            revoked = list->issuer == serial->issuer &&
                      X509_CRL_get0_by_serial(list->crl, &entry, number) == 1;
    }
    ASN1_INTEGER_free(number);
    return revoked;
}
