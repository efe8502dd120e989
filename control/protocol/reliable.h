// Turns packets that may be lost, repeated or reordered into an ordered run of messages. There is
// one of these for each key id, and its messages count from 0.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RELIABLE_SEND_WINDOW 6 // the smallest receive window among peers is 8
#define RELIABLE_RECEIVE_WINDOW 12
#define RELIABLE_RECENT_ACKS 8

struct reliable_message {
    uint64_t due; // when to send it, again or for the first time
    uint32_t id;
    uint16_t size;
    uint8_t opcode;
    uint8_t sends;
    uint8_t overtaken; // later messages acknowledged since it was last sent
    uint8_t data[];
};

struct reliable {
    // Both are indexed by id, modulo the window.
    struct reliable_message *outgoing[RELIABLE_SEND_WINDOW];
    struct reliable_message *incoming[RELIABLE_RECEIVE_WINDOW];
    uint32_t send_next, receive_next;
    uint32_t owed[2 * RELIABLE_RECEIVE_WINDOW]; // acknowledgements still to send
    uint32_t recent[RELIABLE_RECENT_ACKS];      // those sent, newest first
    unsigned owed_count, recent_count;
};

void reliable_clear(struct reliable *reliable);

bool reliable_has_room(const struct reliable *reliable);
// Returns 0, -ENOBUFS without room, or -ENOMEM.
int reliable_send(struct reliable *reliable, uint8_t opcode, const void *data, size_t size);
// The oldest message to send now, or NULL. It is due again `timeout` ms later, or a multiple.
const struct reliable_message *reliable_take_due(struct reliable *reliable, uint64_t now,
                                                 unsigned timeout);
uint64_t reliable_deadline(const struct reliable *reliable);
void reliable_acknowledged(struct reliable *reliable, uint32_t id);
bool reliable_is_flushed(const struct reliable *reliable);

// Keeps a message, and owes its acknowledgement, unless it is beyond the window.
void reliable_receive(struct reliable *reliable, uint32_t id, const void *data, size_t size);
// Owes an acknowledgement for a message without keeping it.
void reliable_owe(struct reliable *reliable, uint32_t id);
// The next message in order, for the caller to free(), or NULL.
struct reliable_message *reliable_take_received(struct reliable *reliable);

// Lists at most `room` acknowledgements: those owed if `fresh`, then recent ones again, in case the
// packet that had them was lost. Returns the count.
unsigned reliable_take_acks(struct reliable *reliable, uint32_t *acks, unsigned room, bool fresh);
