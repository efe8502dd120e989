// Key method 2: the first message that each end sends inside TLS, and the older way of deriving
// data keys from it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KEY_BLOCK_SIZE 256
#define KEY_LOGIN_MAX 4096 // a username or a password, with its NUL

// Both ends' random contributions, indexed by whether the end is the server.
struct key_source {
    uint8_t pre_master[48]; // the client's
    uint8_t random1[2][32], random2[2][32];
};

struct key_message {
    const char *options, *username, *password, *info;
};

// Draws our part of `source`. Returns the size, -EMSGSIZE or -EIO.
int key_message_build(uint8_t *out, size_t capacity, bool server, struct key_source *source,
                      const struct key_message *message);

// Reads a message from the server if `server`. The strings point into `data`, or are empty.
// Returns 0 or -EPROTO.
int key_message_parse(const uint8_t *data, size_t size, bool server, struct key_source *source,
                      struct key_message *message);

// For peers that cannot export keys from TLS. Returns 0 or -EIO.
int key_block_from_source(const struct key_source *source, const uint8_t client_id[8],
                          const uint8_t server_id[8], uint8_t block[KEY_BLOCK_SIZE]);
