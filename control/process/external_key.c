#include "control/process/external_key.h"

#include <errno.h>
#include <openssl/objects.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/base64.h"
#include "common/timer.h"
#include "control/auth/tls.h"
#include "control/core/requests.h"
#include "control/core/states.h"
#include "control/management/management.h"

// What a handshake's thread has the event loop ask for: a signature, or with `label` a PIN.
struct errand {
    uint32_t number;
    char label[64];
    struct sign_request request;
};

struct errand_result {
    uint32_t number;
    int32_t size; // or a negative errno
    uint8_t data[SIGNATURE_MAX];
};

struct external_key {
    struct signer signer;
    struct control *control;
    struct card *card;
    void (*done)(struct control *control);
    char id[CARD_TEXT_MAX];
    struct card_answer certificate; // its size is 0 for that of `cert`
    char pin[CARD_TEXT_MAX];        // empty if it is not kept; under `lock` once handshakes run

    pthread_mutex_t lock; // for one signature at a time; guards `last_number` and ends[1]
    uint32_t last_number;
    int ends[2]; // of the way between the event loop and the threads
    struct event *errands;
    uint32_t number; // of the errand in hand
    void (*take_pin)(void *arg, const char *pin);
};

static bool uses_card(const struct config *config)
{
    return config->tls.pkcs11.id || config->tls.pkcs11.id_management;
}

bool external_key_wanted(const struct config *config)
{
    return uses_card(config) || config->management.external_key;
}

// ---- On a handshake's thread ----

static int run_errand(struct external_key *key, struct errand *errand, struct errand_result *result)
{
    errand->number = ++key->last_number;
    if (send(key->ends[1], errand, sizeof(*errand), MSG_NOSIGNAL) != sizeof(*errand))
        return -EPIPE;
    // The result of an errand that timed out may still come.
    while (recv(key->ends[1], result, sizeof(*result), 0) == sizeof(*result))
        if (result->number == errand->number)
            return result->size;
    return -ETIMEDOUT;
}

static int sign_on_card(struct external_key *key, struct errand *errand,
                        struct errand_result *result)
{
    struct card_answer answer;
    int error = card_sign(key->card, &errand->request, key->pin[0] ? key->pin : NULL, &answer);

    if (error == -ENOKEY) {
        snprintf(errand->label, sizeof(errand->label), "%s",
                 answer.label[0] ? answer.label : "The");
        if (run_errand(key, errand, result) >= 0)
            error = card_sign(key->card, &errand->request, (char *)result->data, &answer);
    }
    if (error == -EKEYREJECTED) {
        log_error("PKCS#11: The PIN is wrong");
        explicit_bzero(key->pin, sizeof(key->pin)); // more tries would lock the token
    }
    if (error || answer.size > SIGNATURE_MAX)
        return error ? error : -EPROTO;
    memcpy(result->data, answer.data, answer.size);
    return (int)answer.size;
}

static int sign(struct signer *signer, const struct sign_request *request,
                uint8_t signature[SIGNATURE_MAX])
{
    struct external_key *key = CONTAINER_OF(signer, struct external_key, signer);
    struct errand errand = {.request = *request};
    struct errand_result result;

    pthread_mutex_lock(&key->lock);

    int size = key->card ? sign_on_card(key, &errand, &result) : run_errand(key, &errand, &result);

    pthread_mutex_unlock(&key->lock);
    if (size > 0)
        memcpy(signature, result.data, size);
    else
        log_warning("The external key gave no signature");
    explicit_bzero(&result, sizeof(result));
    return size;
}

// ---- In the event loop ----

static void on_management_pin(void *arg, const char *username, const char *password)
{
    ((struct external_key *)arg)->take_pin(arg, password);
}

static void ask_pin(struct external_key *key, const char *label,
                    void (*take)(void *arg, const char *pin))
{
    char text[128];

    key->take_pin = take;
    snprintf(text, sizeof(text), "%s token", label);
    if (management_ask_password(key->control->management, text, 0, NULL, on_management_pin, key))
        return;
    snprintf(text, sizeof(text), "Enter %s token Password:", label);
    request_prompt(key->control, text, false, take, key);
}

static void finish_errand(struct external_key *key, struct errand_result *result)
{
    result->number = key->number;
    send(key->ends[0], result, sizeof(*result), MSG_DONTWAIT | MSG_NOSIGNAL);
    explicit_bzero(result, sizeof(*result));
}

static void on_errand_pin(void *arg, const char *pin)
{
    struct errand_result result = {.size = pin ? 0 : -ENOKEY};

    snprintf((char *)result.data, sizeof(result.data), "%s", pin ? pin : "");
    finish_errand(arg, &result);
}

static void on_signature(void *arg, const char *text)
{
    struct errand_result result = {0};

    result.size = base64_decode(result.data, sizeof(result.data), text, strlen(text));
    finish_errand(arg, &result);
}

static void on_errand(evutil_socket_t fd, short what, void *arg)
{
    static const char *const schemes[] = {[SIGN_ECDSA] = "ECDSA",
                                          [SIGN_RSA_PKCS1] = "RSA_PKCS1_PADDING",
                                          [SIGN_RSA_RAW] = "RSA_NO_PADDING"};
    struct external_key *key = arg;
    char data[BASE64_TEXT_SIZE(SIGNATURE_MAX)], scheme[96];
    struct errand errand;

    if (recv(fd, &errand, sizeof(errand), MSG_DONTWAIT) != sizeof(errand))
        return;
    management_cancel(key->control->management, key);
    request_cancel(key->control, key);
    key->number = errand.number;
    if (errand.label[0]) {
        ask_pin(key, errand.label, on_errand_pin);
        return;
    }
    base64_encode(data, errand.request.data, errand.request.size);
    if (errand.request.scheme == SIGN_RSA_PSS)
        snprintf(scheme, sizeof(scheme), "RSA_PKCS1_PSS_PADDING,hashalg=%s,saltlen=digest",
                 OBJ_nid2sn(errand.request.digest));
    else
        snprintf(scheme, sizeof(scheme), "%s", schemes[errand.request.scheme]);
    management_ask_signature(key->control->management, data, scheme, on_signature, key);
}

static bool has_flag(const struct config *config, const char *flag)
{
    const struct config_strings *flags = &config->management.external_key_flags;

    for (unsigned i = 0; i < flags->count; i++)
        if (strcmp(flags->items[i], flag) == 0)
            return true;
    return false;
}

static void recall_pin(struct external_key *key)
{
    const struct config_tls *tls = &key->control->config->tls;
    const struct state *saved = state_next(key->control, STATE_PASSPHRASE, NULL);
    const char *pin = tls->askpass_file.data ? (const char *)tls->askpass_file.data
                      : saved                ? saved->data
                                             : "";

    snprintf(key->pin, sizeof(key->pin), "%.*s", (int)strcspn(pin, "\r\n"), pin);
}

int external_key_open(struct control *control, const struct sandbox *sandbox)
{
    const struct config *config = control->config;
    struct timeval patience = {config->tls.hand_window};
    struct external_key *key = malloc(sizeof(*key));

    if (!key)
        control_out_of_memory();
    *key = (struct external_key){.signer.sign = sign,
                                 .control = control,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .ends = {-1, -1}};
    control->external_key = key;
    if (tls_library_init(config) != 0)
        return -EINVAL;
    if (uses_card(config)) {
        key->card = card_start(config, sandbox);
        if (!key->card)
            return -ECHILD;
        recall_pin(key);
    } else if (has_flag(config, "nopadding")) {
        key->signer.lacks_pkcs1 = !has_flag(config, "pkcs1");
        key->signer.lacks_pss = !has_flag(config, "pss");
    }
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, key->ends) < 0 ||
        setsockopt(key->ends[1], SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0) {
        log_error("Cannot prepare for an external key: %s", strerror(errno));
        return -EMFILE;
    }
    key->errands = event_new(control->base, key->ends[0], EV_READ | EV_PERSIST, on_errand, key);
    if (!key->errands || event_add(key->errands, NULL) < 0)
        control_out_of_memory();
    return -ENOKEY;
}

int external_key_rebuild(struct control *control, const struct config *config,
                         struct tls_context **tls)
{
    struct external_key *key = control->external_key;

    return tls_context_new_signed(tls, config, &key->signer,
                                  key->certificate.size ? key->certificate.data : NULL,
                                  key->certificate.size);
}

static void finish(struct external_key *key, int error)
{
    struct control *control = key->control;

    if (error || external_key_rebuild(control, control->config, &control->tls) != 0)
        control_stop(control, 1, "private-key-password-failure");
    else
        key->done(control);
}

static void open_card(struct external_key *key, const char *pin);

static void on_first_pin(void *arg, const char *pin)
{
    if (pin) {
        open_card(arg, pin);
        return;
    }
    log_error("PKCS#11: The token needs a PIN, and there is nobody to ask: use askpass FILE");
    finish(arg, -ENOKEY);
}

static void open_card(struct external_key *key, const char *pin)
{
    struct control *control = key->control;
    const struct config *config = control->config;
    int error = card_open(key->card, key->id, pin, &key->certificate);
    bool may_retry =
        !config->tls.askpass_file.data &&
        management_auth_retry(control->management, config->login.auth_retry) == AUTH_RETRY_INTERACT;

    if (error == -EKEYREJECTED) {
        log_error("PKCS#11: The PIN is wrong");
        management_notify(control->management, "PASSWORD:Verification Failed: '%s token'",
                          key->certificate.label);
        explicit_bzero(key->pin, sizeof(key->pin));
    }
    if (error == -ENOKEY || (error == -EKEYREJECTED && may_retry)) {
        ask_pin(key, key->certificate.label, on_first_pin);
        return;
    }
    if (!error && pin && pin != key->pin && config->tls.pkcs11.pin_cache < 0) {
        snprintf(key->pin, sizeof(key->pin), "%s", pin);
        state_save(control, STATE_PASSPHRASE, 0, false, key->pin, strlen(key->pin) + 1, -1);
    }
    finish(key, error);
}

static void on_id(void *arg, const char *id)
{
    struct external_key *key = arg;

    snprintf(key->id, sizeof(key->id), "%s", id);
    open_card(key, key->pin[0] ? key->pin : NULL);
}

static void on_certificate(void *arg, const char *text)
{
    struct external_key *key = arg;
    const char *begin = strstr(text, "-----BEGIN CERTIFICATE-----");
    const char *body = begin ? strchrnul(begin, '\n') : text;
    int size = base64_decode(key->certificate.data, sizeof(key->certificate.data), body,
                             strcspn(body, "-"));

    if (size <= 0)
        log_error("management-external-cert: the answer is not a certificate");
    key->certificate.size = size > 0 ? size : 0;
    finish(key, size > 0 ? 0 : -EINVAL);
}

void external_key_ask(struct control *control, void (*done)(struct control *control))
{
    const struct config *config = control->config;
    struct external_key *key = control->external_key;

    key->done = done;
    if (config->tls.pkcs11.id) {
        on_id(key, config->tls.pkcs11.id);
    } else if (key->card) {
        if (!management_ask_string(control->management, "pkcs11-id-request",
                                   "Please specify PKCS#11 id to use", on_id, key)) {
            log_error("pkcs11-id-management needs `management`");
            finish(key, -EINVAL);
        }
    } else if (!management_ask_certificate(control->management, on_certificate, key)) {
        finish(key, 0);
    }
}

int external_key_list(struct control *control, unsigned index, struct card_answer *answer)
{
    const struct external_key *key = control->external_key;

    return key && key->card ? card_list(key->card, index, answer) : -ENOENT;
}

void external_key_interrupt(struct control *control)
{
    if (control->external_key && control->external_key->ends[0] >= 0)
        shutdown(control->external_key->ends[0], SHUT_RDWR);
}

void external_key_close(struct control *control)
{
    struct external_key *key = control->external_key;

    if (!key)
        return;
    timer_free(key->errands);
    for (size_t i = 0; i < ARRAY_SIZE(key->ends); i++)
        if (key->ends[i] >= 0)
            close(key->ends[i]);
    card_stop(key->card);
    explicit_bzero(key, sizeof(*key));
    free(key);
    control->external_key = NULL;
}
