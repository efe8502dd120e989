// Pings through the tunnels that go on between commands, to time how long the server falls silent.
#include "load/load.h"

#define ECHO_SIZE (SIZE_IP4 + 8)
#define ECHO_REQUEST 8
#define ECHO_REPLY 0
#define SILENT_MS 1000 // beyond a client's own interval

void echo_start(struct load *load, const struct load_command *command)
{
    load->echo = (struct load_echo){.clients = command->rate > 0 ? command->clients : 0,
                                    .among = load->started,
                                    .to = command->to,
                                    .rate = command->rate,
                                    .started_ms = clock_ms(),
                                    .keys_before = load->keys_made};
    for (unsigned i = 0; i < load->started; i++)
        load->clients[i].echoed_ms = 0;
}

// They are spread evenly, and the last client is always one of them.
static unsigned chosen(const struct load_echo *echo, uint64_t number)
{
    return (number % echo->clients + 1) * echo->among / echo->clients - 1;
}

void echo_tick(struct load *load)
{
    struct load_echo *echo = &load->echo;
    uint64_t due = (uint64_t)((double)(clock_ms() - echo->started_ms) * echo->rate / 1000);

    if (!echo->clients || echo->sent >= due)
        return;
    // Whole rounds that it was too busy for are not made up.
    echo->sent += (due - echo->sent - 1) / echo->clients * echo->clients;
    for (unsigned burst = 0; echo->sent < due && burst < WIRE_BURST / 2; burst++) {
        unsigned index = chosen(echo, echo->sent++);
        uint8_t ip[ECHO_SIZE] = {[SIZE_IP4] = ECHO_REQUEST};

        wire_write_ip(ip, &(struct wire_flow){load->data[index].inner, echo->to}, IPPROTO_ICMP,
                      ECHO_SIZE);
        store_be16(ip + SIZE_IP4 + 2, checksum_finish(ECHO_REQUEST << 8));
        clients_send(load, index, ip, ECHO_SIZE);
    }
}

void echo_take(struct load *load, unsigned index, struct channel_packet *packet)
{
    struct load_client *client = &load->clients[index];
    struct load_echo *echo = &load->echo;
    uint64_t now = clock_ms();

    clients_open(load, index, packet);
    echo->refused += packet->drop != DROP_NONE;
    if (packet->drop || packet->length != ECHO_SIZE ||
        packet->data[AT_IP4_PROTOCOL] != IPPROTO_ICMP || packet->data[SIZE_IP4] != ECHO_REPLY)
        return;
    if (client->echoed_ms)
        echo->longest_ms = RTE_MAX(echo->longest_ms, now - client->echoed_ms);
    client->echoed_ms = now;
    echo->answers++;
}

void echo_report(const struct load *load)
{
    const struct load_echo *echo = &load->echo;
    uint64_t now = clock_ms();
    unsigned silent = 0;

    for (unsigned i = 0; i < echo->clients; i++)
        silent += (double)(now - load->clients[chosen(echo, i)].echoed_ms) >
                  SILENT_MS + 1000.0 * echo->clients / echo->rate;
    printf("{\"answers\": %" PRIu64 ", \"refused\": %" PRIu64 ", \"longest_gap\": %.3f, "
           "\"silent\": %u, \"new_keys\": %" PRIu64 ", \"failed\": %u}\n",
           echo->answers, echo->refused, (double)echo->longest_ms / 1000, silent,
           load->keys_made - echo->keys_before, load->failed);
}
