// CONNECT, with Basic (RFC 7617) and Digest (RFC 7616) authentication.
#include "common/base64.h"
#include "control/client/proxy.h"

#include <ctype.h>
#include <errno.h>
#include <event2/buffer.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "common/util.h"
#include "config/config.h"

#define VALUE_MAX 512
#define BLANKS " \t"

struct hash_text {
    char text[2 * EVP_MAX_MD_SIZE + 1];
};

// Copies a token or a quoted string, as much as fits, and returns what follows it. Escapes stay as
// they are, so the value can go back between quotes. Control characters do not.
static const char *read_value(const char *at, char value[VALUE_MAX])
{
    bool quoted = *at == '"';
    size_t length = 0;

    for (at += quoted; *at && !strchr(quoted ? "\"" : ",\"\\" BLANKS, *at);) {
        size_t step = *at == '\\' && at[1] ? 2 : 1;

        if (*at != '\\' || step == 2) {
            if (length + step < VALUE_MAX && !iscntrl((unsigned char)at[step - 1])) {
                memcpy(value + length, at, step);
                length += step;
            }
        }
        at += step;
    }
    value[length] = '\0';
    return at + (*at == '"' || *at == '\\');
}

// Leaves `value` empty if the challenge has no such parameter.
static bool find_parameter(const char *at, const char *name, char value[VALUE_MAX])
{
    while (*(at += strspn(at, "," BLANKS))) {
        size_t length = strcspn(at, "=," BLANKS);
        bool wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;

        at += length + strspn(at + length, BLANKS);
        if (*at != '=')
            continue;
        at = read_value(at + 1 + strspn(at + 1, BLANKS), value);
        if (wanted)
            return true;
    }
    value[0] = '\0';
    return false;
}

// NULL for an algorithm that we lack.
static const EVP_MD *digest_of(const char *challenge, bool *session)
{
    char name[VALUE_MAX];
    char *suffix;

    find_parameter(challenge, "algorithm", name);
    suffix = strcasestr(name, "-sess");
    *session = suffix;
    if (suffix)
        *suffix = '\0';
    if (!name[0] || strcasecmp(name, "MD5") == 0)
        return EVP_md5();
    return strcasecmp(name, "SHA-256") == 0 ? EVP_sha256() : NULL;
}

static struct hash_text hex_of(const uint8_t *bytes, size_t size)
{
    struct hash_text hex = {""};

    for (size_t i = 0; i < size; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", bytes[i]);
    return hex;
}

// Of the parts, up to a NULL, with colons between them. Empty if OpenSSL will not.
static struct hash_text hash(const EVP_MD *digest, const char *const parts[])
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool good = context && EVP_DigestInit(context, digest);
    uint8_t bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;

    for (size_t i = 0; good && parts[i]; i++)
        good = EVP_DigestUpdate(context, ":", i > 0) &&
               EVP_DigestUpdate(context, parts[i], strlen(parts[i]));
    if (good)
        EVP_DigestFinal(context, bytes, &size);
    EVP_MD_CTX_free(context);
    return hex_of(bytes, size);
}

#define HASH(digest, ...) hash(digest, (const char *const[]){__VA_ARGS__, NULL})

static void add_digest(const struct proxy *proxy, const char *target, struct evbuffer *out)
{
    char realm[VALUE_MAX], nonce[VALUE_MAX], value[VALUE_MAX];
    bool session;
    const EVP_MD *digest = digest_of(proxy->challenge, &session);
    struct hash_text secret, response, ours, request = HASH(digest, "CONNECT", target);
    uint8_t random[16];

    arc4random_buf(random, sizeof(random));
    ours = hex_of(random, sizeof(random));
    find_parameter(proxy->challenge, "realm", realm);
    find_parameter(proxy->challenge, "nonce", nonce);
    secret = HASH(digest, proxy->username, realm, proxy->password);
    if (session)
        secret = HASH(digest, secret.text, nonce, ours.text);

    evbuffer_add_printf(out, "Proxy-Authorization: Digest username=\"");
    for (const char *at = proxy->username; *at; at++)
        evbuffer_add_printf(out, "%s%c", strchr("\"\\", *at) ? "\\" : "", *at);
    evbuffer_add_printf(out, "\", realm=\"%s\", nonce=\"%s\", uri=\"%s\"", realm, nonce, target);
    if (find_parameter(proxy->challenge, "qop", value)) {
        response = HASH(digest, secret.text, nonce, "00000001", ours.text, "auth", request.text);
        evbuffer_add_printf(out, ", qop=auth, nc=00000001, cnonce=\"%s\"", ours.text);
    } else {
        response = HASH(digest, secret.text, nonce, request.text);
    }
    if (find_parameter(proxy->challenge, "opaque", value))
        evbuffer_add_printf(out, ", opaque=\"%s\"", value);
    evbuffer_add_printf(out, ", algorithm=%s%s, response=\"%s\"\r\n",
                        digest == EVP_md5() ? "MD5" : "SHA-256", session ? "-sess" : "",
                        response.text);
    explicit_bzero(&secret, sizeof(secret));
}

static int add_basic(const struct proxy *proxy, struct evbuffer *out)
{
    char plain[3 * 512];
    char encoded[BASE64_TEXT_SIZE(sizeof(plain))];
    int length = snprintf(plain, sizeof(plain), "%s:%s", proxy->username, proxy->password);
    bool fits = (size_t)length < sizeof(plain);

    if (fits) {
        base64_encode(encoded, plain, (size_t)length);
        evbuffer_add_printf(out, "Proxy-Authorization: Basic %s\r\n", encoded);
    } else {
        log_error("The user name and password for the HTTP proxy are too long");
    }
    explicit_bzero(plain, sizeof(plain));
    explicit_bzero(encoded, sizeof(encoded));
    return fits ? PROXY_MORE : -E2BIG;
}

int proxy_http_begin(struct proxy *proxy, struct evbuffer *out)
{
    const struct config_proxy *config = proxy->config;
    bool bracket = strchr(proxy->host, ':');
    bool has_host = false;
    char target[300];
    int result = PROXY_MORE;

    snprintf(target, sizeof(target), "%s%.255s%s:%u", bracket ? "[" : "", proxy->host,
             bracket ? "]" : "", proxy->port);
    evbuffer_add_printf(out, "CONNECT %s HTTP/%s\r\n", target, config->http_version);
    for (unsigned i = 0; i < config->http_headers.count; i++) {
        has_host |= strncasecmp(config->http_headers.items[i], "Host:", 5) == 0;
        evbuffer_add_printf(out, "%s\r\n", config->http_headers.items[i]);
    }
    if (!has_host)
        evbuffer_add_printf(out, "Host: %s\r\n", target);
    if (config->http_agent)
        evbuffer_add_printf(out, "User-Agent: %s\r\n", config->http_agent);

    if (config->auth == PROXY_AUTH_BASIC && proxy->scheme == HTTP_NO_SCHEME)
        proxy->scheme = HTTP_BASIC;
    if (proxy->username && proxy->scheme == HTTP_BASIC)
        result = add_basic(proxy, out);
    else if (proxy->username && proxy->scheme == HTTP_DIGEST)
        add_digest(proxy, target, out);
    evbuffer_add(out, "\r\n", 2);
    return result;
}

// The best scheme that the headers offer and we have. Keeps the parameters of Digest.
static enum http_scheme best_scheme(struct proxy *proxy, char *headers)
{
    static const char name[] = "Proxy-Authenticate:";
    enum http_scheme best = HTTP_NO_SCHEME;
    char *line;
    bool session;

    while ((line = strsep(&headers, "\r\n"))) {
        if (strncasecmp(line, name, strlen(name)) != 0)
            continue;
        line += strlen(name) + strspn(line + strlen(name), BLANKS);
        if (strncasecmp(line, "Basic", 5) == 0)
            best = HTTP_BASIC;
        if (strncasecmp(line, "Digest ", 7) == 0 && strlen(line) < sizeof(proxy->challenge) &&
            digest_of(line + 7, &session)) {
            memcpy(proxy->challenge, line + 7, strlen(line + 7) + 1);
            return HTTP_DIGEST;
        }
    }
    return best;
}

static int read_challenge(struct proxy *proxy, char *headers)
{
    enum config_proxy_auth allowed = proxy->config->auth;
    enum http_scheme offered = best_scheme(proxy, headers);

    if (allowed == PROXY_AUTH_NONE)
        log_error("The HTTP proxy wants authentication: give http-proxy a file, or `auto`");
    else if (offered == HTTP_NO_SCHEME)
        log_error("The HTTP proxy offers neither Basic nor Digest authentication");
    else if (offered <= proxy->scheme)
        log_error("The HTTP proxy refused our user name and password");
    else if (offered == HTTP_BASIC && allowed == PROXY_AUTH_AUTO_NCT)
        log_error("The HTTP proxy wants the password in clear text, which auto-nct forbids");
    else {
        proxy->scheme = offered;
        return PROXY_AGAIN;
    }
    return -EACCES;
}

int proxy_http_read(struct proxy *proxy)
{
    const char *end = proxy->reply + proxy->size;
    char *headers = proxy->reply;
    const char *status, *code;
    long number;

    if (proxy->size == 5 && memcmp(proxy->reply, "HTTP/", 5) != 0) {
        log_error("The proxy's reply is not HTTP");
        return -EPROTO;
    }
    if (proxy->size < 5 || (memcmp(end - 2, "\n\n", 2) != 0 && memcmp(end - 3, "\n\r\n", 3) != 0))
        return PROXY_MORE;

    status = strsep(&headers, "\r\n");
    code = strchr(status, ' ');
    number = code ? strtol(code, NULL, 10) : 0;
    if (number / 100 == 2)
        return PROXY_DONE;
    if (number == 407)
        return read_challenge(proxy, headers);
    log_error("The HTTP proxy refused the request: %.200s", status);
    return -ECONNREFUSED;
}
