// The process that holds one plugin: this program again, started afresh so that the plugin sees
// neither keys nor other clients' passwords. It takes one call at a time, and may block in it.
#pragma once

#include <stdint.h>

#include "common/process/sandbox.h"

#define HOST_ARGUMENT "--plugin-host" // and then the number of its channel

// A tail of strings is `argument_count` arguments and then variables, each with its NUL.
enum {
    MSG_HOST_OPEN = 0x480, // msg_host_open and strings; always first
    MSG_HOST_CALL,         // msg_host_call and strings, then any certificate in PEM
    MSG_HOST_FORGET,       // uint64_t, a client; not answered
    MSG_HOST_PART,         // no body; a part of the next tail
    MSG_HOST_VERB,         // int32_t

    MSG_HOST_OPENED, // uint32_t, a bit for each type that the plugin wants
    MSG_HOST_TEXT,   // no body; a part of the next result's tail
    MSG_HOST_RESULT, // int32_t, an enum abi_status; the tail is settings for the client
};

struct msg_host_open {
    struct sandbox sandbox;
    int32_t verb;
    uint32_t early_types; // a plugin that wants one of these keeps its rights for it
    uint32_t argument_count;
};

struct msg_host_call {
    uint64_t client;
    int32_t type;
    uint32_t privileged; // 0: give up any privileges first, for good
    uint32_t argument_count;
    uint32_t strings_size;
};

// Returns the exit status.
int host_main(int channel);
