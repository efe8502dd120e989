// A login is a list of steps, any of which may have to wait. The verdict is the last of them, so a
// step that fails, hangs or is forgotten leaves the client with no key and no push.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/core/requests.h"
#include "control/server/login.h"

#include "control/protocol/negotiate.h"

#define RETRY_SECONDS 5
#define USERNAME_AS_NAME_MAX 64

static const struct session_peer *peer_of(const struct instance *instance)
{
    return session_peer(instance->tunnel->session);
}

enum outcome login_refuse(struct instance *instance, enum end_reason why, const char *message)
{
    instance_dismiss(instance, why, message);
    return STEP_FAILED;
}

enum outcome login_put_off(struct instance *instance, enum end_reason why, const char *text)
{
    char message[128] = "RESTART,[N]";

    if (peer_info_number(peer_of(instance)->info, "IV_PROTO") & PROTO_TEMPORARY_FAILURE)
        snprintf(message, sizeof(message), "AUTH_FAILED,TEMP[backoff %d]:%s", RETRY_SECONDS, text);
    instance->proven = false; // this is no fault of its address
    return login_refuse(instance, why, message);
}

static enum outcome out_of_memory(struct instance *instance)
{
    log_warning("%sNo memory for this client", instance->tunnel->name);
    return login_put_off(instance, REASON_INTERNAL, "The server is out of memory");
}

enum outcome login_start_again(struct instance *instance)
{
    log_notice("%sThe login must start again, since the scripts have changed",
               instance->tunnel->name);
    return login_put_off(instance, REASON_RELOAD, "The server's scripts have changed");
}

void login_take_answer(void *instance, bool accepted, const char *text)
{
    struct login *login = ((struct instance *)instance)->login;

    login->call = NULL;
    if (text == hooks_undecided) {
        login_put_off(instance, REASON_SCRIPT_FAILED, "A script gave no answer");
        return;
    }
    login->answer = accepted ? ANSWER_YES : ANSWER_NO;
    login->text = strdup(text);
    if (login->text)
        login_continue(instance);
    else
        out_of_memory(instance);
}

enum outcome login_await(struct instance *instance, struct hook_call *call)
{
    if (!call)
        return out_of_memory(instance);
    instance->login->call = call;
    instance->login->answer = ANSWER_AWAITED;
    return STEP_WAITING;
}

static char *copy_printable(const char *text)
{
    char *copy = strdup(text);

    for (unsigned char *c = (unsigned char *)copy; c && *c; c++)
        if (*c < ' ' || *c == 0x7f)
            *c = '_';
    return copy;
}

static void log_peer_info(void *tunnel, const char *name, const char *value)
{
    log_info("%speer info: %s=%s", ((struct tunnel *)tunnel)->name, name, value);
}

// Silence would keep a client trying this server for a minute. Told to restart, it takes a new
// port, which a router hashes afresh. This comes first, so that no one-time password is used up.
static enum outcome check_draining(struct instance *instance)
{
    if (!instance->server->draining)
        return STEP_PASSED;
    log_info("%sLogin refused, since this server is draining", instance->tunnel->name);
    instance->proven = false; // this is no fault of its address
    return login_refuse(instance, REASON_DRAINING, GO_ELSEWHERE);
}

static enum outcome check_scripts(struct instance *instance)
{
    return instance->tunnel->checks_are_outdated ? login_start_again(instance) : STEP_PASSED;
}

static enum outcome introduce(struct instance *instance)
{
    const struct session_peer *peer = peer_of(instance);
    // A username that nobody checks says nothing, and so is shown to nobody.
    bool is_checked = passwords_are_required(instance->server);

    instance->is_unchecked = !is_checked;
    peer_info_each(peer->info, log_peer_info, instance->tunnel);
    instance->common_name = copy_printable(peer->identity.common_name);
    instance->username = copy_printable(is_checked ? peer->username : "");
    if (!instance->common_name || !instance->username)
        return out_of_memory(instance);
    if (is_checked)
        variables_set(&instance->tunnel->variables, "username", instance->username);
    instance->push_wanted |= peer_info_number(peer->info, "IV_PROTO") & PROTO_UNASKED_PUSH;
    if (instance->config->server.opt_verify && instance->tunnel->mismatches) {
        log_warning("%sOption inconsistency warnings triggering disconnect due to --opt-verify",
                    instance->tunnel->name);
        return login_refuse(instance, REASON_OPTIONS, "AUTH_FAILED");
    }
    return STEP_PASSED;
}

static enum outcome ask_tls_final(struct instance *instance)
{
    enum answer answer = instance->login->answer;

    if (answer == ANSWER_YES || !hooks_want(instance->server->control->hooks, HOOK_TLS_FINAL))
        return STEP_PASSED;
    if (answer == ANSWER_UNASKED)
        return login_await(instance,
                           tunnel_run_tls_final(instance->tunnel, login_take_answer, instance));
    log_warning("%sTLS Auth Error: a plugin refused the finished handshake",
                instance->tunnel->name);
    return login_refuse(instance, REASON_PLUGIN, "AUTH_FAILED");
}

static enum outcome settle_name(struct instance *instance)
{
    const struct tunnel *tunnel = instance->tunnel;

    instance->has_passed_password = true;
    if (instance->config->login.username_as_common_name && *instance->username) {
        if (strlen(instance->username) > USERNAME_AS_NAME_MAX) {
            log_warning("%sTLS Auth Error: the username is too long to be a common name",
                        tunnel->name);
            return login_refuse(instance, REASON_LONG_USERNAME, "AUTH_FAILED");
        }

        char *name = strdup(instance->username);

        if (!name)
            return out_of_memory(instance);
        free(instance->common_name);
        instance->common_name = name;
    }
    log_notice("%s[%s] Peer Connection Initiated with [AF_INET%s]%s:%u", tunnel->name,
               instance->common_name, ip_is_v4(&instance->address.addr) ? "" : "6",
               ip_text(&instance->address.addr).text, instance->address.port);
    return STEP_PASSED;
}

static enum outcome judge_file(struct instance *instance, int error)
{
    if (error == -ENOENT)
        return login_refuse(instance, REASON_NO_CLIENT_FILE, "AUTH_FAILED");
    return error
               ? login_put_off(instance, REASON_CLIENT_SETTINGS, "The server cannot read its files")
               : STEP_PASSED;
}

static enum outcome check_exclusive(struct instance *instance)
{
    return judge_file(instance, settings_check_exclusive(instance));
}

static enum outcome take_name(struct instance *instance)
{
    int error = instance_take_name(instance);

    instance_update_log_name(instance);
    return error ? out_of_memory(instance) : STEP_PASSED;
}

static enum outcome check_room(struct instance *instance)
{
    const struct server *server = instance->server;
    int most = server->control->config->server.max_clients;

    if (server->client_count < (unsigned)most && server->client_count < server->control->max_peers)
        return STEP_PASSED;
    log_warning("%sMULTI: new incoming connection would exceed maximum number of clients (%d)",
                instance->tunnel->name, most);
    return login_put_off(instance, REASON_SERVER_FULL, "The server is full");
}

static enum outcome read_file(struct instance *instance)
{
    // There may have been a reload since its first packet.
    struct config *config = config_copy(instance->server->control->config, instance->listener);

    if (!config)
        return out_of_memory(instance);
    config_free(instance->config);
    instance->tunnel->config = instance->config = config;
    instance->has_read_file = true;
    return judge_file(instance, settings_apply_file(instance, instance->config));
}

static enum outcome check_disabled(struct instance *instance)
{
    if (!instance->config->instance.disable)
        return STEP_PASSED;
    log_warning("%sMULTI: client has been rejected due to 'disable' directive",
                instance->tunnel->name);
    return login_refuse(instance, REASON_DISABLED, "AUTH_FAILED");
}

// The text is kept, because a reload applies it again.
static enum outcome grant(struct instance *instance, const char *source, const char *text)
{
    char *all;

    if (!text || !*text)
        return STEP_PASSED;
    if (asprintf(&all, "%s%s\n", instance->granted ? instance->granted : "", text) < 0)
        return out_of_memory(instance);
    free(instance->granted);
    instance->granted = all;
    if (settings_apply_text(instance->config, source, text) == 0)
        return STEP_PASSED;
    log_warning("%sCannot read the directives from %s", instance->tunnel->name, source);
    return login_refuse(instance, REASON_CLIENT_SETTINGS, "AUTH_FAILED");
}

static enum outcome ask_client_connect(struct instance *instance)
{
    struct login *login = instance->login;
    struct hook_request request = {HOOK_CLIENT_CONNECT, .done = login_take_answer, .arg = instance};

    if (login->answer == ANSWER_UNASKED &&
        hooks_want(instance->server->control->hooks, HOOK_CLIENT_CONNECT)) {
        addresses_assign(instance); // if the pool is empty, the script may yet give an address
        scripts_describe(instance);
        return login_await(instance, tunnel_run_hook(instance->tunnel, &request));
    }
    if (login->answer == ANSWER_NO) {
        log_warning("%sMULTI: client has been rejected by client-connect", instance->tunnel->name);
        return login_refuse(instance, REASON_CLIENT_CONNECT, "AUTH_FAILED");
    }
    instance->connected = true;
    if (grant(instance, "client-connect", login->text) != STEP_PASSED)
        return STEP_FAILED;
    scripts_describe(instance);
    scripts_account(instance);
    return STEP_PASSED;
}

static enum outcome apply_management(struct instance *instance)
{
    return grant(instance, "the management interface", instance->login->from_management);
}

static enum outcome override_username(struct instance *instance)
{
    const char *wanted = instance->config->instance.username;
    char *name;

    if (!wanted)
        return STEP_PASSED;
    if (session_allow_username(instance->tunnel->session, wanted) < 0 || !(name = strdup(wanted)))
        return out_of_memory(instance);
    log_info("%sMULTI: Note, override-username changes username from '%s' to '%s'",
             instance->tunnel->name, instance->username, name);
    free(instance->username);
    instance->username = name;
    instance->is_renamed = true;
    instance->token.empty_user = false;
    return STEP_PASSED;
}

// As in OpenVPN, scripts see the new name from the first renegotiation on.
static enum outcome show_new_username(struct instance *instance)
{
    if (instance->is_renamed)
        variables_set(&instance->tunnel->variables, "username", instance->username);
    return STEP_PASSED;
}

static enum outcome assign_addresses(struct instance *instance)
{
    if (addresses_assign(instance) == 0)
        return STEP_PASSED;
    log_warning("%sMULTI: no free --ifconfig-pool addresses are available", instance->tunnel->name);
    return login_put_off(instance, REASON_POOL_EMPTY, "No free IP addresses");
}

// A client that frames its packets for compression is moved to a framing that never compresses.
static void migrate_compression(struct instance *instance)
{
    const struct session_peer *peer = peer_of(instance);
    struct config_data *data = &instance->config->data;

    if (!data->compress_migrate)
        return;
    if (!options_find(peer->options, "comp-lzo", NULL, 0))
        data->framing = FRAMING_NONE;
    else if (peer_info_number(peer->info, "IV_COMP_STUBv2"))
        data->framing = FRAMING_STUB_V2;
    else
        data->framing = FRAMING_LZO_STUB;
}

static enum outcome attach(struct instance *instance)
{
    const struct session_peer *peer = peer_of(instance);
    const struct server *server = instance->server;
    const bool *spare = memchr(server->slots, false, server->control->max_peers);
    uint32_t slot = (uint32_t)(spare - server->slots); // check_room() has just passed
    struct tunnel *tunnel = instance->tunnel;
    struct agreement agreement;

    // A client that does not pull would never hear what was chosen from its offers.
    bool pulls = !(peer_info_number(peer->info, "IV_PROTO") & PROTO_POINT_TO_POINT);

    if (negotiate_as_server(&agreement, instance->config, pulls ? peer->info : "", peer->options,
                            slot, tunnel->name) < 0)
        return login_refuse(instance, REASON_NO_CIPHER, NEGOTIATE_NO_CIPHER);
    migrate_compression(instance);
    // Any earlier client at this address goes before the dataplane hears of the new one.
    tunnel->peer.peer.slot = slot;
    if (instance_admit(instance, slot) < 0)
        return out_of_memory(instance);
    tunnel_attach(tunnel, slot, &agreement);
    log_info("%sData Channel: cipher '%s', peer-id: %u", tunnel->name,
             cipher_table[agreement.cipher].name, slot);
    return STEP_PASSED;
}

static enum outcome claim_routes(struct instance *instance)
{
    if (instance->config->tunnel.tap && instance->config->instance.iroutes.count)
        log_warning("%sMULTI: --iroute options rejected: iroute only works with tun-style tunnels",
                    instance->tunnel->name);
    scripts_describe(instance);
    scripts_account(instance);
    return routes_claim_wanted(instance) < 0 ? out_of_memory(instance) : STEP_PASSED;
}

static enum outcome await_routes(struct instance *instance)
{
    return instance->claim_count ? STEP_WAITING : STEP_PASSED;
}

// The scripts that see off an address's last owner must not meet its next one.
static enum outcome await_address(struct instance *instance)
{
    struct hook_request request = {HOOK_ADDRESS_FREE, .done = login_take_answer, .arg = instance};
    enum answer answer = instance->login->answer;

    if (answer == ANSWER_YES || !hooks_want(instance->server->control->hooks, HOOK_ADDRESS_FREE))
        return STEP_PASSED;
    if (answer == ANSWER_UNASKED)
        return login_await(instance, tunnel_run_hook(instance->tunnel, &request));
    return login_refuse(instance, REASON_SCRIPT_FAILED, "AUTH_FAILED");
}

static enum outcome end_checks(struct instance *instance)
{
    return tunnel_end_checks(instance->tunnel)
               ? STEP_PASSED
               : login_put_off(instance, REASON_SCRIPT_FAILED, "A plugin has failed");
}

static enum outcome announce(struct instance *instance)
{
    // A client that came back with a token was never asked about, and is news all the same.
    instance->announced = instance->config->management.client_auth;
    managed_tell(instance, "ESTABLISHED");
    return STEP_PASSED;
}

enum keys {
    FIRST_KEY,
    EVERY_KEY,
};

static const struct {
    enum outcome (*run)(struct instance *instance);
    enum keys keys;
} steps[] = {
    {check_draining, FIRST_KEY},
    {check_scripts, EVERY_KEY},
    {introduce, FIRST_KEY},
    {show_new_username, EVERY_KEY},
    {passwords_check_token, EVERY_KEY},
    {passwords_ask_hooks, EVERY_KEY},
    {passwords_ask_management, EVERY_KEY},
    {ask_tls_final, EVERY_KEY},
    {settle_name, FIRST_KEY},
    {check_exclusive, EVERY_KEY},
    {take_name, FIRST_KEY},
    {check_room, FIRST_KEY},
    {read_file, FIRST_KEY},
    {check_disabled, FIRST_KEY},
    {names_preview, FIRST_KEY},
    {ask_client_connect, FIRST_KEY},
    {apply_management, FIRST_KEY},
    {names_resolve, FIRST_KEY},
    // The scripts may have changed all this, and others may have come in meanwhile.
    {check_draining, FIRST_KEY},
    {check_disabled, FIRST_KEY},
    {override_username, FIRST_KEY},
    {assign_addresses, FIRST_KEY},
    {check_room, FIRST_KEY},
    {attach, FIRST_KEY},
    {claim_routes, FIRST_KEY},
    {await_routes, FIRST_KEY},
    {await_address, FIRST_KEY},
    {end_checks, EVERY_KEY},
    {announce, FIRST_KEY},
};

void login_continue(struct instance *instance)
{
    struct login *login = instance->login;

    if (!login || login->answer == ANSWER_AWAITED)
        return;
    for (; login->step < ARRAY_SIZE(steps); login->step++) {
        if ((login->is_first || steps[login->step].keys == EVERY_KEY) &&
            steps[login->step].run(instance) != STEP_PASSED)
            return;
        free(login->text);
        login->text = NULL;
        login->answer = ANSWER_UNASKED;
    }
    if (login->is_first)
        visits_note_login(instance);
    tunnel_verdict(instance->tunnel, login->attempt, true);
    login_cancel(instance);
}

void login_begin(struct instance *instance, uint32_t attempt)
{
    // A new handshake must not cut short the checks on the one before it.
    if (instance->login) {
        log_warning("%sTLS Auth Error: the peer renegotiated before it was let in",
                    instance->tunnel->name);
        instance_close(instance, REASON_PROTOCOL_ERROR);
        return;
    }
    instance->login = calloc(1, sizeof(*instance->login));
    if (!instance->login) {
        out_of_memory(instance);
        return;
    }
    instance->login->attempt = attempt;
    instance->login->is_first = !instance->admitted;
    login_continue(instance);
}

void login_cancel(struct instance *instance)
{
    struct login *login = instance->login;

    if (!login)
        return;
    request_cancel(instance->server->control, instance);
    hooks_cancel(login->call);
    hooks_cancel(login->challenge_call);
    free(login->text);
    free(login->from_management);
    free(login);
    instance->login = NULL;
}
