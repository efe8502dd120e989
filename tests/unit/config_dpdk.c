// The directives of DPDK ports.
#include "tests/unit/config_asserts.h"

#include "common/messages/msg_dpdk.h"
#include "common/util.h"

#define PORT TEXT_SERVER "dpdk-port wan0 0000:3b:00.0 192.0.2.1/24 2001:db8::1/64\n"

static void bonds_and_gateways_are_read(void **state)
{
    struct config *config = load(PORT "dpdk-bond lan0 802.3ad 3b:00.1 5e:00.1,x=1 10.0.0.2/32\n"
                                      "dpdk-gateway wan0 FE80::1%wan0 192.0.2.254\n"
                                      "dpdk-gateway lan0 10.0.0.1\n"
                                      "dpdk-bond lan1 Active-Backup net_null0 net_null1");
    const struct config_dpdk_port *ports = config->dataplane.dpdk_ports.items;

    assert_int_equal(ports[0].bond, BOND_NONE);
    assert_string_equal(ip_text(&ports[0].gateways[0]).text, "192.0.2.254");
    assert_string_equal(ip_text(&ports[0].gateways[1]).text, "fe80::1");
    assert_int_equal(ports[1].bond, BOND_LACP);
    assert_string_equal(ports[1].devices[1], "5e:00.1,x=1");
    assert_int_equal(ports[1].addresses.count, 1);
    assert_false(ip_is_set(&ports[1].gateways[1]));
    assert_int_equal(ports[2].bond, BOND_ACTIVE_BACKUP);
    assert_false(says(config, LEVEL_WARNING, "in no network"));
    config_free(config);

    config = load(PORT "dpdk-gateway wan0 192.0.3.254");
    assert_true(says(config, LEVEL_WARNING, "192.0.3.254 is in no network of wan0"));
    config_free(config);
}

static void mistakes_are_named(void **state)
{
    static const char *const cases[][2] = {
        {PORT "dpdk-port wan0 3b:00.1", "an earlier port has this name"},
        {PORT "dpdk-port wan1 3B:00.0,x=1", "named twice"},
        {PORT "dpdk-port b net_bonding0,mode=4,slave=3b:00.1", "write 'dpdk-bond b "},
        {PORT "dpdk-bond b lacp 3b:00.1 3b:00.1", "named twice"},
        {PORT "dpdk-bond b lacp 3b:00.1 10.0.0.1/24", "is an address"},
        {PORT "dpdk-bond b lacp 3b:00.1 3b:00.2 3b:00.3", "a bond has two devices"},
        {PORT "dpdk-bond b lacp 3b:00.1", "DEVICE DEVICE"},
        {PORT "dpdk-bond b balance-rr 3b:00.1 3b:00.2", "not one of active-backup|lacp"},
        {PORT "dpdk-gateway wan1 192.0.2.254", "no earlier dpdk-port"},
        {PORT "dpdk-gateway wan0 192.0.2.1", "own address"},
        {PORT "dpdk-gateway wan0 192.0.2.254/24", "not a router's address"},
        {PORT "dpdk-gateway wan0 0.0.0.0", "not a router's address"},
        {PORT "dpdk-gateway wan0 ff02::2", "not a router's address"},
        {PORT "dpdk-gateway wan0 fe80::1%eth0", "not a router's address"},
        {PORT "dpdk-gateway wan0 192.0.2.253 192.0.2.254", "an IPv4 gateway already"},
        {PORT "dpdk-port b 3b:00.1 10.0.0.2/24\ndpdk-gateway b fe80::1", "no IPv6 address"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_refused(cases[i][0], cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bonds_and_gateways_are_read),
        cmocka_unit_test(mistakes_are_named),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
