#include "control/protocol/params.h"

#include <errno.h>
#include <stdlib.h>

#include "config/config.h"
#include "control/protocol/sizes.h"

#define SPREAD_DIVISOR 10

static int key_read(struct keyfile *key, enum keyfile_kind kind, const struct config_blob *blob)
{
    const char *cause = keyfile_parse(key, kind, blob->data, blob->size);

    if (cause)
        log_error("%s: %s", blob->where, cause);
    return cause ? -EINVAL : 0;
}

static int read_shared_key(struct wrap_keys *keys, const struct config *config, struct keyfile *key)
{
    const struct config_link *link = &config->link;

    if (!link->tls_auth.data && !link->tls_crypt.data)
        return 0;
    keys->mode = link->tls_auth.data ? WRAP_AUTH : WRAP_CRYPT;
    if (keys->mode == WRAP_AUTH && config->data.auth == DIGEST_NONE) {
        log_error("%s: it needs a digest, and `auth` is none", link->tls_auth.where);
        return -EINVAL;
    }
    if (key_read(key, KEYFILE_STATIC, link->tls_auth.data ? &link->tls_auth : &link->tls_crypt))
        return -EINVAL;
    memcpy(keys->key, key->bytes, sizeof(keys->key));
    return 0;
}

static int read_v2_key(struct wrap_keys *keys, const struct config *config, struct keyfile *key)
{
    bool server = config->tls.server;

    if (!config->link.tls_crypt_v2.data)
        return 0;
    if (key_read(key, server ? KEYFILE_CRYPT_V2_SERVER : KEYFILE_CRYPT_V2_CLIENT,
                 &config->link.tls_crypt_v2))
        return -EINVAL;
    if (!server || keys->mode == WRAP_PLAIN)
        keys->mode = WRAP_CRYPT_V2;
    if (server) {
        keys->has_server_key = true;
        memcpy(keys->server_key, key->bytes, sizeof(keys->server_key));
    } else {
        keys->wrapped_size = (unsigned)(key->size - STATIC_KEY_SIZE);
        memcpy(keys->key, key->bytes, sizeof(keys->key));
        memcpy(keys->wrapped, key->bytes + STATIC_KEY_SIZE, keys->wrapped_size);
    }
    return 0;
}

static unsigned renegotiate_min(const struct config *config)
{
    const struct config_tls *tls = &config->tls;

    if (tls->reneg_sec_min >= 0)
        return tls->reneg_sec_min == 0 || tls->reneg_sec_min > tls->reneg_sec ? tls->reneg_sec
                                                                              : tls->reneg_sec_min;
    // Clients that connected together should not all renegotiate together.
    return tls->reneg_sec - (config->server.enabled ? tls->reneg_sec / SPREAD_DIVISOR : 0);
}

int session_params_init(struct session_params *params, const struct config *config)
{
    const struct config_link *link = &config->link;
    struct keyfile key;

    *params = (struct session_params){
        .server = config->tls.server,
        .lock_identity = config->server.enabled,
        .verify_metadata = config->hooks.scripts[SCRIPT_TLS_CRYPT_V2_VERIFY].argv != NULL,
        .datagrams = link->transport == TRANSPORT_UDP,
        .wrap.direction = link->key_direction,
        .wrap.digest = config->data.auth,
        .wrap.force_cookie = link->tls_crypt_v2_force_cookie,
        .wrap.max_age = (int64_t)config->tls.crypt_v2_max_age * 24 * 60 * 60,
        // Which family the peer will use is not always known here.
        .packet_size = link->max_packet_size - outer_header_size(link, link->family != AF_INET) -
                       framing_size(link),
        .retransmit_seconds = config->tls.timeout > 0 ? config->tls.timeout : 1,
        .handshake_seconds = config->tls.hand_window,
        .transition_seconds = config->tls.tran_window,
        .renegotiate_min = renegotiate_min(config),
        .renegotiate_max = config->tls.reneg_sec,
    };
    options_build(params->options, config, false);

    int error = read_shared_key(&params->wrap, config, &key);

    if (!error)
        error = read_v2_key(&params->wrap, config, &key);
    explicit_bzero(&key, sizeof(key));
    if (!error)
        params->info = peer_info_build(config);
    return error ? error : params->info ? 0 : -ENOMEM;
}

void session_params_clear(struct session_params *params)
{
    explicit_bzero(&params->wrap, sizeof(params->wrap));
    free(params->info);
    params->info = NULL;
}

unsigned session_params_swap_seconds(const struct session_params *params)
{
    unsigned half = params->renegotiate_max / 2;

    return params->renegotiate_max && half < params->handshake_seconds ? half
                                                                       : params->handshake_seconds;
}
