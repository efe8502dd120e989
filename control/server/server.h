// The multi-client server: what its files share. An instance is one client, from its first packet
// to its last script.
#pragma once

#include <sys/queue.h>

#include "common/listeners.h"
#include "common/messages/msg_watch.h"
#include "common/timer.h"
#include "control/auth/token.h"
#include "control/core/limits.h"
#include "control/protocol/push.h"
#include "control/server/pool.h"
#include "control/tunnel/tunnel.h"

extern const struct role server_role;

// Has a client reconnect, keeping its password (P), to the next address that it knows (N).
#define GO_ELSEWHERE "RESTART,[PN]"

enum server_phase {
    SERVER_STARTING,
    SERVER_SERVING,
    SERVER_CLOSING, // seeing every client off, before a stop or a restart
};

// One `local` line. Its link is the one at the same place in config->connections.
struct listener {
    struct server *server;
    struct session_params params;
    struct msg_socket_open request;
    int fd;                  // of a TCP listener; or -1
    struct event *accepting; // likewise; or NULL
};

// The trees are tsearch()'s, whose cost no choice of address or name can raise.
struct server {
    struct control *control;
    enum server_phase phase;
    struct event *closing_timer;
    bool draining; // new logins are sent to other servers
    char restart_reason[32];
    char device_name[IFNAMSIZ];

    struct admission *admission;
    struct limits *limits;
    struct allowance connections; // connect-freq
    struct allowance complaints;
    struct listener listeners[MAX_LISTENERS];
    unsigned listener_count;
    unsigned
        listeners_ready; // at the start: first those that are looked up, then those that are open
    struct port_share *port_share;

    TAILQ_HEAD(, instance) instances;
    TAILQ_HEAD(, instance) callers; // those that have yet to be admitted, oldest first
    void *callers_by_address, *clients_by_address; // UDP only
    void *by_name;                                 // unless duplicate-cn
    void *by_id;
    void *routes;
    void *claims; // those for addresses that were seen
    bool *slots;  // in use
    unsigned client_count;
    uint64_t next_id, reserved_ids;

    struct pool *pool; // or NULL
    struct event *pool_timer;
    struct token_policy tokens;

    struct allowance forgeable_visits;
    struct msg_refusals untold;
    struct event *untold_timer, *pool_news;
};

// In a prefix's `vlan`: an iroute of one address, which is not the same as that host.
#define ROUTE_LONE_IROUTE 1

// An address behind a client: a prefix on TUN, a MAC on TAP.
struct client_route {
    struct route_key {
        struct ip_prefix prefix;
        uint8_t mac[MAC_SIZE];
        uint16_t vlan;
    } key;
    struct instance *owner;
    bool is_seen; // in its packets, rather than given to it: a MAC, or a host within an iroute
    TAILQ_ENTRY(client_route) next;
};

// An address that learn-address is being asked about.
struct claim {
    struct route_key key; // first, as in a route
    struct instance *instance;
    struct hook_call *call; // NULL between a restore and learning_resume()
    bool is_seen, is_update;
    bool is_withdrawn; // by a reload
    LIST_ENTRY(claim) next;
};

// What a client is told to put on its device. Either family may be unset.
struct assignment {
    struct ip_addr ipv4, remote_netmask;
    struct ip_prefix ipv6;
    struct ip_addr remote6;
    int32_t lease; // the pool entry that it holds, or -1
    uint32_t is_fixed;
};

// Of the `push` lines: those of each name that a reload can change, or 0 for none; then the rest.
struct push_digests {
    uint64_t of[PUSH_LIVE_COUNT + 1];
};

struct instance {
    struct server *server;
    struct tunnel *tunnel; // NULL once closed
    struct config *config; // its own copy
    struct config *staged; // the next one, during a reload; NULL if it must leave
    TAILQ_ENTRY(instance) next, next_caller;
    struct event *timer; // renews its token, and frees it once it is closed

    unsigned listener; // whose link and params it has: one of the right transport, at least
    struct endpoint address;
    void **address_tree; // the one that it is in, or NULL
    int socket;          // a TCP connection that has yet to speak, or -1
    struct event *listening;

    bool calling;   // among the server's callers
    bool proven;    // it is known to be at `address`
    bool connected; // client-connect has let it in, so client-disconnect is owed
    bool admitted;  // it has passed every check, and has or had a slot
    bool retired;   // it is a client no longer, though its last message may be on its way
    bool announced; // to the management interface, which is owed >CLIENT:DISCONNECT
    bool logged_in; // its first key has had its verdict
    bool has_answered, has_passed_password;
    bool is_unchecked; // nothing checked passwords when it came
    bool is_sequel;    // a client had its address and port when it called
    bool holds_name, has_read_file;
    bool push_wanted, pushed, takes_updates;
    bool keeps_dns;  // an update would not change its name servers
    bool is_renamed; // by override-username

    uint64_t id;
    time_t since;
    char *common_name, *username; // NULL until known
    struct login *login;          // while one is under way
    char *granted;                // directives from client-connect and the management interface
    struct assignment assignment;
    uint64_t address_names; // names_digest() of what that came from
    struct push_digests sent;
    TAILQ_HEAD(, client_route) routes;
    LIST_HEAD(, claim) claims;
    unsigned claim_count; // of those that it was given
    struct token_session token;
};

// ---- server.c ----

// A warning that a stranger can cause, and that is therefore shown only a few times a second.
void server_complain(struct server *server, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
// The next step of a start, once the sockets are open.
void server_open_device(struct server *server);
void server_note_departure(struct server *server);

// ---- listen.c ----

int listen_prepare(struct server *server); // these two return 0, or a negative errno after logging
// Takes up control->tls, and with `wrapping` the keys of tls-auth and the like.
int listen_renew_keys(struct server *server, bool wrapping);
// The listener whose settings suit a peer that has come by that transport.
unsigned listen_choose(const struct server *server, const struct endpoint *address, bool tcp);
void listen_start(struct server *server);
void listen_accept(struct server *server); // from now on
void listen_close(struct server *server);

// ---- instance.c ----

// Makes an instance with a tunnel that is not connected to anything yet. Returns NULL if it cannot.
struct instance *instance_new(struct server *server, const struct endpoint *address, bool tcp,
                              uint64_t id);
// The same for a new caller, if the limits allow one.
struct instance *instance_new_caller(struct server *server, const struct endpoint *address,
                                     bool tcp, bool proven);
const struct session_params *instance_params(const struct instance *instance);
struct instance *instance_at(void *const *tree, const struct endpoint *address);
// Files it under its address, in place of any other, which is closed. Returns 0 or -ENOMEM.
int instance_file_address(struct instance *instance, void **tree);
struct instance *instance_by_id(const struct server *server, uint64_t id);
// Takes the common name for this instance, closing any other that held it. Returns 0 or -ENOMEM.
int instance_take_name(struct instance *instance);
void instance_update_log_name(struct instance *instance);
// From caller to client. Returns 0 or -ENOMEM.
int instance_admit(struct instance *instance, uint32_t slot);

// Both end its time as a client at once; the memory lasts until the event loop runs again. The
// first `why` is recorded, unless it is REASON_NONE, which is for what never was a login.
void instance_close(struct instance *instance, enum end_reason why);
void instance_dismiss(struct instance *instance, enum end_reason why, const char *message);
void instance_destroy(struct instance *instance); // now

// ---- login.c ----

// Runs the checks on a key, the first or a later one, and gives the verdict.
void login_begin(struct instance *instance, uint32_t attempt);
void login_continue(struct instance *instance);
void login_cancel(struct instance *instance);

// ---- passwords.c ----

int passwords_open(struct server *server); // these return 0, or a negative errno after logging
int passwords_start(struct server *server);
int passwords_restart(struct server *server);
int passwords_check_config(const struct server *server, const struct config *config);
bool passwords_are_required(const struct server *server);
bool passwords_would_be_required(const struct server *server, const struct config *config);
// Tells the client that its login goes on elsewhere. Returns 0 or a negative errno.
int passwords_send_pending(struct instance *instance, unsigned seconds, const char *extra);
void passwords_take_response(struct instance *instance, const char *response); // CR_RESPONSE
// With auth-gen-token: makes a token, sends one, or sets the timer to 1/share of the time for one.
bool passwords_issue_token(struct instance *instance, char token[TOKEN_TEXT_SIZE]);
void passwords_renew_token(struct instance *instance);
void passwords_renew_later(struct instance *instance, unsigned share);

// ---- managed.c ----

void managed_open(struct server *server);
void managed_set_state(struct server *server, const char *name, const char *detail);
// >CLIENT:CONNECT or REAUTH. The reply is the answer to the login's current step.
void managed_ask(struct instance *instance, const struct variables *variables);
void managed_tell_response(const struct instance *instance, const char *response);
void managed_tell_address(const struct instance *instance, const struct route_key *key);
void managed_tell(const struct instance *instance, const char *event); // ESTABLISHED or DISCONNECT

// ---- scripts.c ----

void scripts_describe(struct instance *instance); // brings the tunnel's variables up to date
// Gives the supervisor what it needs to see the client off, should this process not get to that.
void scripts_account(const struct instance *instance);
void scripts_take_delay(void *server, const struct msg_hook_delayed *delay);
void scripts_disconnect(struct instance *instance);
void scripts_unlearn(struct instance *instance, const struct route_key *key);

// ---- settings.c ----

// Applies the client's file in client-config-dir, or DEFAULT, to `config`. Returns 0, -ENOENT if
// ccd-exclusive shuts it out, or another negative errno; either is logged.
int settings_apply_file(const struct instance *instance, struct config *config);
int settings_check_exclusive(const struct instance *instance);
int settings_apply_text(struct config *config, const char *name, const char *text);
// Reads a client's file again for a reload to `base`, and changes only `staged`. Returns 0, or a
// negative errno after logging an error, if the file cannot be read or has a bad line.
int settings_stage(struct instance *instance, const struct config *base);
void settings_unstage(struct instance *instance);
// Gives the client what was staged for it, but for new routes, or ends it.
void settings_reload(struct instance *instance);

// ---- reload.c: the role's `check_reload` and `reload` ----

int reload_check(struct control *control, const struct config *config,
                 const struct msg_reload *order);
void reload_apply(struct control *control, const struct config *old);

// ---- names.c ----

// Differs if the host names that a client's addresses are given by do.
uint64_t names_digest(const struct config *config);

// ---- addresses.c ----

int addresses_open(struct server *server);
void addresses_save(struct server *server);
void addresses_close(struct server *server);
// Works out `assignment` from the client's configuration as it now stands, or the pool. Returns 0,
// or -ENOSPC if the pool is needed and is empty.
int addresses_assign(struct instance *instance);
void addresses_release(struct instance *instance);
// Gives a connected client other addresses, with their routes. Returns why it cannot, or NULL.
const char *addresses_move(struct instance *instance, const struct assignment *wanted);

// ---- routes.c ----

// Notes that the address is this client's, taking it from any other. Returns 0 or -ENOMEM.
int routes_take(struct instance *instance, const struct route_key *key, bool is_seen);
// The same for an address that it was given, which the dataplane then routes to it.
int routes_install(struct instance *instance, const struct route_key *key);
struct client_route *routes_find(const struct server *server, const struct route_key *key);
void routes_forget(struct client_route *route);
// These two bring its prefixes in line with its configuration. Each new one waits for
// learn-address, and login_continue() is called after the last. Returns 0 or -ENOMEM.
int routes_claim_wanted(struct instance *instance);
void routes_drop_unwanted(struct instance *instance);
// Whether those two would change anything under `config`.
bool routes_would_change(const struct instance *instance, struct config *config);
void routes_release(struct instance *instance);
void routes_handle_taken(void *server, struct ipc_message *message); // MSG_ROUTE_TAKEN
bool route_is_mac(const struct route_key *key);
int route_compare(const void *a, const void *b);
struct address_text route_text(const struct route_key *key);

// ---- learning.c ----

// The address becomes the client's if learn-address agrees. Returns 0 or -ENOMEM.
int learning_ask(struct instance *instance, const struct route_key *key, bool is_seen);
// The same, but it is learning_resume() that asks. Returns NULL without memory.
struct claim *learning_note(struct instance *instance, const struct route_key *key, bool is_seen);
void learning_resume(struct server *server);
void learning_cancel(struct instance *instance);
void learning_take_news(void *context, struct ipc_message *message); // MSG_LEARNED
void learning_report(void *context, struct ipc_message *message);    // MSG_REPORT_LEARNED

// ---- pushes.c ----

void pushes_send(struct instance *instance);
// Whether that `push` line is kept from the client whose configuration this is.
bool pushes_withholds(const struct config *config, const char *option);

// ---- updates.c ----

enum push_change {
    PUSH_SAME = 0,
    PUSH_LIVE = 1,  // by PUSH_UPDATE
    PUSH_WAITS = 2, // until the client reconnects
};

// Both return the bits of enum push_change, between what the client has been sent and the `push`
// lines of `config`, or of its own. The second also sends what it can.
unsigned pushes_compare(const struct instance *instance, const struct config *config);
unsigned pushes_update(struct instance *instance);
struct push_digests updates_digest(const struct config *config);
// Sends an operator's options, with commas between. Returns whether it did.
bool updates_order(struct instance *instance, const char *list);

// ---- record.c ----

int record_write(struct tunnel *tunnel, struct msg_peer_record *record, struct codec_memory *memory,
                 struct codec_bytes *out);
int record_restore(struct control *control, const struct tunnel_saved *saved);

// ---- visits.c ----

void visits_open(struct server *server);
void visits_close(struct server *server);
void visits_note_login(struct instance *instance);
void visits_note_end(const struct instance *instance, enum end_reason why);
// A refusal that leaves no instance, and whose address may be forged.
void visits_note_stranger(struct server *server, const struct endpoint *from, enum end_reason why);
void visits_note_pool(struct server *server); // its use may change in this turn of the event loop
enum end_reason visits_reason_of(const struct instance *instance, enum tunnel_end why);

// ---- report.c ----

bool report_status(struct control *control, struct status_pass *pass, unsigned count);
