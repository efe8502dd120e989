// What an operator is told when a NIC's driver will not take an XDP program.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include <errno.h>

#include "common/util.h"
#include "kernel/driver.h"

#define REFUSES "its driver refuses native XDP"

static void each_objection_gets_its_command(void **state)
{
    static const struct {
        struct driver driver;
        unsigned mtu;
        int error;
        const char *text;
    } rows[] = {
        {{"ena", .receive_queues = 8, .max_queues = 8, .combined = true},
         9001,
         0,
         REFUSES "; try `ethtool -L eth0 combined 4`, `ip link set eth0 mtu 3498`"},
        {{"ena", .receive_queues = 4, .max_queues = 8, .combined = true},
         3499,
         -EINVAL,
         REFUSES " (Invalid argument); try `ip link set eth0 mtu 3498`"},
        {{"gve", .receive_queues = 4, .max_queues = 4, .hardware_gro = true},
         1460,
         0,
         REFUSES "; try `ethtool -L eth0 rx 2 tx 2`, `ethtool -K eth0 rx-gro-hw off`"},
        {{"mlx5_core", .receive_queues = 8, .max_queues = 8, .lro = true},
         1500,
         0,
         REFUSES "; try `ethtool -K eth0 lro off`"},
        {{"tg3", .receive_queues = 4, .max_queues = 4},
         9000,
         -EOPNOTSUPP,
         "its driver has no native XDP"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        char text[160];

        driver_explain(&rows[i].driver, "eth0", rows[i].mtu, rows[i].error, text, sizeof(text));
        assert_string_equal(text, rows[i].text);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_objection_gets_its_command)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
