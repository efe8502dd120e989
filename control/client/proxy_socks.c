// RFC 1928, with the passwords of RFC 1929.
#include "control/client/proxy.h"

#include <errno.h>
#include <event2/buffer.h>

#include "common/log.h"
#include "common/util.h"

#define SOCKS_VERSION 5
#define PASSWORD_VERSION 1

enum {
    STEP_METHOD,
    STEP_PASSWORD,
    STEP_REQUEST
};
enum {
    METHOD_NONE = 0,
    METHOD_PASSWORD = 2
};
enum {
    COMMAND_CONNECT = 1,
    COMMAND_UDP_ASSOCIATE = 3
};
enum {
    TYPE_IPV4 = 1,
    TYPE_NAME = 3,
    TYPE_IPV6 = 4
};

static size_t write_endpoint(uint8_t *to, const struct endpoint *endpoint)
{
    unsigned size = ip_size(&endpoint->addr);

    to[0] = ip_is_v4(&endpoint->addr) ? TYPE_IPV4 : TYPE_IPV6;
    memcpy(to + 1, ip_bytes(&endpoint->addr), size);
    store_be16(to + 1 + size, endpoint->port);
    return 1 + size + 2;
}

size_t socks_udp_header(uint8_t header[SOCKS_UDP_HEADER_MAX], const struct endpoint *peer)
{
    memset(header, 0, 3);
    return 3 + write_endpoint(header + 3, peer);
}

static int add_string(struct evbuffer *out, const char *text, const char *what)
{
    size_t length = strlen(text);

    if (length > UINT8_MAX) {
        log_error("SOCKS cannot carry a %s of more than 255 bytes", what);
        return -E2BIG;
    }
    evbuffer_add(out, &(uint8_t){length}, 1);
    evbuffer_add(out, text, length);
    return PROXY_MORE;
}

static int send_password(struct proxy *proxy, struct evbuffer *out)
{
    int error;

    proxy->step = STEP_PASSWORD;
    evbuffer_add(out, &(uint8_t){PASSWORD_VERSION}, 1);
    error = add_string(out, proxy->username, "user name");
    return error < 0 ? error : add_string(out, proxy->password, "password");
}

static int send_request(struct proxy *proxy, struct evbuffer *out)
{
    uint8_t head[] = {SOCKS_VERSION, proxy->udp ? COMMAND_UDP_ASSOCIATE : COMMAND_CONNECT, 0};
    uint8_t address[SOCKS_UDP_HEADER_MAX];
    // Behind NAT we cannot know where our datagrams will seem to come from; zeros say so.
    struct endpoint target = {.addr = ip_from_v4(0), .port = proxy->udp ? 0 : proxy->port};
    int error;

    proxy->step = STEP_REQUEST;
    evbuffer_add(out, head, sizeof(head));
    if (proxy->udp || ip_parse(&target.addr, proxy->host) == 0) {
        evbuffer_add(out, address, write_endpoint(address, &target));
        return PROXY_MORE;
    }
    evbuffer_add(out, &(uint8_t){TYPE_NAME}, 1);
    error = add_string(out, proxy->host, "host name");
    store_be16(address, proxy->port);
    evbuffer_add(out, address, 2);
    return error;
}

int proxy_socks_begin(struct proxy *proxy, struct evbuffer *out)
{
    uint8_t greeting[] = {SOCKS_VERSION, proxy->username ? 2 : 1, METHOD_NONE, METHOD_PASSWORD};

    evbuffer_add(out, greeting, 2 + greeting[1]);
    return PROXY_MORE;
}

static int refused(unsigned code)
{
    static const char *const causes[] = {
        [1] = "general failure",       [2] = "not allowed by its rules",
        [3] = "network unreachable",   [4] = "host unreachable",
        [5] = "connection refused",    [6] = "TTL expired",
        [7] = "command not supported", [8] = "address type not supported",
    };

    log_error("The SOCKS proxy refused the request: %s",
              code < ARRAY_SIZE(causes) ? causes[code] : "unknown cause");
    return -ECONNREFUSED;
}

static int malformed(void)
{
    log_error("The proxy's reply is not SOCKS 5");
    return -EPROTO;
}

static int read_bound_address(struct proxy *proxy, const uint8_t *reply)
{
    unsigned type = reply[3];
    size_t length;

    if (reply[0] != SOCKS_VERSION)
        return malformed();
    if (reply[1] != 0)
        return refused(reply[1]);
    if (proxy->size < 5)
        return PROXY_MORE;
    if (type != TYPE_IPV4 && type != TYPE_IPV6 && (type != TYPE_NAME || proxy->udp))
        return malformed();
    length = type == TYPE_IPV4 ? 4 : type == TYPE_IPV6 ? 16 : 1U + reply[4];
    if (proxy->size < 4 + length + 2)
        return PROXY_MORE;

    proxy->relay = (struct endpoint){.port = load_be16(reply + 4 + length)};
    if (type == TYPE_IPV6 || (type == TYPE_IPV4 && load_be32(reply + 4) != 0))
        proxy->relay.addr = ip_from_bytes(type == TYPE_IPV4 ? AF_INET : AF_INET6, reply + 4);
    return proxy->udp && !proxy->relay.port ? malformed() : PROXY_DONE;
}

int proxy_socks_read(struct proxy *proxy, struct evbuffer *out)
{
    const uint8_t *reply = (const uint8_t *)proxy->reply;

    if (proxy->size < 2)
        return PROXY_MORE;
    if (proxy->step == STEP_REQUEST)
        return read_bound_address(proxy, reply);

    proxy->size = 0;
    if (proxy->step == STEP_PASSWORD) {
        if (reply[1] == 0)
            return send_request(proxy, out);
        log_error("The SOCKS proxy refused our user name and password");
        return -EACCES;
    }
    if (reply[0] != SOCKS_VERSION)
        return malformed();
    if (reply[1] == METHOD_NONE)
        return send_request(proxy, out);
    if (reply[1] == METHOD_PASSWORD && proxy->username)
        return send_password(proxy, out);
    log_error("The SOCKS proxy wants %s", proxy->username
                                              ? "a kind of authentication other than a password"
                                              : "authentication, and socks-proxy names no file");
    return -EACCES;
}
