// The inside of the management interface. Only management_socket.c does I/O or knows the rest of
// the process; the other files turn lines into lines.
#pragma once

#include <event2/buffer.h>
#include <sys/queue.h>
#include <time.h>

#include "config/config.h"
#include "control/management/role.h"

// Beyond this much unread output, commands wait and log lines are not sent.
#define MANAGEMENT_BACKLOG_SOFT (1U << 20)

// What the interface needs from its process. Each gets `daemon_arg`.
struct management_daemon {
    bool (*signal)(void *arg, int number); // false if it is ignored for now
    bool (*status)(void *arg, struct evbuffer *out, unsigned version);
    void (*totals)(void *arg, uint64_t *in, uint64_t *out);
    void (*changed)(void *arg); // something in `settings`
    // "ID:'...', BLOB:'...'" for a certificate on a token, from malloc(), or NULL beyond the last.
    char *(*identity)(void *arg, unsigned index);
    const struct config *(*config)(void *arg);
};

enum history_kind {
    HISTORY_LOG,
    HISTORY_STATE,
    HISTORY_ECHO,
    HISTORY_COUNT,
};

struct history {
    char **lines; // a ring
    unsigned capacity, count, next;
};

// All but `pid` outlives the process: see saved_settings.c.
struct management_settings {
    uint8_t greeted; // a client is connected, and past the password
    uint8_t hold, auth_retry;
    uint8_t live[HISTORY_COUNT];
    uint8_t zero[2]; // in place of padding, so that two can be compared
    int32_t client_version, env_filter, bytecount, verb, mute, pid;
    char state[256];
};

enum question_kind {
    QUESTION_HOLD,
    QUESTION_PASSWORD,
    QUESTION_REMOTE,
    QUESTION_PROXY,
    QUESTION_STRING,
    QUESTION_SIGNATURE,
    QUESTION_CERTIFICATE,
};

struct management_question {
    TAILQ_ENTRY(management_question) link;
    enum question_kind kind;
    char *prompt;
    char type[96];
    bool with_username, tcp;
    bool needs_no_password;
    char *username, *password;
    union {
        void (*hold)(void *arg);
        void (*password)(void *arg, const char *username, const char *password);
        void (*remote)(void *arg, unsigned skip, const char *host, uint16_t port);
        void (*proxy)(void *arg, const struct config_proxy *proxy);
        void (*text)(void *arg, const char *text);
    } done;
    void *arg;
};

struct management {
    const struct management_daemon *daemon;
    void *daemon_arg;
    const struct management_role *role; // never NULL
    void *role_arg;
    struct management_settings settings;
    struct history histories[HISTORY_COUNT];
    TAILQ_HEAD(, management_question) questions; // only the first has been asked
    char *password;                              // or NULL
    bool has_held, released_early; // `hold release` came before the first such question
    char topic[16];                // of the last notice

    // The connection.
    struct evbuffer *out; // NULL without one
    unsigned password_tries;
    bool hang_up;
    // A command whose lines are being collected, up to END.
    void (*block_done)(struct management *management, const char *text);
    struct evbuffer *block;
    char block_type[96]; // of the password that the lines hold
    bool block_overflowed;
    uint64_t block_cid;
    uint32_t block_kid;
};

// Returns 0 or -ENOMEM.
int management_init(struct management *management, const struct management_daemon *daemon,
                    void *arg);
void management_clear(struct management *management);

// A client has connected, and reads from `out`. With settings.greeted it is an earlier process's.
void management_attach(struct management *management, struct evbuffer *out);
void management_detach(struct management *management);
// Takes one line from the client, without its end.
void management_input(struct management *management, const char *line);
void management_command(struct management *management, const char *line);

void management_reply(struct management *management, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void management_log(struct management *management, time_t time, enum log_level level,
                    const char *line);
void management_show_history(struct management *management, enum history_kind kind, unsigned count);
void management_report_traffic(struct management *management);

static inline const struct config *management_config(const struct management *management)
{
    return management->daemon->config(management->daemon_arg);
}

// Repeats the open question, if any, to the client.
void management_prompt(struct management *management);

// The commands that answer questions. `words` ends with NULL, and starts with the command.
void answer_hold(struct management *management, const char *const *words);
void answer_password(struct management *management, const char *const *words);
void answer_remote(struct management *management, const char *const *words);
void answer_proxy(struct management *management, const char *const *words);
void answer_string(struct management *management, const char *const *words);
void answer_block(struct management *management, const char *const *words);

// Likewise, the commands about a server's clients.
void order_kill(struct management *management, const char *const *words);
void order_push_update(struct management *management, const char *const *words);
void order_kill_id(struct management *management, const char *const *words);
void order_accept(struct management *management, const char *const *words);
void order_deny(struct management *management, const char *const *words);
void order_keep_pending(struct management *management, const char *const *words);

const char *management_protocol_name(const struct config_link *link);
// A decimal number of at most `max`.
bool management_number(const char *text, uint64_t max, uint64_t *number);
// Replies so and returns false unless `supported`.
bool management_supports(struct management *management, bool supported, const char *command);
