#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>
#include <errno.h>
#include <netinet/in.h>

#include "common/address.h"

// CVE-2025-12106
static void family_and_size_are_checked_before_copying(void **state)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_addr = {htonl(0xc0000201)}};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    struct sockaddr_storage other = {.ss_family = AF_UNIX};
    struct endpoint endpoint;

    assert_int_equal(endpoint_from_sockaddr(&endpoint, &v6, sizeof(v6)), 0);
    assert_string_equal(ip_text(&endpoint.addr).text, "::1");
    assert_int_equal(endpoint_from_sockaddr(&endpoint, &v4, sizeof(v4)), 0);
    assert_int_equal(endpoint_from_sockaddr(&endpoint, &v4, sizeof(v4) - 1), -EAFNOSUPPORT);
    assert_int_equal(endpoint_from_sockaddr(&endpoint, &other, sizeof(other)), -EAFNOSUPPORT);
    v4.sin_family = AF_INET6;
    assert_int_equal(endpoint_from_sockaddr(&endpoint, &v4, sizeof(v4)), -EAFNOSUPPORT);
    assert_string_equal(ip_text(&endpoint.addr).text, "192.0.2.1");
}

static void a_prefix_length_must_suit_the_family(void **state)
{
    struct ip_prefix prefix;

    assert_int_equal(prefix_parse(&prefix, "192.0.2.0/32"), 0);
    assert_int_equal(prefix_parse(&prefix, "2001:db8::/33"), 0);
    assert_true(prefix_parse(&prefix, "192.0.2.0/33") < 0);
    assert_true(prefix_parse(&prefix, "2001:db8::/129") < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(family_and_size_are_checked_before_copying),
        cmocka_unit_test(a_prefix_length_must_suit_the_family),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
