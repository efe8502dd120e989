// The tokens of auth-gen-token, which stand in for a password after the first login. Servers that
// share the secret take each other's tokens, and OpenVPN's. Times are Unix seconds.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TOKEN_SECRET_SIZE 128 // a KEYFILE_AUTH_TOKEN, or random bytes
#define TOKEN_TEXT_SIZE 92    // with its NUL
#define TOKEN_ID_TEXT_SIZE 17

struct token_policy {
    uint8_t secret[TOKEN_SECRET_SIZE];
    uint32_t lifetime; // 0 for no limit
    uint32_t renewal;  // a token lasts twice this long; 0 for no limit
};

// What stays the same in all the tokens of one login. Plain data; all zeros means none yet.
struct token_session {
    uint8_t id[12];
    uint32_t empty_user; // 1: its tokens are made for an empty username
    uint64_t first;
};

enum token_state {
    TOKEN_NONE,    // an ordinary password
    TOKEN_INVALID, // looks like a token, and is not one of ours for this user and session
    TOKEN_EXPIRED,
    TOKEN_VALID,
};

// Checks a password. A valid or expired token fills in an empty `session`, and must match one that
// is not empty.
enum token_state token_check(const struct token_policy *policy, struct token_session *session,
                             const char *username, const char *password, uint64_t now);

// Makes a fresh token, and starts `session` if it is empty. Returns 0 or -EIO.
int token_issue(const struct token_policy *policy, struct token_session *session,
                const char *username, uint64_t now, char token[TOKEN_TEXT_SIZE]);

// The variables session_state and session_id of external-auth. The latter starts an empty
// `session`.
const char *token_state_name(enum token_state state, const struct token_session *session);
int token_session_id(struct token_session *session, uint64_t now, char id[TOKEN_ID_TEXT_SIZE]);
