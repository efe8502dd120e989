// A login is a list of steps, any of which may have to wait. The verdict is the last of them, so a
// step that fails, hangs or is forgotten leaves the client with no key and no push.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "control/clients/server.h"
#include "control/states.h"

#define ID_BLOCK 1024
#define RETRY_SECONDS 5
#define USERNAME_AS_NAME_MAX 64

enum outcome {
    STEP_PASSED,
    STEP_WAITING, // the step is run again by login_continue()
    STEP_FAILED,  // the instance has been retired, and the login is gone
};

struct login {
    uint32_t attempt;
    bool is_first;
    unsigned step;
    unsigned route; // the next to be installed
};

static const struct session_peer *peer_of(const struct instance *instance)
{
    return session_peer(instance->tunnel->session);
}

static enum outcome refuse(struct instance *instance, const char *message)
{
    instance_dismiss(instance, message);
    return STEP_FAILED;
}

// For what may have passed by the next try. AUTH_FAILED alone would make the client give up.
static enum outcome put_off(struct instance *instance, const char *reason)
{
    char message[128] = "RESTART,[N]";

    if (peer_info_number(peer_of(instance)->info, "IV_PROTO") & PROTO_TEMPORARY_FAILURE)
        snprintf(message, sizeof(message), "AUTH_FAILED,TEMP[backoff %d]:%s", RETRY_SECONDS,
                 reason);
    instance->proven = false; // this is no fault of its address
    return refuse(instance, message);
}

static enum outcome out_of_memory(struct instance *instance)
{
    log_warning("%sNo memory for this client", instance->tunnel->name);
    return put_off(instance, "The server is out of memory");
}

// Tools key their sessions on client ids, so none is used twice, even by a later process.
static uint64_t take_id(struct server *server)
{
    if (server->next_id >= server->reserved_ids) {
        server->reserved_ids = server->next_id + ID_BLOCK;
        state_save(server->control, STATE_SERVER, 0, true, &server->reserved_ids,
                   sizeof(server->reserved_ids), -1);
    }
    return server->next_id++;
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

static enum outcome introduce(struct instance *instance)
{
    const struct session_peer *peer = peer_of(instance);

    peer_info_each(peer->info, log_peer_info, instance->tunnel);
    instance->common_name = copy_printable(peer->identity.common_name);
    instance->username = copy_printable(peer->username);
    if (!instance->common_name || !instance->username ||
        instance_file_id(instance, take_id(instance->server)) < 0)
        return out_of_memory(instance);
    instance->push_wanted |= peer_info_number(peer->info, "IV_PROTO") & PROTO_UNASKED_PUSH;
    if (instance->config->server.opt_verify && instance->tunnel->mismatches) {
        log_warning("%sOption inconsistency warnings triggering disconnect due to --opt-verify",
                    instance->tunnel->name);
        return refuse(instance, "AUTH_FAILED");
    }
    return STEP_PASSED;
}

static enum outcome settle_name(struct instance *instance)
{
    const struct tunnel *tunnel = instance->tunnel;

    if (instance->config->login.username_as_common_name && *instance->username) {
        if (strlen(instance->username) > USERNAME_AS_NAME_MAX) {
            log_warning("%sTLS Auth Error: the username is too long to be a common name",
                        tunnel->name);
            return refuse(instance, "AUTH_FAILED");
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
        return refuse(instance, "AUTH_FAILED");
    return error ? put_off(instance, "The server cannot read its files") : STEP_PASSED;
}

static enum outcome check_exclusive(struct instance *instance)
{
    return judge_file(instance, settings_check_exclusive(instance));
}

static enum outcome take_name(struct instance *instance)
{
    int error = instance_take_name(instance);

    if (error == -EAGAIN)
        return STEP_WAITING;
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
    return put_off(instance, "The server is full");
}

static enum outcome read_file(struct instance *instance)
{
    return judge_file(instance, settings_apply_file(instance, instance->config));
}

static enum outcome check_disabled(struct instance *instance)
{
    if (!instance->config->instance.disable)
        return STEP_PASSED;
    log_warning("%sMULTI: client has been rejected due to 'disable' directive",
                instance->tunnel->name);
    return refuse(instance, "AUTH_FAILED");
}

static enum outcome assign_addresses(struct instance *instance)
{
    if (addresses_assign(instance) == 0)
        return STEP_PASSED;
    log_warning("%sMULTI: no free --ifconfig-pool addresses are available", instance->tunnel->name);
    return put_off(instance, "No free IP addresses");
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
        return refuse(instance, NEGOTIATE_NO_CIPHER);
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

static enum outcome install_routes(struct instance *instance)
{
    struct login *login = instance->login;
    struct route_key key;

    if (instance->config->tunnel.tap && instance->config->instance.iroutes.count)
        log_warning("%sMULTI: --iroute options rejected: iroute only works with tun-style tunnels",
                    instance->tunnel->name);
    while (routes_wanted(instance, login->route++, &key))
        if (routes_install(instance, &key) < 0)
            return out_of_memory(instance);
    return STEP_PASSED;
}

static const struct {
    enum outcome (*run)(struct instance *instance);
    bool every_key; // else only the first
} steps[] = {
    {introduce},        {settle_name}, {check_exclusive, .every_key = true},
    {take_name},        {read_file},   {check_disabled},
    {assign_addresses}, {check_room},  {attach},
    {install_routes},
};

void login_continue(struct instance *instance)
{
    struct login *login = instance->login;
    uint32_t attempt = login->attempt;

    for (; login->step < ARRAY_SIZE(steps); login->step++)
        if ((login->is_first || steps[login->step].every_key) &&
            steps[login->step].run(instance) != STEP_PASSED)
            return;
    login_cancel(instance);
    tunnel_verdict(instance->tunnel, attempt, true);
}

void login_begin(struct instance *instance, uint32_t attempt)
{
    // A new handshake must not cut short the checks on the one before it.
    if (instance->login) {
        log_warning("%sTLS Auth Error: the peer renegotiated before it was let in",
                    instance->tunnel->name);
        instance_close(instance);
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
    free(instance->login);
    instance->login = NULL;
}
