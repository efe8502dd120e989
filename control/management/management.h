// OpenVPN's management interface. The commands that every daemon has are answered inside; a role
// adds its own through struct management_role. Every function accepts a NULL `management`, and none
// blocks. Text may be a peer's: control characters are replaced on the way out.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/address.h"
#include "config/settings.h"
#include "control/management/role.h"

struct card_answer;
struct control;
struct management;

// Sets control->management if the configuration has one, and asks for its socket; a failure there
// stops the daemon. Call it before the sandbox closes. Returns 0, or a negative errno after
// logging. `list_card` gives the certificates on a PKCS#11 token, as card_list() does.
int management_open(struct control *control,
                    int (*list_card)(struct control *control, unsigned index,
                                     struct card_answer *answer));
// Reports the exit in control->exit, if there is one. Call it before tls_threads_free().
void management_close(struct control *control);

// `role` must last until it is replaced, or set to NULL.
void management_set_role(struct management *management, const struct management_role *role,
                         void *arg);

// A reload has changed `verb`.
void management_note_verb(struct management *management, int verb);

// The `auth-retry` command changes it. Without an interface it is `configured`.
enum config_auth_retry management_auth_retry(const struct management *management,
                                             enum config_auth_retry configured);

// ---- Telling ----

// The first state is CONNECTING, and management_close() gives the last. Only `name` must be set.
struct management_state {
    const char *name;   // "WAIT", "AUTH", "GET_CONFIG", "ASSIGN_IP", "CONNECTED", "RECONNECTING"...
    const char *detail; // "SUCCESS", "ping-restart"
    struct ip_addr address4, address6;
    struct endpoint remote, local;
};

void management_set_state(struct management *management, const struct management_state *state);
void management_echo(struct management *management, const char *text);
void management_bytecount(struct management *management, uint64_t cid, uint64_t in, uint64_t out);

// One real-time line, without its ">": "PASSWORD:Verification Failed: 'Auth'",
// "CLIENT:ADDRESS,...".
void management_notify(struct management *management, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// A notice with variables: management_notify("CLIENT:CONNECT,..."), management_variable() for each,
// then management_variables_end(). The lines take their "CLIENT" or "UPDOWN" from the notice.
void management_variable(void *management, const char *name, const char *value);
void management_variables_end(struct management *management);

// Whether anybody would hear.
bool management_is_connected(const struct management *management);

// ---- Asking ----
// A question waits, for ever, until a management client is there and answers. Each of these returns
// false, and never calls `done`, if the configuration does not send that question to the interface.
// Otherwise `done` is called later, from the event loop.

// Asks while the hold flag is on. `seconds` is how long the daemon would otherwise have waited.
bool management_ask_hold(struct management *management, unsigned seconds, void (*done)(void *arg),
                         void *arg);

enum ask_flag {
    ASK_ECHO = 1 << 0, // these two are about the challenge, and numbered as in the protocol
    ASK_CONCAT = 1 << 1,
    ASK_USERNAME = 1 << 2,
    ASK_NO_PASSWORD = 1 << 3, // it is empty, unless the front end is too old to leave it out
};

// With management-query-passwords. `type` is "Auth", "Private Key", "HTTP Proxy" and so on.
// `challenge` is static-challenge or NULL. The answer to that, or to a server's challenge, comes
// already encoded in the password.
bool management_ask_password(struct management *management, const char *type, unsigned flags,
                             const char *challenge,
                             void (*done)(void *arg, const char *username, const char *password),
                             void *arg);

// With management-query-remote: `skip` entries if that is not 0, else use `host` and `port` if
// `host` is not NULL, else go on as configured.
bool management_ask_remote(struct management *management, const struct config_link *link,
                           void (*done)(void *arg, unsigned skip, const char *host, uint16_t port),
                           void *arg);

// With management-query-proxy. `index` counts connections from 0. The answer sets `kind`, `host`,
// `port`, `auth` and `http_version`, and lasts only for the call.
bool management_ask_proxy(struct management *management, unsigned index,
                          const struct config_link *link,
                          void (*done)(void *arg, const struct config_proxy *proxy), void *arg);

// A line of text called `name`, whatever the configuration.
bool management_ask_string(struct management *management, const char *name, const char *message,
                           void (*done)(void *arg, const char *text), void *arg);
// With management-external-cert and management-external-key. `data` and the answers are in base64.
bool management_ask_certificate(struct management *management,
                                void (*done)(void *arg, const char *text), void *arg);
bool management_ask_signature(struct management *management, const char *data, const char *scheme,
                              void (*done)(void *arg, const char *text), void *arg);

// Drops every question that was asked with `arg`.
void management_cancel(struct management *management, const void *arg);
