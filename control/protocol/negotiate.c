#include "control/protocol/negotiate.h"

#include <errno.h>
#include <stdio.h>
#include <strings.h>

#include "config/config.h"
#include "control/protocol/options.h"
#include "control/protocol/session.h"
#include "control/protocol/sizes.h"

#define CIPHER_LIST_MAX 1024
#define PEER_ID_WITHOUT_EXPORTER 0x76706e
#define INNER_HEADERS 40 // IPv4 and TCP
#define FRAGMENT_HEADER 4
// No setting may leave a size of zero, or one too small to carry anything.
#define PAYLOAD_MIN 32

static bool list_has(const char *list, const char *name)
{
    size_t length = strlen(name);

    for (const char *at = list; at; at = strchr(at, ':'), at = at ? at + 1 : NULL)
        if (strncasecmp(at, name, length) == 0 && (at[length] == ':' || at[length] == '\0'))
            return true;
    return false;
}

static bool is_allowed(const struct config *config, int cipher)
{
    for (unsigned i = 0; i < config->data.ciphers.count; i++)
        if ((int)config->data.ciphers.items[i] == cipher)
            return true;
    return false;
}

// The cipher in an options string, or an empty name.
static void stated_cipher(const char *options, char *name, size_t size)
{
    if (!options_find(options, "cipher", name, size))
        *name = '\0';
    if (strcmp(name, "[null-cipher]") == 0)
        snprintf(name, size, "%s", cipher_table[CIPHER_NONE].name);
}

// The first of our ciphers that is in the list, or -1.
static int first_shared(const struct config *config, const char *list)
{
    for (unsigned i = 0; i < config->data.ciphers.count; i++)
        if (list_has(list, cipher_table[config->data.ciphers.items[i]].name))
            return (int)config->data.ciphers.items[i];
    return -1;
}

static bool negotiates_cipher(const char *info)
{
    return peer_info_find(info, "IV_CIPHERS", NULL, 0) || peer_info_number(info, "IV_NCP") >= 2;
}

static void set_features(struct agreement *agreement, uint32_t proto)
{
    agreement->exporter = !!(proto & PROTO_EXPORTER);
    agreement->exit_message = !!(proto & PROTO_EXIT);
    agreement->dynamic_wrap = !!(proto & PROTO_DYNAMIC_WRAP);
    agreement->epoch =
        proto & PROTO_EPOCH && proto & PROTO_DATA_V2 && cipher_table[agreement->cipher].aead;
}

int negotiate_as_server(struct agreement *agreement, const struct config *config, const char *info,
                        const char *options, uint32_t peer_id, const char *prefix)
{
    uint32_t proto = peer_info_number(info, "IV_PROTO");
    char list[CIPHER_LIST_MAX], stated[64];

    if (!peer_info_find(info, "IV_CIPHERS", list, sizeof(list))) {
        stated_cipher(options, stated, sizeof(stated));
        snprintf(list, sizeof(list), "%s%s",
                 peer_info_number(info, "IV_NCP") >= 2 ? "AES-256-GCM:AES-128-GCM:" : "", stated);
    }

    int cipher = first_shared(config, list);

    if (cipher < 0 && *list == '\0' && config->data.has_fallback)
        cipher = (int)config->data.cipher;
    if (cipher < 0) {
        log_warning("%sPUSH: No common cipher between server and client. Server data-ciphers: "
                    "'%s', client supported ciphers '%s'",
                    prefix, config->data.ciphers_text, list);
        return -ENOTSUP;
    }
    if (config->tls.force_key_export && !(proto & PROTO_EXPORTER)) {
        log_warning("%sPUSH: the client cannot export keys from TLS, as "
                    "force-tls-key-material-export demands",
                    prefix);
        return -ENOTSUP;
    }
    *agreement = (struct agreement){
        .cipher = (uint8_t)cipher,
        .peer_id = proto & PROTO_DATA_V2 ? peer_id : WIRE_PEER_ID_NONE,
    };
    // Only a client that knows EXIT reads protocol-flags, and only the exporter can do without.
    set_features(agreement, proto & PROTO_EXIT ? proto : proto & PROTO_EXPORTER);
    return 0;
}

void agreement_each_push(const struct agreement *agreement, const char *info,
                         void (*visit)(void *arg, const char *option), void *arg)
{
    char option[96];

    if (agreement->peer_id != WIRE_PEER_ID_NONE) {
        snprintf(option, sizeof(option), "peer-id %u", agreement->peer_id);
        visit(arg, option);
    }
    if (negotiates_cipher(info)) {
        snprintf(option, sizeof(option), "cipher %s", cipher_table[agreement->cipher].name);
        visit(arg, option);
    }
    if (agreement->exit_message) {
        snprintf(option, sizeof(option), "protocol-flags cc-exit%s%s%s",
                 agreement->exporter ? " tls-ekm" : "",
                 agreement->dynamic_wrap ? " dyn-tls-crypt" : "",
                 agreement->epoch ? " aead-epoch" : "");
        visit(arg, option);
    } else if (agreement->exporter) {
        visit(arg, "key-derivation tls-ekm");
    }
}

int negotiate_as_client(struct agreement *agreement, const struct config *config, int pushed,
                        const char *options)
{
    char stated[64];
    int cipher = pushed;

    stated_cipher(options, stated, sizeof(stated));
    if (pushed < 0 && *stated)
        cipher = cipher_by_name(stated);
    if (pushed < 0 && !*stated && config->data.has_fallback) {
        cipher = (int)config->data.cipher;
    } else if (!is_allowed(config, cipher)) {
        const char *name = pushed >= 0 ? cipher_table[pushed].name : stated;

        if (*name)
            log_error("OPTIONS ERROR: failed to negotiate cipher with server. Add the server's "
                      "cipher ('%s') to --data-ciphers (currently '%s')",
                      name, config->data.ciphers_text);
        else
            log_error("OPTIONS ERROR: failed to negotiate cipher with server, which names none. "
                      "Configure --data-ciphers-fallback");
        return -ENOTSUP;
    }
    agreement->cipher = (uint8_t)cipher;
    if (agreement->epoch &&
        (!cipher_table[cipher].aead || agreement->peer_id == WIRE_PEER_ID_NONE)) {
        log_error(
            "OPTIONS ERROR: the server pushed epoch keys without an AEAD cipher and a peer-id");
        return -EPROTO;
    }
    return 0;
}

// The TLS server's order decides.
static int point_to_point_cipher(const struct config *config, char *list)
{
    if (config->tls.server)
        return first_shared(config, list);
    for (char *name; (name = strsep(&list, ":"));)
        if (is_allowed(config, cipher_by_name(name)))
            return cipher_by_name(name);
    return -1;
}

int negotiate_point_to_point(struct agreement *agreement, const struct config *config,
                             struct session *session)
{
    const struct session_peer *peer = session_peer(session);
    uint32_t proto = peer_info_number(peer->info, "IV_PROTO");
    char list[CIPHER_LIST_MAX];
    uint8_t id[3];
    int cipher = -1;

    if (peer_info_find(peer->info, "IV_CIPHERS", list, sizeof(list)))
        cipher = point_to_point_cipher(config, list);
    if (cipher < 0 && config->data.has_fallback)
        cipher = (int)config->data.cipher;
    if (cipher < 0) {
        log_error("ERROR: failed to negotiate cipher with peer and --data-ciphers-fallback not "
                  "enabled. No usable data channel cipher");
        return -ENOTSUP;
    }
    *agreement = (struct agreement){.cipher = (uint8_t)cipher, .peer_id = WIRE_PEER_ID_NONE};
    if (!(proto & PROTO_POINT_TO_POINT))
        return 0;
    set_features(agreement, proto);
    if (!(proto & PROTO_DATA_V2))
        return 0;
    agreement->peer_id = PEER_ID_WITHOUT_EXPORTER;
    if (!agreement->exporter)
        return 0;
    if (session_export_key(session, "EXPORTER-OpenVPN-p2p-peerid", id, sizeof(id)) != 0) {
        log_error("cannot derive the peer-id");
        return -EIO;
    }
    agreement->peer_id = (uint32_t)id[0] << 16 | id[1] << 8 | id[2];
    return 0;
}

// How much payload fits a packet of `size`, counting compression framing and a fragment header.
static int payload_room(const struct msg_peer *peer, const struct config_link *link, int size,
                        enum config_size_kind kind)
{
    const struct data_format *format = &peer->format;
    const struct cipher_info *cipher = &cipher_table[format->cipher];
    int packet_id = format->static_key ? 8 : 4;

    size -= framing_size(link);
    if (kind == SIZE_MTU)
        size -=
            outer_header_size(link, ip_is_set(&peer->remote.addr) && !ip_is_v4(&peer->remote.addr));
    if (!format->static_key)
        size -= format->peer_id == WIRE_PEER_ID_NONE ? 1 : 4;
    if (cipher->aead)
        return size - 16 - (format->epoch ? 8 : 4);
    size -= digest_table[format->digest].size + cipher->block_size;
    if (cipher->block_size)
        size = size / cipher->block_size * cipher->block_size - 1;
    return size - packet_id;
}

static int at_least_minimum(int size)
{
    return size > PAYLOAD_MIN ? size : PAYLOAD_MIN;
}

void negotiate_sizes(struct msg_peer *peer, const struct config *config)
{
    const struct config_link *link = &config->link;
    enum wire_framing framing = peer->format.framing;
    int mss = link->mssfix - INNER_HEADERS;

    peer->format.fragment = 0;
    if (link->fragment)
        peer->format.fragment = (uint16_t)at_least_minimum(
            payload_room(peer, link, link->fragment, link->fragment_kind) - FRAGMENT_HEADER);
    if (link->mssfix_kind != SIZE_FIXED) {
        mss = payload_room(peer, link, link->mssfix, link->mssfix_kind) - INNER_HEADERS;
        mss -= link->tun_mtu_extra + (link->fragment ? FRAGMENT_HEADER : 0);
        mss -= framing != FRAMING_NONE && framing != FRAMING_STUB_V2 && framing != FRAMING_LZ4_V2;
    }
    peer->mss = link->mssfix ? (uint32_t)at_least_minimum(mss) : 0;
}
