// Helper directives, defaults, and the checks that span several directives.
#include "common/util.h"
#include "tests/unit/config_asserts.h"

#define assert_address(addr, expected) assert_string_equal(ip_text(&(addr)).text, expected)
#define STATIC_KEY "dev tun\nsecret any.pem\n"

static void server_expands_by_topology(void **state)
{
    static const char *const cases[][5] = {
        {TEXT_SERVER, "10.8.0.2", "10.8.0.4", "10.8.0.251", "route 10.8.0.1,topology net30"},
        {TEXT_SERVER "client-to-client", "10.8.0.2", "10.8.0.4", "10.8.0.251",
         "route 10.8.0.0 255.255.255.0,topology net30"},
        {TEXT_SERVER "server 10.8.0.0 255.255.255.248\ntopology p2p", "10.8.0.2", "10.8.0.4",
         "10.8.0.7", "topology p2p"},
        {TEXT_SERVER "topology subnet\npush a", "255.255.255.0", "10.8.0.2", "10.8.0.254",
         "a,route-gateway 10.8.0.1,topology subnet"},
        {TEXT_SERVER "dev tap3", "255.255.255.0", "10.8.0.2", "10.8.0.254",
         "route-gateway 10.8.0.1"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct config *config = load(cases[i][0]);
        char pushes[256];

        snprintf(pushes, sizeof(pushes), "%s,ping 10,ping-restart 60", cases[i][4]);
        assert_address(config->tunnel.ifconfig_local, "10.8.0.1");
        assert_address(config->tunnel.ifconfig_remote_netmask, cases[i][1]);
        assert_address(config->server.pool_start, cases[i][2]);
        assert_address(config->server.pool_end, cases[i][3]);
        assert_string_equal(joined(&config->server.push), pushes);
        assert_int_equal(config->timers.ping_restart, 120);
        config_free(config);
    }
}

static void server_ipv6_and_server_bridge_expand(void **state)
{
    struct config *wide = load(TEXT_SERVER "server-ipv6 fd00::/64");
    struct config *narrow = load(TEXT_SERVER "server-ipv6 fd00::/112");
    struct config *bridge =
        load("dev tap\nserver-bridge 10.0.0.4 255.255.255.0 10.0.0.128 10.0.0.254\n" TEXT_KEYS);
    struct config *dhcp = load("dev br-vpn\ndev-type tap\nserver-bridge\n" TEXT_KEYS);

    assert_string_equal(prefix_text(&wide->tunnel.ifconfig_ipv6_local).text, "fd00::1/64");
    assert_address(wide->server.pool_ipv6.addr, "fd00::1000");
    assert_address(narrow->server.pool_ipv6.addr, "fd00::2");
    assert_address(bridge->server.pool_start, "10.0.0.128");
    assert_false(ip_is_set(&bridge->tunnel.ifconfig_local));
    assert_string_equal(joined(&bridge->server.push), "route-gateway 10.0.0.4");
    assert_string_equal(joined(&dhcp->server.push), "route-gateway dhcp");
    config_free(wide);
    config_free(narrow);
    config_free(bridge);
    config_free(dhcp);
}

static void mssfix_has_its_defaults(void **state)
{
    static const struct {
        const char *text;
        int size;
        enum config_size_kind kind;
    } cases[] = {
        {TEXT_CLIENT, 1492, SIZE_MTU},
        {TEXT_CLIENT "tun-mtu 1420", 1420, SIZE_FIXED},
        {TEXT_CLIENT "mssfix\nfragment 1300", 1300, SIZE_MTU},
        {TEXT_CLIENT "mssfix 1400", 1400, SIZE_PAYLOAD},
        {TEXT_CLIENT "mssfix 1400 fixed\nfragment 0", 1400, SIZE_FIXED},
        {TEXT_CLIENT "max-packet-size 1200", 1200, SIZE_MTU},
        {TEXT_CLIENT "mssfix 0", 0, SIZE_PAYLOAD},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct config *config = load(cases[i].text);

        assert_int_equal(config->link.mssfix, cases[i].size);
        assert_int_equal(config->link.mssfix_kind, cases[i].kind);
        config_free(config);
    }
}

// The sizes are those of the devices that OpenVPN 2.6.14 makes.
static void link_mtu_gives_the_same_device_as_openvpn(void **state)
{
    static const struct {
        const char *text;
        int mtu;
    } cases[] = {
        {TEXT_SERVER "link-mtu 1400", 1375},
        {TEXT_SERVER "link-mtu 1400\ncipher AES-256-GCM", 1351},
        {TEXT_SERVER "link-mtu 1400\ndev tap\ncipher AES-256-CBC\nauth SHA256", 1335},
        {STATIC_KEY "link-mtu 1400\ncipher AES-128-CBC\nfragment 1300", 1348},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct config *config = load(cases[i].text);

        assert_int_equal(config->link.tun_mtu, cases[i].mtu);
        config_free(config);
    }
}

static void remotes_take_settings_from_anywhere_in_the_file(void **state)
{
    struct config *config = load(TEXT_CLIENT "remote b 443 tcp6\nport 5\nexplicit-exit-notify");
    const struct config_link *links = config->connections.items;

    assert_int_equal(config->connections.count, 2);
    assert_int_equal(links[0].remote_port, 5);
    assert_int_equal(links[0].explicit_exit_notify, 1);
    assert_false(links[0].bind);
    assert_int_equal(links[1].remote_port, 443);
    assert_int_equal(links[1].transport, TRANSPORT_TCP_CLIENT);
    assert_int_equal(links[1].family, AF_INET6);
    assert_int_equal(links[1].explicit_exit_notify, 0);
    assert_int_equal(config->timers.ping_restart, 120);
    config_free(config);
}

static void blocks_inherit_what_precedes_them_and_keys(void **state)
{
    struct config *config =
        load("client\ndev tun\nrport 7\n"
             "<connection>\nremote a\ntun-mtu 1400\n</connection>\n"
             "<connection>\nremote b\n<tls-crypt>\n" TEXT_PEM "</tls-crypt>\n</connection>\n"
             "rport 8\ntls-auth [inline] 1\n<tls-auth>\n" TEXT_PEM "</tls-auth>\n" TEXT_KEYS);
    const struct config_link *links = config->connections.items;

    assert_int_equal(links[0].tun_mtu, 1400);
    assert_int_equal(links[1].tun_mtu, 1500);
    assert_int_equal(links[1].remote_port, 7);
    assert_string_equal((const char *)links[0].tls_auth.data, TEXT_PEM);
    assert_int_equal(links[0].key_direction, KEY_DIRECTION_INVERSE);
    assert_null(links[1].tls_auth.data);
    assert_non_null(links[1].tls_crypt.data);
    assert_true(says(config, LEVEL_WARNING, "rport: has no effect on the <connection> blocks"));
    config_free(config);
}

static void a_blocks_proxy_headers_are_its_own(void **state)
{
    struct config *config =
        load("client\ndev tun\nproto tcp\nhttp-proxy-option CUSTOM-HEADER All 1\n"
             "<connection>\nremote a\nhttp-proxy one 80\n"
             "http-proxy-option CUSTOM-HEADER Key one\n</connection>\n"
             "<connection>\nremote b\nhttp-proxy two 80\n"
             "http-proxy-option CUSTOM-HEADER Key two\n</connection>\n" TEXT_KEYS);
    const struct config_link *links = config->connections.items;

    assert_string_equal(joined(&links[0].proxy.http_headers), "All: 1,Key: one");
    assert_string_equal(joined(&links[1].proxy.http_headers), "All: 1,Key: two");
    config_free(config);
}

static void weak_ciphers_are_used_only_when_asked_for(void **state)
{
    static const struct {
        const char *text, *list;
        bool fallback;
    } cases[] = {
        {TEXT_SERVER "cipher BF-CBC", "AES-256-GCM:AES-128-GCM:CHACHA20-POLY1305", false},
        {TEXT_SERVER "ncp-ciphers aes-128-gcm:?BF-CBC:?SEED-CBC", "AES-128-GCM", false},
        {TEXT_SERVER "data-ciphers BF-CBC:none\nproviders legacy default", "BF-CBC:none", false},
        {TEXT_SERVER "data-ciphers AES256\ndata-ciphers-fallback AES-128-CBC", "AES-256-CBC", true},
        {TEXT_SERVER "data-ciphers AES-128-GCM\ncipher AES-128-CBC\ncompat-mode 2.4.0",
         "AES-128-GCM:AES-128-CBC", false},
        {TEXT_SERVER "cipher AES-128-CBC\nncp-disable", "AES-128-CBC", true},
        {"dev tun\ntls-server\ndata-ciphers AES-128-GCM\ncipher AES-128-CBC\n" TEXT_KEYS,
         "AES-128-GCM", true},
        {"dev tun\ntls-server\ndata-ciphers AES-128-GCM\n" TEXT_KEYS, "AES-128-GCM", false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        struct config *config = load(cases[i].text);

        assert_string_equal(config->data.ciphers_text, cases[i].list);
        assert_int_equal(config->data.has_fallback, cases[i].fallback);
        assert_int_equal(says(config, LEVEL_WARNING, "INSECURE"),
                         strstr(cases[i].list, "BF") != NULL);
        config_free(config);
    }
}

static void contradictions_are_refused(void **state)
{
    static const char *const cases[][2] = {
        {TEXT_KEYS "client\nremote a\ndev vpn", "add dev-type"},
        {"dev tun\nifconfig 10.0.0.1 10.0.0.2", "no tunnel without keys"},
        {TEXT_SERVER "client", "a server cannot have client"},
        {TEXT_SERVER "server 10.8.0.1 255.255.255.0", "10.8.0.0 is"},
        {TEXT_SERVER "server 10.0.0.0 255.0.0.0", "between /16 and /29"},
        {TEXT_SERVER "ping 5", "keepalive: cannot be used with ping"},
        {TEXT_SERVER "verify-client-cert none", "needs auth-user-pass-verify"},
        {TEXT_SERVER "tls-auth any.pem\ntls-crypt any.pem", "not both"},
        {TEXT_SERVER "data-ciphers BF-CBC", "providers legacy default"},
        {TEXT_SERVER "data-ciphers AES-256-GCM:ROT13", "'ROT13' is not a cipher"},
        {TEXT_SERVER "allow-compression no\ncompress lz4", "compression is not allowed"},
        {TEXT_SERVER "proto tcp\nfragment 1300", "only over UDP"},
        {TEXT_SERVER "dataplane-cores 3-1", "not between 3"},
        {TEXT_SERVER "flow-offload eth0\ndataplane socket", "cannot work with 'dataplane socket'"},
        {TEXT_SERVER "flow-offload eth0\ndev tap", "needs 'dev tun'"},
        {TEXT_CLIENT "client-to-client", "works only on a server"},
        {TEXT_CLIENT "http-proxy a 80", "needs 'proto tcp-client'"},
        {TEXT_CLIENT "management-hold", "needs 'management'"},
        {"client\ndev tun\nremote a\ncert any.pem\nkey any.pem", "there is no ca"},
        {STATIC_KEY, "needs a cipher"},
        {STATIC_KEY "cipher AES-256-GCM", "a static key cannot be used with"},
        {STATIC_KEY "cipher AES-256-CBC\nproto tcp", "ambiguous"},
        {STATIC_KEY "cipher AES-256-CBC\nremote-cert-tls server",
         "cannot be used with a static key"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

static void commands_and_the_dataplane_are_split(void **state)
{
    struct config *config = load(
        TEXT_SERVER "up \"./up.sh 'a b' c\"\nplugin p.so \"login USER\"\nplugin q.so \"a b\" c\n"
                    "dataplane-cores 2-4,2\nbypass eth1 10.1.2.3/16\n"
                    "flow-offload eth0\nflow-offload wan\nflow-offload eth0\n"
                    "dpdk-port wan net_memif0,role=server 192.0.2.1/24");
    const struct config_command *up = &config->hooks.scripts[SCRIPT_UP],
                                *plugins = config->hooks.plugins.items;

    assert_string_equal(joined(&(struct config_strings){up->argv, up->argc}), "./up.sh,a b,c");
    assert_string_equal(joined(&(struct config_strings){plugins[0].argv, plugins[0].argc}),
                        "p.so,login,USER");
    assert_string_equal(joined(&(struct config_strings){plugins[1].argv, plugins[1].argc}),
                        "q.so,a b,c");
    assert_int_equal(config->dataplane.cores.count, 4);
    assert_memory_equal(config->dataplane.cores.items, ((int[]){2, 3, 4, 2}), 4 * sizeof(int));
    assert_string_equal(prefix_text(&config->dataplane.bypass.items[0].prefix).text, "10.1.0.0/16");
    assert_int_equal(config->dataplane.flow_offload.count, 2);
    assert_string_equal(config->dataplane.flow_offload.items[1], "wan");
    assert_string_equal(prefix_text(config->dataplane.dpdk_ports.items[0].addresses.items).text,
                        "192.0.2.1/24");
    config_free(config);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(server_expands_by_topology),
        cmocka_unit_test(server_ipv6_and_server_bridge_expand),
        cmocka_unit_test(mssfix_has_its_defaults),
        cmocka_unit_test(link_mtu_gives_the_same_device_as_openvpn),
        cmocka_unit_test(remotes_take_settings_from_anywhere_in_the_file),
        cmocka_unit_test(blocks_inherit_what_precedes_them_and_keys),
        cmocka_unit_test(a_blocks_proxy_headers_are_its_own),
        cmocka_unit_test(weak_ciphers_are_used_only_when_asked_for),
        cmocka_unit_test(contradictions_are_refused),
        cmocka_unit_test(commands_and_the_dataplane_are_split),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
