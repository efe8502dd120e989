// What scripts and plugins have to say about a handshake, and the variables that they see.
#include <stdio.h>
#include <stdlib.h>

#include "control/auth/certificate.h"
#include "control/tunnel/internal.h"
#include "control/tunnel/tunnel.h"
#include "requests/hook_request.h"

#define EXPORTED_KEY_MAX 4096

bool tunnel_is_watched(const struct tunnel *tunnel)
{
    return hooks_are_configured(tunnel->control->config) || tunnel->config->management.address;
}

struct hook_call *tunnel_run_hook(struct tunnel *tunnel, struct hook_request *request)
{
    request->client = tunnel->hook_client;
    if (!request->variables)
        request->variables = &tunnel->variables;
    if (!tunnel->plugin_life &&
        (hook_is_check(request->hook) || request->hook == HOOK_CLIENT_CONNECT)) {
        tunnel->plugin_life = hooks_plugin_life(tunnel->control->hooks);
        request->is_newcomer = tunnel->config->server.enabled && !tunnel->attached;
    }
    // A client that keeps showing new addresses must not keep logins out.
    if (request->hook == HOOK_LEARN_ADDRESS)
        request->is_newcomer = tunnel->has_key;
    return hooks_run(tunnel->control->hooks, request);
}

bool tunnel_end_checks(struct tunnel *tunnel)
{
    bool hold =
        !tunnel->plugin_life || tunnel->plugin_life == hooks_plugin_life(tunnel->control->hooks);

    if (!hold)
        log_warning("%sTLS Error: a plugin was loaded afresh during the handshake", tunnel->name);
    tunnel->plugin_life = 0;
    return hold;
}

static void describe_certificate(struct tunnel *tunnel, unsigned depth)
{
    const struct session_peer *peer = session_peer(tunnel->session);

    certificate_each_variable(peer->chain, depth, variables_visit, &tunnel->variables);
    if (depth == 0 && !tunnel->attached)
        variables_set(&tunnel->variables, "common_name", peer->identity.common_name);
}

static void on_verdict(void *arg, bool accepted, const char *text)
{
    struct tunnel *tunnel = arg;

    tunnel->check = NULL;
    tunnel_verdict(tunnel, tunnel->attempt, accepted);
}

void tunnel_check_metadata(struct tunnel *tunnel, const uint8_t *metadata, size_t size)
{
    struct hook_request request = {HOOK_TLS_CRYPT_V2_VERIFY, .data = metadata, .data_size = size,
                                   .done = on_verdict, .arg = tunnel};

    variables_add_endpoint(&tunnel->variables, "untrusted", &tunnel->peer.remote);
    tunnel->check = tunnel_run_hook(tunnel, &request);
    if (!tunnel->check)
        tunnel_verdict(tunnel, tunnel->attempt, false);
}

static void verify_next(void *arg, bool accepted, const char *text);

static struct hook_call *verify(struct tunnel *tunnel, unsigned depth)
{
    const struct certificate_chain *chain = session_peer(tunnel->session)->chain;
    char *subject = certificate_subject(chain, depth), *pem = certificate_pem(chain, depth);
    struct hook_call *call = NULL;
    char number[16];

    snprintf(number, sizeof(number), "%u", depth);
    describe_certificate(tunnel, depth);
    if (subject && pem)
        call = tunnel_run_hook(tunnel, &(struct hook_request){.hook = HOOK_TLS_VERIFY,
                                                              .arguments = {number, subject},
                                                              .data = pem,
                                                              .data_size = strlen(pem),
                                                              .done = verify_next,
                                                              .arg = tunnel});
    free(subject);
    free(pem);
    return call;
}

// tls-verify sees each certificate in turn, from the root down.
static void verify_next(void *arg, bool accepted, const char *text)
{
    struct tunnel *tunnel = arg;

    tunnel->check = NULL;
    if (accepted && tunnel->unverified > 0) {
        tunnel->check = verify(tunnel, --tunnel->unverified);
        if (!tunnel->check)
            tunnel_verdict(tunnel, tunnel->attempt, false);
    } else if (accepted && tunnel->ops->certificate && !tunnel->dismissed) {
        tunnel->ops->certificate(tunnel, tunnel->attempt);
    } else {
        tunnel_verdict(tunnel, tunnel->attempt, accepted);
    }
}

void tunnel_check_certificate(struct tunnel *tunnel)
{
    unsigned length = certificate_chain_length(session_peer(tunnel->session)->chain);

    tunnel->unverified = 0;
    tunnel->is_being_checked = true;
    tunnel->checks_are_outdated &= !tunnel->has_key; // a renegotiation's checks begin here
    if (tunnel_is_watched(tunnel)) {
        variables_add_endpoint(&tunnel->variables, "untrusted", &tunnel->peer.remote);
        if (hooks_want(tunnel->control->hooks, HOOK_TLS_VERIFY))
            tunnel->unverified = length;
        for (unsigned depth = length; depth-- > tunnel->unverified;)
            describe_certificate(tunnel, depth);
    }
    verify_next(tunnel, true, "");
}

static void add_exported_key(struct tunnel *tunnel, struct variables *variables)
{
    const struct config_tls *tls = &tunnel->config->tls;
    size_t size = (size_t)tls->exporter_length;
    uint8_t key[EXPORTED_KEY_MAX];
    char text[2 * EXPORTED_KEY_MAX + 1] = "";

    if (!tls->exporter_label || size > sizeof(key) ||
        session_export_key(tunnel->session, tls->exporter_label, key, size) < 0)
        return;
    for (size_t i = 0; i < size; i++)
        snprintf(text + 2 * i, 3, "%02x", key[i]);
    variables_set(variables, "exported_keying_material", text);
    explicit_bzero(key, sizeof(key));
    explicit_bzero(text, sizeof(text));
}

struct hook_call *tunnel_run_tls_final(struct tunnel *tunnel,
                                       void (*done)(void *arg, bool accepted, const char *text),
                                       void *arg)
{
    struct variables variables = {.failed = tunnel->variables.failed};
    struct hook_request request = {HOOK_TLS_FINAL, .variables = &variables, .done = done,
                                   .arg = arg};
    struct hook_call *call;

    variables_merge(&variables, tunnel->variables.bytes, tunnel->variables.size);
    add_exported_key(tunnel, &variables);
    call = tunnel_run_hook(tunnel, &request);
    variables_clear(&variables);
    return call;
}

static void on_tls_final(void *arg, bool accepted, const char *text)
{
    struct tunnel *tunnel = arg;

    tunnel->check = NULL;
    if (!accepted)
        log_warning("%sTLS Error: a plugin refused the finished handshake", tunnel->name);
    if (!accepted || !tunnel_end_checks(tunnel)) {
        tunnel_end_at(tunnel, TUNNEL_HANDSHAKE_FAILED, clock_ms());
        return;
    }
    hooks_describe_peer(tunnel->control->hooks, &tunnel->variables);
    tunnel->ops->login(tunnel, tunnel->attempt);
}

// New names at each renegotiation would fill the set, and no hook runs with a full one.
static void replace_peer_info(struct variables *variables, const char *info)
{
    struct variables kept = {.failed = variables->failed};

    for (const char *entry = NULL; (entry = variables_next(variables, entry));)
        if (strncmp(entry, "IV_", 3) != 0 && strncmp(entry, "UV_", 3) != 0)
            variables_merge(&kept, entry, strlen(entry));
    variables_clear(variables);
    *variables = kept;
    variables_add_peer_info(variables, info);
}

void tunnel_check_login(struct tunnel *tunnel)
{
    tunnel->is_being_checked = false;
    if (tunnel_is_watched(tunnel))
        replace_peer_info(&tunnel->variables, session_peer(tunnel->session)->info);
    // On a server this hook comes after the password's, as a step of the login.
    if (tunnel->config->server.enabled) {
        tunnel->ops->login(tunnel, tunnel->attempt);
        return;
    }
    if (!hooks_want(tunnel->control->hooks, HOOK_TLS_FINAL)) {
        on_tls_final(tunnel, true, "");
        return;
    }
    tunnel->check = tunnel_run_tls_final(tunnel, on_tls_final, tunnel);
    if (!tunnel->check)
        on_tls_final(tunnel, false, "");
}

void tunnel_report_effect(const struct tunnel *tunnel, enum reload_effect effect)
{
    struct msg_reload_effect body = {tunnel->peer.peer.slot, effect};

    if (tunnel->attached)
        ipc_send(tunnel->control->ipc, MSG_RELOAD_EFFECT, &body, sizeof(body));
}
