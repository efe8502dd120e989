// Making traffic, and counting and checking what comes back.
#include <rte_ethdev.h>
#include <rte_random.h>

#include "dataplane/crypto/aead.h"
#include "load/load.h"

#define INNER_PORT 9 // discard
// Each flow has ports of its own, so that NAT keeps them.
#define FLOW_FIRST_PORT 1024
#define FLOW_PORTS 60000
#define INNER_HEADERS (SIZE_IP4 + SIZE_UDP)
#define CHECK_EVERY 257
#define DRAIN_SECONDS 0.05
#define TRAIN_PATIENCE_SECONDS 0.5
#define ESP_HEADER 16 // SPI, sequence number, IV
#define ESP_SPI 5

// Seven small packets to four middling and one large.
static const uint16_t imix[] = {64, 576, 64, 64, 576, 64, 1420, 64, 576, 64, 64, 576};

struct traffic_run {
    struct load *load;
    const struct load_command *command;
    uint64_t made, random, turns;
    uint64_t sent, offers, refusals;
    uint64_t received, checked, wrong;
    uint64_t timed; // packets received in `timed_seconds`
    double timed_seconds;
    struct aead_key esp_key;
    uint8_t pattern[WIRE_FRAME_MAX];
    uint16_t pattern_sums[WIRE_FRAME_MAX]; // of its first so many bytes, in host order
};

static double seconds_now(void)
{
    return (double)rte_get_timer_cycles() / (double)rte_get_timer_hz();
}

static unsigned pick(struct traffic_run *run, unsigned count)
{
    run->random = run->random * 6364136223846793005 + 1442695040888963407;
    return (run->random >> 32) * count >> 32;
}

static uint32_t next_size(struct traffic_run *run)
{
    run->made++;
    return run->command->size ? run->command->size : imix[run->made % ARRAY_SIZE(imix)];
}

// Returns a client, and gives the ports of its next packet to the LAN host.
static unsigned pick_flow(struct traffic_run *run, struct wire_flow *flow)
{
    const struct load_command *command = run->command;
    unsigned number;

    *flow = (struct wire_flow){.source_port = INNER_PORT, .destination_port = INNER_PORT};
    if (!command->flows)
        return pick(run, command->clients);
    number = command->repeat ? run->turns++ / command->repeat % command->flows
                             : pick(run, command->flows);
    flow->source_port = FLOW_FIRST_PORT + number % FLOW_PORTS;
    flow->destination_port += number / FLOW_PORTS;
    return number % command->clients;
}

// Writes a UDP packet with a sound checksum, and returns its length.
static uint32_t write_inner(struct traffic_run *run, uint8_t *ip, struct wire_flow flow)
{
    uint32_t length = next_size(run);
    uint64_t sum = (uint64_t)flow.source + flow.destination + IPPROTO_UDP +
                   2 * (length - SIZE_IP4) + flow.source_port + flow.destination_port +
                   run->pattern_sums[length - INNER_HEADERS];

    wire_write_udp(ip, &flow, length);
    store_be16(ip + SIZE_IP4 + AT_UDP_CHECKSUM, checksum_finish_udp(sum));
    memcpy(ip + INNER_HEADERS, run->pattern, length - INNER_HEADERS);
    return length;
}

static void make_sealed(struct traffic_run *run, struct rte_mbuf **frames)
{
    const struct load_command *command = run->command;
    struct load *load = run->load;
    struct channel_packet packets[WIRE_BURST];
    unsigned indexes[WIRE_BURST];

    for (unsigned i = 0; i < WIRE_BURST; i++) {
        struct wire_flow inner;
        unsigned index = indexes[i] = pick_flow(run, &inner);
        const struct client_data *client = &load->data[index];
        uint8_t *ip = wire_data(frames[i]) + WIRE_HEADERS + 4 + 4 + AEAD_TAG;

        inner.source = client->inner;
        inner.destination = command->kind == TRAFFIC_UP
                                ? command->to
                                : load->data[(index + 1) % command->clients].inner;
        packets[i] = (struct channel_packet){ip, client->key, .length = write_inner(run, ip, inner),
                                             .drop = client->key ? DROP_NONE : DROP_NO_KEY};
    }
    channel_seal(load->crypto, packets, WIRE_BURST);
    for (unsigned i = 0; i < WIRE_BURST; i++) {
        struct wire_flow flow = load_outer_flow(load, indexes[i]);

        wire_frame_udp(&load->wan, frames[i], &flow, packets[i].data,
                       packets[i].drop ? 0 : packets[i].length);
    }
}

static void make_clear(struct traffic_run *run, struct rte_mbuf **frames)
{
    const struct load_command *command = run->command;
    struct load *load = run->load;

    for (unsigned i = 0; i < WIRE_BURST; i++) {
        uint8_t *ip = wire_data(frames[i]) + ETH_HLEN;
        struct wire_flow up = {.source_port = INNER_PORT, .destination_port = INNER_PORT};
        uint32_t to =
            command->kind == TRAFFIC_DOWN ? load->data[pick_flow(run, &up)].inner : command->to;
        struct wire_flow down = {load->lan.address, command->nat ? command->nat : to,
                                 up.destination_port, up.source_port};

        wire_frame(&load->lan, frames[i], ip, write_inner(run, ip, down));
    }
}

// RFC 4106 in tunnel mode, with a key and a salt of zeros: it is a yardstick, and guards nothing.
static void make_esp(struct traffic_run *run, struct rte_mbuf **frames)
{
    struct load *load = run->load;
    struct wire_flow outer = {load->wan.address, load->wan.gateway};
    struct aead_op ops[WIRE_BURST];

    for (unsigned i = 0; i < WIRE_BURST; i++) {
        uint8_t *ip = wire_data(frames[i]) + ETH_HLEN, *esp = ip + SIZE_IP4;
        uint8_t *text = esp + ESP_HEADER;
        uint32_t length = write_inner(
            run, text,
            (struct wire_flow){load->wan.address, run->command->to, INNER_PORT, INNER_PORT});
        uint8_t padding = 0;

        while ((length + 2) % 4 != 0)
            text[length++] = ++padding;
        text[length++] = padding;
        text[length++] = IPPROTO_IPIP;
        ops[i] = (struct aead_op){.key = &run->esp_key,
                                  .data = text,
                                  .tag = text + length,
                                  .length = length,
                                  .aad_length = 8,
                                  .cipher = CIPHER_AES_256_GCM};
        store_be64(ops[i].aad, (uint64_t)ESP_SPI << 32 | (uint32_t)run->made);
        store_be64(ops[i].nonce + 4, run->made);
        memcpy(esp, ops[i].aad, 8);
        store_be64(esp + 8, run->made);
        length += SIZE_IP4 + ESP_HEADER + AEAD_TAG;
        wire_write_ip(ip, &outer, IPPROTO_ESP, length);
        wire_frame(&load->wan, frames[i], ip, length);
    }
    aead_encrypt(load->crypto, ops, WIRE_BURST);
}

// They come from ports that no client of ours has.
static void make_flood(struct traffic_run *run, struct rte_mbuf **frames)
{
    struct load *load = run->load;
    enum traffic_kind kind = run->command->kind;

    for (unsigned i = 0; i < WIRE_BURST; i++) {
        struct wire_flow flow = load_outer_flow(load, load->started + pick(run, 3000));
        uint8_t *payload = wire_data(frames[i]) + WIRE_HEADERS;
        uint32_t size = next_size(run);

        for (uint32_t at = 0; at < size; at += 8)
            store_be64(payload + at, rte_rand());
        if (kind == TRAFFIC_FORGED) {
            store_be32(payload, pick(run, run->command->clients));
            payload[0] = WIRE_DATA_V2 << WIRE_OPCODE_SHIFT;
        } else if (kind == TRAFFIC_HELLOS) {
            // A session id, no acknowledgements, and message 0.
            payload[0] = WIRE_HARD_RESET_CLIENT_V2 << WIRE_OPCODE_SHIFT;
            memset(payload + 9, 0, 5);
            size = 14;
        }
        wire_frame_udp(&load->wan, frames[i], &flow, payload, size);
    }
}

static void check_inner(struct traffic_run *run, const uint8_t *ip, uint32_t length,
                        uint32_t destination)
{
    run->checked++;
    run->wrong += length < INNER_HEADERS || length > WIRE_FRAME_MAX ||
                  load_be16(ip + AT_IP4_LENGTH) != length || load_be32(ip + 16) != destination ||
                  checksum_finish(checksum_sum_words(ip, SIZE_IP4)) != 0 ||
                  (run->command->flows &&
                   checksum_finish(checksum_pseudo(ip, IPPROTO_UDP, length - SIZE_IP4) +
                                   checksum_sum(ip + SIZE_IP4, length - SIZE_IP4)) != 0) ||
                  memcmp(ip + INNER_HEADERS, run->pattern, length - INNER_HEADERS) != 0;
}

static void take_from_wan(struct load *load, struct traffic_run *run, struct rte_mbuf *frame)
{
    enum traffic_kind kind = run ? run->command->kind : TRAFFIC_UP;
    struct channel_packet packet;
    unsigned index;

    if (kind == TRAFFIC_PLAIN) {
        run->received++;
        return;
    }
    if (!clients_receive(load, frame, &packet, &index))
        return;
    if (!run && load->echo.clients)
        echo_take(load, index, &packet);
    if (kind != TRAFFIC_DOWN && kind != TRAFFIC_ACROSS)
        return;
    // With an AEAD cipher, its size tells a keepalive from traffic.
    if (packet.length < INNER_HEADERS + 21 || run->received++ % CHECK_EVERY != 0)
        return;
    clients_open(load, index, &packet);
    if (packet.drop)
        run->wrong++;
    else if (packet.length != WIRE_MAGIC_SIZE)
        check_inner(run, packet.data, packet.length, load->data[index].inner);
}

static void take_from_lan(struct traffic_run *run, const struct rte_mbuf *frame)
{
    const uint8_t *ip = wire_data(frame) + ETH_HLEN;

    if (ip[AT_IP4_PROTOCOL] == IPPROTO_UDP &&
        (unsigned)load_be16(ip + SIZE_IP4 + 2) - INNER_PORT <= run->command->flows / FLOW_PORTS &&
        run->received++ % CHECK_EVERY == 0)
        check_inner(run, ip, load_be16(ip + AT_IP4_LENGTH), run->command->to);
}

// `run` is NULL between commands.
static bool serve(struct load *load, struct traffic_run *run)
{
    struct rte_mbuf *frames[2 * WIRE_BURST];
    unsigned wan = wire_receive(&load->wan, frames);
    unsigned all = wan + wire_receive(&load->lan, frames + wan);

    for (unsigned i = 0; i < wan; i++)
        take_from_wan(load, run, frames[i]);
    for (unsigned i = wan; run && i < all; i++)
        take_from_lan(run, frames[i]);
    rte_pktmbuf_free_bulk(frames, all);
    return all > 0;
}

bool traffic_idle(struct load *load)
{
    clients_tick(load);
    echo_tick(load);
    return serve(load, NULL);
}

static void make_burst(struct traffic_run *run, struct rte_mbuf **frames)
{
    switch (run->command->kind) {
    case TRAFFIC_UP:
    case TRAFFIC_ACROSS:
        make_sealed(run, frames);
        break;
    case TRAFFIC_DOWN:
    case TRAFFIC_PLAIN:
        make_clear(run, frames);
        break;
    case TRAFFIC_ESP:
        make_esp(run, frames);
        break;
    default:
        make_flood(run, frames);
    }
}

static struct wire *way_in(const struct traffic_run *run)
{
    enum traffic_kind kind = run->command->kind;

    return kind == TRAFFIC_DOWN || kind == TRAFFIC_PLAIN ? &run->load->lan : &run->load->wan;
}

static struct wire *way_out(const struct traffic_run *run)
{
    enum traffic_kind kind = run->command->kind;
    bool to_lan = (kind == TRAFFIC_UP || kind == TRAFFIC_ESP) && run->load->lan.present;

    return to_lan ? &run->load->lan : &run->load->wan;
}

// Sends `frames`, and collects what comes out into `back`, doing nothing else. The clock starts a
// quarter of the way through, when the other program is awake and has just emptied a burst, and
// stops at the last arrival. Returns how many came.
static unsigned time_train(struct traffic_run *run, struct rte_mbuf **frames,
                           struct rte_mbuf **back, unsigned count)
{
    uint16_t in = way_in(run)->port, out = way_out(run)->port;
    unsigned sent = 0, arrived = 0, untimed = 0;
    double start = 0, latest = seconds_now();

    while (arrived < count && seconds_now() < latest + TRAIN_PATIENCE_SECONDS) {
        if (sent < count)
            sent += rte_eth_tx_burst(in, 0, frames + sent, RTE_MIN(count - sent, 4U * WIRE_BURST));

        unsigned more = rte_eth_rx_burst(out, 0, back + arrived, WIRE_BURST);

        arrived += more;
        if (more > 0) {
            latest = seconds_now();
        } else if (run->command->pause > 0 && sent == count && arrived < count / 4) {
            rte_delay_us_sleep((unsigned)(run->command->pause * 1e6));
        } else if (untimed == 0 && arrived >= count / 4) {
            untimed = arrived;
            start = latest;
        }
    }
    rte_pktmbuf_free_bulk(frames + sent, count - sent);
    run->sent += sent;
    if (untimed > 0) {
        run->timed += arrived - untimed;
        run->timed_seconds += latest - start;
    }
    return arrived;
}

// Making a packet costs as much as forwarding it, so one core cannot saturate another with a steady
// flow. It can with packets that it has made beforehand.
static void send_trains(struct traffic_run *run)
{
    static struct rte_mbuf *frames[TRAIN_MAX], *back[TRAIN_MAX + WIRE_BURST];
    unsigned count = run->command->train / WIRE_BURST * WIRE_BURST;
    struct wire *out = way_out(run);
    double end = seconds_now() + run->command->seconds;

    while (seconds_now() < end && !load_interrupted &&
           rte_pktmbuf_alloc_bulk(wire_pool, frames, count) == 0) {
        for (unsigned i = 0; i < count; i += WIRE_BURST)
            make_burst(run, frames + i);

        unsigned kept = wire_sift(out, back, time_train(run, frames, back, count));

        for (unsigned i = 0; i < kept; i++) {
            if (out == &run->load->wan)
                take_from_wan(run->load, run, back[i]);
            else
                take_from_lan(run, back[i]);
        }
        rte_pktmbuf_free_bulk(back, kept);
        clients_tick(run->load);
        while (serve(run->load, run) && seconds_now() < end)
            continue;
    }
}

// What a port will not take is offered again, so on memif the receiver sets the pace.
static void send_steadily(struct traffic_run *run)
{
    const struct load_command *command = run->command;
    struct load *load = run->load;
    uint16_t port = way_in(run)->port;
    struct rte_mbuf *frames[WIRE_BURST];
    unsigned next = WIRE_BURST;
    double start = seconds_now(), elapsed = 0;

    for (unsigned round = 0; elapsed < command->seconds && !load_interrupted; round++) {
        bool fresh = next == WIRE_BURST;

        if (fresh && (command->rate == 0 || (double)run->sent <= elapsed * command->rate) &&
            rte_pktmbuf_alloc_bulk(wire_pool, frames, WIRE_BURST) == 0) {
            make_burst(run, frames);
            next = 0;
        }
        if (next < WIRE_BURST) {
            unsigned taken = rte_eth_tx_burst(port, 0, frames + next, WIRE_BURST - next);

            next += taken;
            run->sent += taken;
            run->offers += fresh;
            run->refusals += fresh && next < WIRE_BURST;
        }
        // Twice, so that what comes back cannot pile up.
        if (serve(load, run))
            serve(load, run);
        if (round % 256 == 0)
            clients_tick(load);
        if (command->rate > 0 && command->rate < 1e6 && (double)run->sent > elapsed * command->rate)
            rte_delay_us_sleep(20);
        elapsed = seconds_now() - start;
    }
    rte_pktmbuf_free_bulk(frames + next, WIRE_BURST - next);
    run->timed = run->received;
    run->timed_seconds = elapsed;
}

bool traffic_run(struct load *load, const struct load_command *command)
{
    struct traffic_run run = {.load = load, .command = command, .random = rte_rand()};

    for (unsigned i = 0; i < WIRE_FRAME_MAX; i++) {
        run.pattern[i] = i * 7 + i / 256;
        run.pattern_sums[i] = be16toh(checksum_fold(checksum_sum(run.pattern, i)));
    }
    aead_key_init(load->crypto, &run.esp_key, CIPHER_AES_256_GCM, (const uint8_t[32]){0});
    if (command->train)
        send_trains(&run);
    else
        send_steadily(&run);
    for (double end = seconds_now() + DRAIN_SECONDS; seconds_now() < end;)
        serve(load, &run);
    printf("{\"sent\": %" PRIu64 ", \"received\": %" PRIu64 ", \"received_pps\": %.0f, "
           "\"checked\": %" PRIu64 ", \"wrong\": %" PRIu64 ", \"port_full\": %.3f}\n",
           run.sent, run.received, run.timed ? (double)run.timed / run.timed_seconds : 0,
           run.checked, run.wrong, run.offers ? (double)run.refusals / (double)run.offers : 0);
    return run.wrong == 0;
}
