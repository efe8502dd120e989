#include "control/process/keyring.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/auth/tls.h"
#include "control/core/requests.h"
#include "control/core/states.h"
#include "control/management/management.h"
#include "control/process/external_key.h"

#define PASSPHRASE_SIZE 4096

struct keyring {
    bool known;
    char passphrase[PASSPHRASE_SIZE]; // as typed; kept for reloads
    void (*done)(struct control *control);
};

static int build(struct keyring *keyring, const struct config *config, struct tls_context **tls)
{
    const char *file = (const char *)config->tls.askpass_file.data;
    char line[PASSPHRASE_SIZE];
    int error;

    *tls = NULL;
    if (!config->tls.server && !config->tls.client)
        return 0;
    if (!file)
        return tls_context_new(tls, config, keyring->known ? keyring->passphrase : NULL);
    snprintf(line, sizeof(line), "%.*s", (int)strcspn(file, "\r\n"), file);
    error = tls_context_new(tls, config, line);
    explicit_bzero(line, sizeof(line));
    return error;
}

static void remember(struct keyring *keyring, const char *passphrase)
{
    snprintf(keyring->passphrase, sizeof(keyring->passphrase), "%s", passphrase);
    keyring->known = true;
}

static void log_rejected(void)
{
    log_error("Error: private key password verification failed");
}

int keyring_open(struct control *control, const struct sandbox *sandbox)
{
    const struct state *saved = state_next(control, STATE_PASSPHRASE, NULL);
    int error;

    if (external_key_wanted(control->config))
        return external_key_open(control, sandbox);
    control->keyring = calloc(1, sizeof(*control->keyring));
    if (!control->keyring)
        control_out_of_memory();
    if (saved)
        remember(control->keyring, saved->data);
    error = build(control->keyring, control->config, &control->tls);
    if (error == -EKEYREJECTED && !control->config->tls.askpass_file.data)
        return -ENOKEY; // the key was replaced before a SIGHUP
    if (error == -EKEYREJECTED)
        log_rejected();
    return error;
}

static void on_passphrase(void *arg, const char *answer)
{
    struct control *control = arg;
    struct keyring *keyring = control->keyring;
    int error = -ENOKEY;

    if (answer) {
        remember(keyring, answer);
        error = build(keyring, control->config, &control->tls);
    }
    if (error == -ENOKEY)
        log_error("The private key needs a password, and there is nobody to ask: use askpass FILE");
    if (error == -EKEYREJECTED) {
        log_rejected();
        management_notify(control->management, "PASSWORD:Verification Failed: 'Private Key'");
        if (management_auth_retry(control->management, control->config->login.auth_retry) !=
            AUTH_RETRY_NONE) {
            keyring_ask(control, keyring->done);
            return;
        }
    }
    if (error) {
        control_stop(control, 1, "private-key-password-failure");
        return;
    }
    state_save(control, STATE_PASSPHRASE, 0, true, keyring->passphrase,
               strlen(keyring->passphrase) + 1, -1);
    keyring->done(control);
}

static void on_management_answer(void *control, const char *username, const char *password)
{
    on_passphrase(control, password);
}

void keyring_ask(struct control *control, void (*done)(struct control *control))
{
    if (control->external_key) {
        external_key_ask(control, done);
        return;
    }
    control->keyring->done = done;
    if (!management_ask_password(control->management, "Private Key", 0, NULL, on_management_answer,
                                 control))
        request_prompt(control, "Enter Private Key Password:", false, on_passphrase, control);
}

int keyring_rebuild(struct control *control, const struct config *config, struct tls_context **tls)
{
    if (control->external_key)
        return external_key_rebuild(control, config, tls);

    int error = build(control->keyring, config, tls);

    if (error == -ENOKEY || error == -EKEYREJECTED)
        log_error("The new private key needs another password, which only a restart asks for");
    return error;
}

void keyring_close(struct control *control)
{
    if (control->tls)
        tls_context_free(control->tls);
    external_key_close(control);
    if (control->keyring)
        explicit_bzero(control->keyring, sizeof(*control->keyring));
    free(control->keyring);
    control->tls = NULL;
    control->keyring = NULL;
}
