#include "control/auth/token.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <string.h>

#include "common/base64.h"
#include "common/util.h"
#include "control/auth/primitives.h"

#define PREFIX "SESS_ID_AT_"
#define PREFIX_LENGTH (sizeof(PREFIX) - 1)
#define SECRET_MAC_OFFSET 64
// Servers that share a secret need not agree on the time to the second.
#define CLOCK_SLACK 30

struct token {
    uint8_t id[12], first[8], last[8];
    uint8_t mac[SHA256_SIZE];
};

static int token_mac(const struct token_policy *policy, const struct token *token,
                     const char *username, uint8_t mac[SHA256_SIZE])
{
    struct iovec parts[] = {
        {(void *)username, strlen(username)},
        {(void *)token, offsetof(struct token, mac)},
    };

    return primitive_hmac(DIGEST_SHA256, policy->secret + SECRET_MAC_OFFSET, parts, 2, mac);
}

static bool token_is_for(const struct token_policy *policy, const struct token *token,
                         const char *username)
{
    uint8_t mac[SHA256_SIZE];

    return token_mac(policy, token, username, mac) == 0 &&
           CRYPTO_memcmp(mac, token->mac, sizeof(mac)) == 0;
}

enum token_state token_check(const struct token_policy *policy, struct token_session *session,
                             const char *username, const char *password, uint64_t now)
{
    struct token token;

    if (strncmp(password, PREFIX, PREFIX_LENGTH) != 0)
        return TOKEN_NONE;
    if (strlen(password) != TOKEN_TEXT_SIZE - 1 ||
        base64_decode((uint8_t *)&token, sizeof(token), password + PREFIX_LENGTH,
                      TOKEN_TEXT_SIZE - 1 - PREFIX_LENGTH) != sizeof(token))
        return TOKEN_INVALID;

    bool empty_user = !token_is_for(policy, &token, username);
    uint64_t first = load_be64(token.first), last = load_be64(token.last);

    if (empty_user && !token_is_for(policy, &token, ""))
        return TOKEN_INVALID;
    if (first == 0 || first > last ||
        (session->first && memcmp(session->id, token.id, sizeof(token.id)) != 0))
        return TOKEN_INVALID;
    memcpy(session->id, token.id, sizeof(token.id));
    session->first = first;
    session->empty_user = empty_user;

    if (last > now + CLOCK_SLACK || (policy->renewal && now > last + 2ULL * policy->renewal) ||
        (policy->lifetime && now > first + policy->lifetime))
        return TOKEN_EXPIRED;
    return TOKEN_VALID;
}

static int session_start(struct token_session *session, uint64_t now)
{
    if (session->first)
        return 0;
    if (RAND_bytes(session->id, sizeof(session->id)) != 1)
        return -EIO;
    session->first = now;
    return 0;
}

int token_issue(const struct token_policy *policy, struct token_session *session,
                const char *username, uint64_t now, char token[TOKEN_TEXT_SIZE])
{
    struct token fields;

    if (session_start(session, now) != 0)
        return -EIO;
    memcpy(fields.id, session->id, sizeof(fields.id));
    store_be64(fields.first, session->first);
    store_be64(fields.last, now > session->first ? now : session->first);
    if (token_mac(policy, &fields, session->empty_user ? "" : username, fields.mac) != 0)
        return -EIO;
    memcpy(token, PREFIX, PREFIX_LENGTH);
    base64_encode(token + PREFIX_LENGTH, &fields, sizeof(fields));
    return 0;
}

const char *token_state_name(enum token_state state, const struct token_session *session)
{
    switch (state) {
    case TOKEN_NONE:
        return "Initial";
    case TOKEN_VALID:
        return session->empty_user ? "AuthenticatedEmptyUser" : "Authenticated";
    case TOKEN_EXPIRED:
        return session->empty_user ? "ExpiredEmptyUser" : "Expired";
    default:
        return "Invalid";
    }
}

int token_session_id(struct token_session *session, uint64_t now, char id[TOKEN_ID_TEXT_SIZE])
{
    if (session_start(session, now) != 0)
        return -EIO;
    base64_encode(id, session->id, sizeof(session->id));
    return 0;
}
