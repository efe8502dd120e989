// What a server's control messages say. The text is hostile until it has been through here.
#pragma once

#include <stdbool.h>

#include "control/client/remotes.h"

#define NOTICE_MAX_BACKOFF 86400

enum notice_kind {
    NOTICE_UNKNOWN,
    NOTICE_PUSH_REPLY,        // text: the options
    NOTICE_PUSH_UPDATE,       // text: the options
    NOTICE_AUTH_FAILED,       // text: the reason
    NOTICE_TEMPORARY_FAILURE, // text, advance, and seconds to back off
    NOTICE_CHALLENGE,         // AUTH_FAILED with text from "CRV1:" on
    NOTICE_AUTH_PENDING,      // seconds, or 0
    NOTICE_INFO,              // text
    NOTICE_INFO_PRE,          // text
    NOTICE_RESTART,           // text, advance and keep_password
    NOTICE_HALT,              // text
};

struct notice {
    enum notice_kind kind;
    const char *text; // points into the message; empty if there is none
    enum remote_advance advance;
    unsigned seconds;
    bool keep_password;
};

struct notice notice_parse(const char *message);

// CRV1:flags:state:user:prompt
struct challenge {
    bool echo;
    char state[1024];
    char username[256];
    char prompt[1024];
};

// Returns 0 or -EINVAL.
int challenge_parse(struct challenge *challenge, const char *text);
