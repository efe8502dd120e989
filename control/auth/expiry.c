#include "control/auth/expiry.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <time.h>

#include "common/messages/file_request.h"
#include "control/auth/certificate.h"
#include "control/auth/context.h"

#define NEVER INT64_MAX

// OpenSSL's verifier refuses a date that it cannot read, so that counts as long past.
static int64_t time_of(const ASN1_TIME *date)
{
    struct tm fields;

    if (!date)
        return NEVER;
    return ASN1_TIME_to_tm(date, &fields) ? MAX(timegm(&fields), 1) : 1;
}

static void note(struct expiry_date *first, int64_t time, const X509_NAME *name)
{
    char *subject;

    if (time == NEVER || (first->time && first->time <= time))
        return;
    subject = certificate_name_text(name);
    *first = (struct expiry_date){time};
    snprintf(first->subject, sizeof(first->subject), "%s", subject ? subject : "");
    free(subject);
}

static void note_certificate(struct expiry_date *first, const X509 *certificate)
{
    note(first, time_of(X509_get0_notAfter(certificate)), X509_get_subject_name(certificate));
}

static bool is_renewed(const X509 *old, const STACK_OF(X509_OBJECT) * all)
{
    for (int i = 0; i < sk_X509_OBJECT_num(all); i++) {
        const X509 *other = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(all, i));

        if (other && X509_subject_name_cmp(old, other) == 0 &&
            time_of(X509_get0_notAfter(other)) > time_of(X509_get0_notAfter(old)) &&
            X509_PUBKEY_eq(X509_get_X509_PUBKEY(old), X509_get_X509_PUBKEY(other)) == 1)
            return true;
    }
    return false;
}

static bool is_superseded(const X509_CRL *old, const STACK_OF(X509_OBJECT) * all)
{
    for (int i = 0; i < sk_X509_OBJECT_num(all); i++) {
        const X509_CRL *other = X509_OBJECT_get0_X509_CRL(sk_X509_OBJECT_value(all, i));

        if (other && X509_CRL_cmp(old, other) == 0 &&
            time_of(X509_CRL_get0_nextUpdate(other)) > time_of(X509_CRL_get0_nextUpdate(old)))
            return true;
    }
    return false;
}

// The lock keeps handshake threads from sorting the store meanwhile.
static void note_store(struct msg_expiry *expiry, X509_STORE *store)
{
    bool checks_lists =
        X509_VERIFY_PARAM_get_flags(X509_STORE_get0_param(store)) & X509_V_FLAG_CRL_CHECK;
    const STACK_OF(X509_OBJECT) * all;

    if (!X509_STORE_lock(store))
        return;
    all = X509_STORE_get0_objects(store);
    for (int i = 0; i < sk_X509_OBJECT_num(all); i++) {
        const X509 *authority = X509_OBJECT_get0_X509(sk_X509_OBJECT_value(all, i));
        const X509_CRL *list = X509_OBJECT_get0_X509_CRL(sk_X509_OBJECT_value(all, i));

        if (authority && !is_renewed(authority, all))
            note_certificate(&expiry->dates[EXPIRY_CA], authority);
        if (list && checks_lists && !is_superseded(list, all))
            note(&expiry->dates[EXPIRY_CRL], time_of(X509_CRL_get0_nextUpdate(list)),
                 X509_CRL_get_issuer(list));
    }
    X509_STORE_unlock(store);
}

void tls_context_expiry(struct tls_context *context, struct msg_expiry *expiry)
{
    const X509 *own = SSL_CTX_get0_certificate(context->ssl);
    STACK_OF(X509) *sent = NULL;

    *expiry = (struct msg_expiry){0};
    if (file_request_is_served())
        issuers_refresh(&context->issuers, &context->config->tls);
    expiry->lists_unusable = !issuers_are_current(&context->issuers);
    if (own) {
        note_certificate(&expiry->dates[EXPIRY_CERTIFICATE], own);
        SSL_CTX_get0_chain_certs(context->ssl, &sent);
    }
    // A peer goes by its own copy of the root.
    for (int i = 0; i < sk_X509_num(sent); i++)
        if (X509_self_signed(sk_X509_value(sent, i), 0) != 1)
            note_certificate(&expiry->dates[EXPIRY_CA], sk_X509_value(sent, i));
    if (!context->config->tls.fingerprint_only)
        note_store(expiry, context->issuers.store);
    ERR_clear_error();
}
