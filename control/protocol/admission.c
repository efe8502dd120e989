#include "control/protocol/admission.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "common/wire.h"
#include "control/auth/primitives.h"
#include "control/protocol/session.h"
#include "control/protocol/wrap.h"

#define COOKIE_BUCKETS 3 // each half of hand-window long
#define COMPLAINTS_PER_SECOND 5

// Type 1, length 2, and the flag that asks a tls-crypt-v2 client for its wrapped key again.
static const uint8_t resend_key[] = {0, 1, 0, 2, 0, 1};

struct admission {
    const struct session_params *params;
    uint8_t secret[SHA256_SIZE];
    uint64_t second; // in which `complaints` were made
    unsigned complaints;
};

struct admission *admission_new(const struct session_params *params)
{
    struct admission *admission = calloc(1, sizeof(*admission));

    if (admission && RAND_priv_bytes(admission->secret, sizeof(admission->secret)) == 1) {
        admission->params = params;
        return admission;
    }
    free(admission);
    return NULL;
}

void admission_free(struct admission *admission)
{
    if (admission)
        explicit_bzero(admission, sizeof(*admission));
    free(admission);
}

// The wording is OpenVPN's, which log filters look for.
static const char *fault_of(const struct wrap_keys *keys, unsigned opcode, int error)
{
    if (!error)
        return "unexpected first packet";
    if (error == -EKEYEXPIRED)
        return "tls-crypt-v2 client key is too old or has no timestamp";
    if (opcode == WIRE_HARD_RESET_CLIENT_V3 && keys->has_server_key)
        return "can not extract tls-crypt-v2 client key";
    if (keys->mode == WRAP_CRYPT_V2 && keys->has_server_key)
        return "could not determine wrapping";
    if (keys->mode == WRAP_CRYPT || keys->mode == WRAP_CRYPT_V2)
        return "tls-crypt unwrapping failed";
    if (error == -ENODATA)
        return "cannot locate HMAC in incoming packet";
    return error == -EBADMSG ? "incoming packet authentication failed"
                             : "malformed or wrongly wrapped first packet";
}

static enum end_reason reason_of(int error)
{
    return error == -EKEYEXPIRED ? REASON_KEY_TOO_OLD : REASON_WRONG_KEY;
}

static void log_fault(const char *prefix, const char *fault, const struct endpoint *from)
{
    log_warning("%sTLS Error: %s from [%s]%s:%u", prefix, fault,
                ip_is_v4(&from->addr) ? "AF_INET" : "AF_INET6", ip_text(&from->addr).text,
                from->port);
}

static bool may_complain(struct admission *admission, uint64_t now)
{
    if (admission->second != now / 1000) {
        admission->second = now / 1000;
        admission->complaints = 0;
    }
    if (admission->complaints >= COMPLAINTS_PER_SECOND)
        return false;
    admission->complaints++;
    return true;
}

// What a first packet yields. Wipe `client` afterwards.
struct first_packet {
    struct packet packet;
    struct wrap wrap;
    struct keyfile client;
    uint8_t scratch[SESSION_PACKET_MAX];
};

static int open_first(struct first_packet *first, const struct session_params *params,
                      const uint8_t *packet, size_t size)
{
    int error = 0;

    first->client.size = 0;
    if (params->server)
        error = wrap_init_for_client(&first->wrap, &params->wrap, packet, &size, &first->client);
    else
        wrap_init(&first->wrap, &params->wrap, false);
    return error ? error : wrap_open(&first->wrap, packet, size, &first->packet, first->scratch);
}

enum end_reason admission_explain(const struct session_params *params, const uint8_t *packet,
                                  size_t size, const struct endpoint *from, const char *prefix)
{
    struct first_packet first;
    int error = open_first(&first, params, packet, size);

    log_fault(prefix, fault_of(&params->wrap, packet[0] >> WIRE_OPCODE_SHIFT, error), from);
    explicit_bzero(first.client.bytes, first.client.size);
    return reason_of(error);
}

static bool cookie_make(const struct admission *admission, const struct packet *packet,
                        const struct endpoint *from, uint64_t now, unsigned age,
                        uint8_t cookie[SHA256_SIZE])
{
    uint64_t bucket = now / (admission->params->handshake_seconds * 500ULL + 1) - age;
    struct iovec parts[] = {
        {&bucket, sizeof(bucket)},
        {(void *)from, sizeof(*from)},
        {(void *)packet->sender, SESSION_ID_SIZE},
    };

    return primitive_hmac(DIGEST_SHA256, admission->secret, parts, ARRAY_SIZE(parts), cookie) == 0;
}

static bool cookie_is_good(const struct admission *admission, const struct packet *packet,
                           const struct endpoint *from, uint64_t now)
{
    uint8_t cookie[SHA256_SIZE];

    // Anything later belongs to a session that has ended, and must not open another.
    if (packet->ack_count == 0 || packet->id > 1)
        return false;
    for (unsigned i = 0; i < packet->ack_count; i++)
        if (packet->acks[i] != 0)
            return false;
    for (unsigned age = 0; age < COOKIE_BUCKETS; age++)
        if (cookie_make(admission, packet, from, now, age, cookie) &&
            CRYPTO_memcmp(cookie, packet->receiver, SESSION_ID_SIZE) == 0)
            return true;
    return false;
}

static enum admission_result answer_reset(const struct admission *admission, struct wrap *wrap,
                                          const struct packet *reset, const struct endpoint *from,
                                          uint64_t now, struct admission_reply *reply)
{
    struct packet answer = {.opcode = WIRE_HARD_RESET_SERVER_V2, .ack_count = 1};
    uint8_t cookie[SHA256_SIZE], sealed[SESSION_PACKET_MAX];

    reply->refusal = REASON_INTERNAL;
    if (reset->opcode == WIRE_HARD_RESET_CLIENT_V3) {
        if ((reset->replay_id & 0xff000000) != WRAP_COOKIE_MARK) {
            reply->refusal = REASON_NO_COOKIE;
            return admission->params->wrap.force_cookie ? ADMISSION_DROP : ADMISSION_OPEN_UNPROVEN;
        }
        answer.payload = resend_key;
        answer.size = sizeof(resend_key);
    }
    if (!cookie_make(admission, reset, from, now, 0, cookie))
        return ADMISSION_DROP;
    memcpy(answer.sender, cookie, SESSION_ID_SIZE);
    memcpy(answer.receiver, reset->sender, SESSION_ID_SIZE);

    int size = wrap_seal(wrap, &answer, sealed);

    if (size < 0 || size > ADMISSION_REPLY_MAX)
        return ADMISSION_DROP;
    memcpy(reply->packet, sealed, size);
    reply->size = size;
    return ADMISSION_REPLY;
}

static bool is_reset(unsigned opcode, bool from_client)
{
    return from_client ? opcode == WIRE_HARD_RESET_CLIENT_V2 || opcode == WIRE_HARD_RESET_CLIENT_V3
                       : opcode == WIRE_HARD_RESET_SERVER_V2;
}

enum admission_result admission_check(struct admission *admission, const uint8_t *packet,
                                      size_t size, const struct endpoint *from, uint64_t now,
                                      struct admission_reply *reply)
{
    const struct session_params *params = admission->params;
    unsigned opcode = size ? packet[0] >> WIRE_OPCODE_SHIFT : 0;
    bool reset = is_reset(opcode, params->server);
    bool third = opcode == WIRE_ACK || opcode == WIRE_CONTROL || opcode == WIRE_CONTROL_WKC;
    enum admission_result result = ADMISSION_DROP;
    struct first_packet first;
    int error;

    reply->refusal = REASON_NONE;
    if (!(reset || (third && params->server)) || (packet[0] & WIRE_KEY_ID_MASK) != 0)
        return ADMISSION_DROP;
    error = open_first(&first, params, packet, size);
    if (reset)
        reply->refusal = reason_of(error);
    if (error) {
        // Stragglers of a session that has ended are no reason to ban anybody.
        if (reset && may_complain(admission, now))
            log_fault("", fault_of(&params->wrap, opcode, error), from);
    } else if (!reset) {
        result =
            cookie_is_good(admission, &first.packet, from, now) ? ADMISSION_OPEN : ADMISSION_DROP;
    } else if (first.packet.id == 0 && first.packet.ack_count == 0) {
        result = params->server
                     ? answer_reset(admission, &first.wrap, &first.packet, from, now, reply)
                     : ADMISSION_OPEN_UNPROVEN;
    }
    explicit_bzero(first.client.bytes, first.client.size);
    return result;
}
