// The clients' control channels: real handshakes, pushes, renegotiations and keepalives.
#include "config/config.h"
#include "control/protocol/negotiate.h"
#include "load/load.h"

#define SWEEP_MS 100

static unsigned index_of(const struct load *load, const struct load_client *client)
{
    return client - load->clients;
}

static void send_packet(struct load *load, const struct load_client *client, const void *data,
                        size_t size)
{
    struct wire_flow flow = load_outer_flow(load, index_of(load, client));

    wire_send_udp(&load->wan, &flow, data, size);
}

static void forget(struct load *load, struct load_client *client)
{
    struct client_data *data = &load->data[index_of(load, client)];

    load->connected -= data->key != NULL;
    if (client->session)
        session_free(client->session);
    config_free(client->pushed);
    channel_key_free(client->keys[0]);
    channel_key_free(client->keys[1]);
    *client = (struct load_client){0};
    *data = (struct client_data){0};
}

static int finish_push(struct load *load, struct load_client *client)
{
    const struct config *config = client->pushed;
    unsigned flags = config->data.protocol_flags;
    struct agreement agreement = {
        .peer_id = config->data.peer_id,
        .exporter = (flags & PROTOCOL_TLS_EKM) != 0,
        .dynamic_wrap = (flags & PROTOCOL_DYN_TLS_CRYPT) != 0,
        .epoch = (flags & PROTOCOL_AEAD_EPOCH) != 0,
    };
    int error = negotiate_as_client(&agreement, config,
                                    config->data.cipher_pushed ? (int)config->data.cipher : -1,
                                    session_peer(client->session)->options);

    if (error < 0)
        return error;
    if (config->data.framing != FRAMING_NONE || !ip_to_v4(&config->tunnel.ifconfig_local)) {
        log_error("The load generator needs an IPv4 address pushed, and no compression framing");
        return -ENOTSUP;
    }
    client->format = (struct data_format){agreement.peer_id, agreement.cipher, config->data.auth,
                                          .epoch = agreement.epoch};
    client->ping_ms = config->timers.ping * 1000;
    client->ping_due = clock_ms() + client->ping_ms;
    load->data[index_of(load, client)].inner = ip_to_v4(&config->tunnel.ifconfig_local);
    session_agree(client->session, &agreement);
    config_free(client->pushed);
    client->pushed = NULL;
    return 0;
}

static int take_message(struct load *load, struct load_client *client, const char *text)
{
    char options[SESSION_MESSAGE_MAX + 1], *rest = options;
    bool more = false;

    if (strncmp(text, "AUTH_FAILED", 11) == 0) {
        log_error("The server says %s", text);
        return -EACCES;
    }
    if (strncmp(text, "PUSH_REPLY,", 11) != 0 || !client->pushed)
        return 0;
    snprintf(options, sizeof(options), "%s", text + 11);
    for (const char *option; (option = strsep(&rest, ","));) {
        if (strncmp(option, "push-continuation", 17) == 0)
            more = strcmp(option, "push-continuation 2") == 0;
        else if (config_apply_pushed(client->pushed, option) < 0)
            return -EPROTO;
    }
    return more ? 0 : finish_push(load, client);
}

// The sending key is never NULL while there is another to fall back on.
static int replace_key(struct load *load, struct load_client *client, unsigned slot,
                       struct channel_key *key)
{
    struct client_data *data = &load->data[index_of(load, client)];
    struct channel_key *old = client->keys[slot], *other = client->keys[!slot];

    if (data->key && data->key == old && !other && !key)
        return -ENOKEY;
    load->connected += !data->key && key;
    if (!data->key || data->key == old)
        data->key = other ? other : key;
    channel_key_free(old);
    client->keys[slot] = key;
    return 0;
}

static int add_key(struct load *load, struct load_client *client, const struct msg_key *message)
{
    uint32_t serial = message->key.serial;
    struct channel_key *key;
    int error = channel_key_new(load->crypto, &client->format, message, &key);

    if (error < 0)
        return error;
    load->keys_made++;
    client->serials[serial & 1] = serial;
    client->key_ids[serial & 1] = message->key_id;
    session_key_ready(client->session, serial);
    return replace_key(load, client, serial & 1, key);
}

static int handle(struct load *load, struct load_client *client, const struct session_event *event)
{
    unsigned slot = event->serial & 1;

    switch (event->type) {
    case SESSION_PACKET:
        send_packet(load, client, event->data, event->size);
        return 0;
    case SESSION_CERTIFICATE:
    case SESSION_LOGIN:
        session_verdict(client->session, event->attempt, true);
        return event->type == SESSION_LOGIN && client->pushed
                   ? session_send(client->session, "PUSH_REQUEST")
                   : 0;
    case SESSION_MESSAGE:
        return take_message(load, client, event->text);
    case SESSION_KEY_NEW:
        return add_key(load, client, event->key);
    case SESSION_KEY_SWAP:
        if (client->keys[slot])
            load->data[index_of(load, client)].key = client->keys[slot];
        return 0;
    case SESSION_KEY_DELETE:
        return client->serials[slot] == event->serial ? replace_key(load, client, slot, NULL) : 0;
    case SESSION_FAILED:
        return event->error;
    default:
        return 0;
    }
}

static void drain(struct load *load, struct load_client *client)
{
    struct session_event event;
    int error = client->session ? 0 : -ENOMEM;

    while (error == 0 && session_next(client->session, clock_ms(), &event))
        error = handle(load, client, &event);
    if (error == 0) {
        client->deadline = session_deadline(client->session);
        return;
    }
    forget(load, client);
    load->failed++;
}

void clients_start_next(struct load *load)
{
    struct load_client *client = &load->clients[load->started++];

    client->pushed = config_copy(load->config, 0);
    if (client->pushed)
        client->session = session_connect(&load->params, client, clock_ms());
    drain(load, client);
}

void clients_forget(struct load *load)
{
    while (load->started > 0)
        forget(load, &load->clients[--load->started]);
    load->failed = load->echo.clients = 0;
}

void clients_send(struct load *load, unsigned index, const void *inner, unsigned size)
{
    uint8_t buffer[CHANNEL_HEADROOM + CLIENT_SEND_MAX + CHANNEL_TAILROOM];
    struct channel_packet packet = {buffer + CHANNEL_HEADROOM, load->data[index].key,
                                    .length = size};

    if (!packet.key)
        return;
    memcpy(packet.data, inner, size);
    channel_seal(load->crypto, &packet, 1);
    if (!packet.drop)
        send_packet(load, &load->clients[index], packet.data, packet.length);
}

void clients_tick(struct load *load)
{
    uint64_t now = clock_ms();

    if (now < load->next_sweep)
        return;
    load->next_sweep = now + SWEEP_MS;
    for (unsigned i = 0; i < load->started; i++) {
        struct load_client *client = &load->clients[i];

        if (client->session && client->deadline <= now)
            drain(load, client);
        if (load->data[i].key && client->ping_ms > 0 && client->ping_due <= now) {
            client->ping_due = now + client->ping_ms;
            clients_send(load, i, WIRE_PING, WIRE_MAGIC_SIZE);
        }
    }
}

bool clients_receive(struct load *load, struct rte_mbuf *frame, struct channel_packet *packet,
                     unsigned *index)
{
    uint8_t *ip = wire_data(frame) + ETH_HLEN;
    uint8_t *payload = ip + SIZE_IP4 + SIZE_UDP;
    uint32_t size = load_be16(ip + AT_IP4_LENGTH) - SIZE_IP4 - SIZE_UDP;
    uint32_t peer_id, key_id;

    *index = load_be16(ip + SIZE_IP4 + 2) - FIRST_PORT;
    if (ip[AT_IP4_PROTOCOL] != IPPROTO_UDP || *index >= load->started)
        return false;

    struct load_client *client = &load->clients[*index];

    if (channel_parse_header(payload, size, &peer_id, &key_id)) {
        *packet = (struct channel_packet){payload, .length = size};
        return true;
    }
    if (client->session) {
        session_receive(client->session, payload, size, clock_ms());
        drain(load, client);
    }
    return false;
}

void clients_open(struct load *load, unsigned index, struct channel_packet *packet)
{
    const struct load_client *client = &load->clients[index];
    uint32_t key_id = packet->data[0] & WIRE_KEY_ID_MASK;

    packet->key = client->keys[client->keys[1] && client->key_ids[1] == key_id];
    packet->drop = packet->key ? DROP_NONE : DROP_UNKNOWN_KEY;
    channel_open(load->crypto, packet, 1);
}
