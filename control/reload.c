#include "control/reload.h"

#include <errno.h>
#include <stdio.h>

#include "common/file_request.h"
#include "control/auth/tls.h"
#include "control/keyring.h"
#include "control/log_limit.h"
#include "control/tunnel/tunnels.h"

// The first error that this thread logs during a reload, which is what the operator is told.
static _Thread_local char first_error[LOG_LINE_MAX];

static void note_error(enum log_level level, const char *line)
{
    if (level == LEVEL_ERROR && !first_error[0])
        snprintf(first_error, sizeof(first_error), "%s", line);
    log_limited(level, line);
}

static int load(struct control *control, int snapshot, struct config **config,
                struct tls_context **tls)
{
    int error;

    if (!control->running || control->stopping) {
        log_error("Cannot reload while the daemon is starting or stopping");
        return -EBUSY;
    }
    error = config_snapshot_read(config, snapshot);
    if (error) {
        log_error("Cannot read the new configuration: %s", strerror(-error));
        return error;
    }
    error = keyring_rebuild(control, *config, tls);
    if (!error && control->role->check_reload)
        error = control->role->check_reload(control, *config);
    return error;
}

void reload_handle(void *control, struct ipc_message *message)
{
    struct control *self = control;
    struct config *config = NULL;
    struct tls_context *tls = NULL;
    struct msg_answer answer = {0};

    first_error[0] = '\0';
    file_request_set_reloading(true);
    log_set_sink(note_error);
    answer.error = -load(self, message->fd_count ? message->fds[0] : -1, &config, &tls);
    log_set_sink(log_limited);
    if (!answer.error) {
        struct config *old_config = self->config;
        struct tls_context *old_tls = self->tls;

        self->config = config;
        self->tls = tls;
        config = old_config;
        tls = old_tls;
        self->role->reload(self);
        tunnels_end_revoked(self);
    }
    file_request_set_reloading(false);
    if (tls)
        tls_context_free(tls);
    config_free(config);
    ipc_send_message(self->ipc,
                     &(struct ipc_message){MSG_RELOADED, &answer, sizeof(answer), first_error,
                                           answer.error ? strlen(first_error) : 0});
}
