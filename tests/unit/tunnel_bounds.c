// What adds up over a long life: a peer's variables, and the numbers of TCP streams.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "control/tunnel/internal.h"
#include "control/tunnel/tunnel.h"
#include "tests/unit/session_pair.h"

static struct control owner;

int udp_send(struct control *control, const void *data, size_t size, const struct endpoint *to,
             const struct endpoint *from)
{
    return 0;
}

bool udp_is_open(const struct control *control)
{
    return true;
}

static void on_login(struct tunnel *tunnel, uint32_t attempt)
{
}

static const struct tunnel_ops ops = {.login = on_login};

static int open_control(void **state)
{
    owner = (struct control){.base = event_base_new()};
    owner.tunnels = calloc(1, sizeof(*owner.tunnels));
    return 0;
}

static int close_control(void **state)
{
    event_base_free(owner.base);
    free(owner.tunnels);
    return 0;
}

// No hook runs with a set that has overflowed, not even client-disconnect.
static void renegotiations_do_not_pile_up_peer_info(void **state)
{
    struct pair *pair = pair_open("script-security 2\nclient-disconnect /bin/true\n", "");
    struct tunnel *tunnel = tunnel_new(&owner, pair->server.config, &ops, NULL);
    char info[8192], *own_info = pair->client.params.info;

    owner.config = pair->server.config;
    pair->client.params.info = info;
    variables_set(&tunnel->variables, "username", "alice");
    for (unsigned key = 1; key <= 12; key++) {
        for (int line = 0, at = 0; line < 32; line++)
            at += snprintf(info + at, sizeof(info) - at, "%s_%u_%d=%0200d\n",
                           line % 2 ? "IV" : "UV", key, line, 0);
        session_renegotiate(pair->client.session);
        pair_run(pair, 70000);
        assert_int_equal(pair->server.logins, key);
        tunnel->session = pair->server.session;
        tunnel_check_login(tunnel);
    }
    assert_false(tunnel->variables.failed);
    assert_non_null(variables_get(&tunnel->variables, "IV_12_31"));
    assert_null(variables_get(&tunnel->variables, "UV_11_0"));
    assert_null(variables_get(&tunnel->variables, "IV_11_1"));
    assert_string_equal(variables_get(&tunnel->variables, "username"), "alice");

    tunnel->session = NULL;
    tunnel_free(tunnel);
    pair->client.params.info = own_info;
    pair_close(pair);
}

static struct tunnel *tunnel_with_stream(void)
{
    struct tunnel *tunnel = tunnel_new(&owner, NULL, &ops, NULL);
    struct endpoint address = {.addr = ip_from_v4(0xc0000202), .port = 40000};

    tunnel_use_udp(tunnel, &address, &address);
    assert_int_equal(tunnel_use_stream(tunnel, socket(AF_UNIX, SOCK_STREAM, 0)), 0);
    return tunnel;
}

// The supervisor ends a control process that gives a stream the number 0, or one that is in use.
static void stream_numbers_wrap_around_those_in_use(void **state)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    owner.ipc = ipc_open(owner.base, ends[0], NULL, NULL);

    struct tunnel *oldest = tunnel_with_stream();

    owner.tunnels->last_stream = UINT32_MAX;

    struct tunnel *newest = tunnel_with_stream();

    assert_int_equal(oldest->peer.stream, 1);
    assert_int_equal(newest->peer.stream, 2);
    assert_ptr_equal(tunnel_find_stream(&owner, 2), newest);
    tunnel_free(oldest);
    tunnel_free(newest);
    ipc_close(owner.ipc);
    close(ends[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renegotiations_do_not_pile_up_peer_info),
        cmocka_unit_test(stream_numbers_wrap_around_those_in_use),
    };

    return cmocka_run_group_tests(tests, open_control, close_control);
}
