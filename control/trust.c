#include "control/trust.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/auth/tls.h"
#include "control/requests.h"
#include "control/states.h"

#define PASSPHRASE_SIZE 4096

struct trust {
    bool known;
    char passphrase[PASSPHRASE_SIZE]; // as typed; kept for reloads
    void (*done)(struct control *control);
};

static int build(struct trust *trust, const struct config *config, struct tls_context **tls)
{
    const char *file = (const char *)config->tls.askpass_file.data;
    char line[PASSPHRASE_SIZE];
    int error;

    *tls = NULL;
    if (!config->tls.server && !config->tls.client)
        return 0;
    if (!file)
        return tls_context_new(tls, config, trust->known ? trust->passphrase : NULL);
    snprintf(line, sizeof(line), "%.*s", (int)strcspn(file, "\r\n"), file);
    error = tls_context_new(tls, config, line);
    explicit_bzero(line, sizeof(line));
    return error;
}

static void remember(struct trust *trust, const char *passphrase)
{
    snprintf(trust->passphrase, sizeof(trust->passphrase), "%s", passphrase);
    trust->known = true;
}

static void log_rejected(void)
{
    log_error("Error: private key password verification failed");
}

int trust_open(struct control *control)
{
    const struct state *saved = state_next(control, STATE_PASSPHRASE, NULL);
    int error;

    control->trust = calloc(1, sizeof(*control->trust));
    if (!control->trust)
        control_out_of_memory();
    if (saved)
        remember(control->trust, saved->data);
    error = build(control->trust, control->config, &control->tls);
    if (error == -EKEYREJECTED && !control->config->tls.askpass_file.data)
        return -ENOKEY; // the key was replaced before a SIGHUP
    if (error == -EKEYREJECTED)
        log_rejected();
    return error;
}

static void on_passphrase(void *arg, const char *answer)
{
    struct control *control = arg;
    struct trust *trust = control->trust;
    int error = -ENOKEY;

    if (answer) {
        remember(trust, answer);
        error = build(trust, control->config, &control->tls);
    }
    if (error == -ENOKEY)
        log_error("The private key needs a password, and there is nobody to ask: use askpass FILE");
    else if (error == -EKEYREJECTED)
        log_rejected();
    if (error) {
        control_stop(control, 1, "private-key-password-failure");
        return;
    }
    state_save(control, STATE_PASSPHRASE, 0, true, trust->passphrase, strlen(trust->passphrase) + 1,
               -1);
    trust->done(control);
}

void trust_ask(struct control *control, void (*done)(struct control *control))
{
    control->trust->done = done;
    request_prompt(control, "Enter Private Key Password:", false, on_passphrase, control);
}

int trust_rebuild(struct control *control, const struct config *config, struct tls_context **tls)
{
    int error = build(control->trust, config, tls);

    if (error == -ENOKEY || error == -EKEYREJECTED)
        log_error("The new private key needs another password, which only a restart asks for");
    return error;
}

void trust_close(struct control *control)
{
    if (control->tls)
        tls_context_free(control->tls);
    if (control->trust)
        explicit_bzero(control->trust, sizeof(*control->trust));
    free(control->trust);
    control->tls = NULL;
    control->trust = NULL;
}
