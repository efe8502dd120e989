#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <event2/buffer.h>

#include "config/config.h"
#include "control/client/proxy.h"

#define FEED(text) feed(text, sizeof(text) - 1)
#define ASSERT_SENT(text) assert_sent(text, sizeof(text) - 1)
#define DEMAND "HTTP/1.1 407 No\r\nproxy-authenticate: "

static struct config_proxy config;
static struct proxy proxy;
static struct evbuffer *out;

static void begin(enum config_proxy_kind kind, enum config_proxy_auth auth, bool udp)
{
    config = (struct config_proxy){.kind = kind, .auth = auth, .http_version = "1.0"};
    proxy = (struct proxy){.config = &config, .host = "vpn.example", .port = 443, .udp = udp};
    if (auth != PROXY_AUTH_NONE) {
        proxy.username = "al";
        proxy.password = "pw";
    }
    evbuffer_drain(out, SIZE_MAX);
    assert_int_equal(proxy_begin(&proxy, out), PROXY_MORE);
}

// The verdict must come with the last byte, or the tunnel's own bytes would be eaten.
static int feed(const char *bytes, size_t size)
{
    int result = PROXY_MORE;

    for (size_t i = 0; i < size; i++) {
        assert_int_equal(result, PROXY_MORE);
        result = proxy_take(&proxy, bytes[i], out);
    }
    return result;
}

static void assert_sent(const char *bytes, size_t size)
{
    assert_int_equal(evbuffer_get_length(out), size);
    assert_memory_equal(evbuffer_pullup(out, -1), bytes, size);
    evbuffer_drain(out, size);
}

static const char *next_request(void)
{
    evbuffer_drain(out, SIZE_MAX);
    assert_int_equal(proxy_begin(&proxy, out), PROXY_MORE);
    evbuffer_add(out, "", 1);
    return (const char *)evbuffer_pullup(out, -1);
}

static void http_connects(void **state)
{
    begin(PROXY_HTTP, PROXY_AUTH_BASIC, false);
    ASSERT_SENT("CONNECT vpn.example:443 HTTP/1.0\r\nHost: vpn.example:443\r\n"
                "Proxy-Authorization: Basic YWw6cHc=\r\n\r\n");
    assert_int_equal(FEED("HTTP/1.0 200 OK\r\nVia: x\r\n\r\n"), PROXY_DONE);
    begin(PROXY_HTTP, PROXY_AUTH_NONE, false);
    assert_int_equal(FEED("HTTP/1.0 200\n\n"), PROXY_DONE);
}

static void http_sends_a_password_only_as_allowed(void **state)
{
    begin(PROXY_HTTP, PROXY_AUTH_AUTO_NCT, false);
    assert_null(strstr(next_request(), "Authorization"));
    assert_int_equal(FEED(DEMAND "Basic realm=x\r\n\r\n"), -EACCES);

    begin(PROXY_HTTP, PROXY_AUTH_AUTO, false);
    assert_int_equal(FEED(DEMAND "Basic realm=x\r\nProxy-Authenticate: Digest realm=\"r\", "
                                 "nonce=\"a\\\"b\"\r\n\r\n"),
                     PROXY_AGAIN);
    assert_non_null(strstr(next_request(), "Digest username=\"al\", realm=\"r\", "
                                           "nonce=\"a\\\"b\", uri=\"vpn.example:443\""));
    // Once Digest has been tried, there is no way down to clear text.
    assert_int_equal(FEED(DEMAND "Basic realm=x\r\n\r\n"), -EACCES);

    begin(PROXY_HTTP, PROXY_AUTH_AUTO, false);
    assert_int_equal(FEED(DEMAND "NTLM\r\n\r\n"), -EACCES);
}

static void http_refuses_bad_replies(void **state)
{
    int result = PROXY_MORE;
    size_t taken = 0;

    begin(PROXY_HTTP, PROXY_AUTH_NONE, false);
    assert_int_equal(FEED("SSH-2"), -EPROTO);
    begin(PROXY_HTTP, PROXY_AUTH_NONE, false);
    assert_int_equal(FEED("HTTP/1.1\r\n 200\r\n\r\n"), -ECONNREFUSED);
    begin(PROXY_HTTP, PROXY_AUTH_NONE, false);
    FEED("HTTP/1.1 200 ");
    while (result == PROXY_MORE && taken++ < PROXY_REPLY_MAX)
        result = FEED("x");
    assert_int_equal(result, -EMSGSIZE);
}

static void socks_connects_with_a_password(void **state)
{
    begin(PROXY_SOCKS, PROXY_AUTH_BASIC, false);
    ASSERT_SENT("\5\2\0\2");
    assert_int_equal(FEED("\5\2"), PROXY_MORE);
    ASSERT_SENT("\1\2al\2pw");
    assert_int_equal(FEED("\1\0"), PROXY_MORE);
    ASSERT_SENT("\5\1\0\3\13vpn.example\1\273");
    assert_int_equal(FEED("\5\0\0\3\4host\0\1"), PROXY_DONE);
}

static void socks_learns_the_relay(void **state)
{
    begin(PROXY_SOCKS, PROXY_AUTH_NONE, true);
    assert_int_equal(FEED("\5\0"
                          "\5\0\0\1\300\0\2\7\4\1"),
                     PROXY_DONE);
    assert_string_equal(endpoint_text(&proxy.relay).text, "192.0.2.7:1025");
    begin(PROXY_SOCKS, PROXY_AUTH_NONE, true);
    assert_int_equal(FEED("\5\0"
                          "\5\0\0\1\0\0\0\0\4\1"),
                     PROXY_DONE);
    assert_false(ip_is_set(&proxy.relay.addr));
}

static void socks_refuses_bad_replies(void **state)
{
    begin(PROXY_SOCKS, PROXY_AUTH_NONE, false);
    assert_int_equal(FEED("\5\2"), -EACCES);
    begin(PROXY_SOCKS, PROXY_AUTH_BASIC, false);
    assert_int_equal(FEED("\5\2\1\1"), -EACCES);
    begin(PROXY_SOCKS, PROXY_AUTH_NONE, false);
    assert_int_equal(FEED("\5\0\5\377"), -ECONNREFUSED);
    begin(PROXY_SOCKS, PROXY_AUTH_NONE, false);
    assert_int_equal(FEED("\5\0\5\0\0\7\0"), -EPROTO);
    begin(PROXY_SOCKS, PROXY_AUTH_NONE, true);
    assert_int_equal(FEED("\5\0\5\0\0\3\377"), -EPROTO);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(http_connects),
        cmocka_unit_test(http_sends_a_password_only_as_allowed),
        cmocka_unit_test(http_refuses_bad_replies),
        cmocka_unit_test(socks_connects_with_a_password),
        cmocka_unit_test(socks_learns_the_relay),
        cmocka_unit_test(socks_refuses_bad_replies),
    };
    int failed;

    out = evbuffer_new();
    failed = cmocka_run_group_tests(tests, NULL, NULL);
    evbuffer_free(out);
    return failed;
}
