// The load generator: many OpenVPN clients on one DPDK port, and a LAN host on another.
// docs/benchmarking.md is its manual.
#pragma once

#include <signal.h>

#include "control/protocol/session.h"
#include "dataplane/channel/channel.h"
#include "load/wire.h"

// A client is known by its UDP port.
#define CLIENTS_MAX 60000
#define FIRST_PORT 2000

#define TRAIN_MAX 4096
#define LOAD_FLOWS_MAX 2000000
#define CLIENT_SEND_MAX 64

// What each packet needs of a client, kept small so that thousands stay in cache.
struct client_data {
    struct channel_key *key; // for sending; NULL until it is connected
    uint32_t inner;          // its address in the tunnel
};

struct load_client {
    struct session *session;
    struct config *pushed; // until the push is complete
    struct data_format format;
    struct channel_key *keys[2]; // by serial & 1
    uint32_t serials[2], key_ids[2];
    uint64_t deadline, ping_due;
    uint64_t echoed_ms; // when its last echo came back, or 0
    unsigned ping_ms;
};

struct load_echo {
    unsigned clients, among; // `clients` is 0 while there are no echoes
    uint32_t to;
    double rate;
    uint64_t started_ms, sent, answers, refused, longest_ms, keys_before;
};

struct load {
    struct wire wan, lan;
    uint32_t server;
    uint16_t server_port;
    uint32_t first_source, source_count; // the clients' outer addresses
    struct config *config;
    struct session_params params;
    struct crypto *crypto;
    unsigned started, connected, failed;
    uint64_t next_sweep, keys_made;
    struct load_echo echo;
    struct client_data data[CLIENTS_MAX];
    struct load_client clients[CLIENTS_MAX];
};

enum traffic_kind {
    TRAFFIC_UP,      // from the clients to the LAN host or `to`
    TRAFFIC_DOWN,    // from the LAN host to the clients
    TRAFFIC_ACROSS,  // from each client to the next
    TRAFFIC_PLAIN,   // clear packets into the LAN port, for another program to forward
    TRAFFIC_ESP,     // ESP into the WAN port, for an IPsec gateway to decrypt
    TRAFFIC_HELLOS,  // first packets of handshakes that never go on
    TRAFFIC_GARBAGE, // random bytes
    TRAFFIC_FORGED,  // data packets with valid peer-ids and wrong tags
};

// One line of input.
struct load_command {
    enum traffic_kind kind;
    unsigned clients, parallel;
    unsigned size;  // of the inner IP packet; 0 for IMIX
    unsigned train; // packets to make ahead and send at once; 0 for a steady flow
    double seconds, rate;
    double pause; // to sleep for while a train is under way, which leaves this CPU to others
    uint32_t to;
    unsigned flows;  // UDP connections among all of the clients; 0 for one each
    unsigned repeat; // packets of one flow and then of the next; 0 for a random flow each time
    uint32_t nat;    // the address behind which the server masquerades them, or 0
};

extern volatile sig_atomic_t load_interrupted;

static inline struct wire_flow load_outer_flow(const struct load *load, unsigned index)
{
    return (struct wire_flow){load->first_source + (index & (load->source_count - 1)), load->server,
                              FIRST_PORT + index, load->server_port};
}

// clients.c

// Starts one more client's handshake.
void clients_start_next(struct load *load);
// Forgets them all, without telling the server.
void clients_forget(struct load *load);
// Runs timers and sends keepalives. It is cheap when nothing is due.
void clients_tick(struct load *load);
// Takes a frame from the WAN port. Returns true if it holds a data packet for a client: then
// `packet` and `*index` are ready for clients_open().
bool clients_receive(struct load *load, struct rte_mbuf *frame, struct channel_packet *packet,
                     unsigned *index);
void clients_open(struct load *load, unsigned index, struct channel_packet *packet);
// Sends at most CLIENT_SEND_MAX bytes through a client's tunnel, if it is connected.
void clients_send(struct load *load, unsigned index, const void *inner, unsigned size);

// echo.c

void echo_start(struct load *load, const struct load_command *command);
void echo_tick(struct load *load);
// Takes what clients_receive() has returned.
void echo_take(struct load *load, unsigned index, struct channel_packet *packet);
// Prints a line of JSON.
void echo_report(const struct load *load);

// traffic.c

// Serves both ports once, with no traffic of its own. Returns whether anything came.
bool traffic_idle(struct load *load);
// Prints its result as a line of JSON. Returns false if a checked packet was wrong.
bool traffic_run(struct load *load, const struct load_command *command);
