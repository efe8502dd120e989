// Between the supervisor and penstock-dns. That process outlives an upgrade, so these messages,
// like the marks that it leaves on the host, never change: add another type instead.
#pragma once

#include <net/if.h>
#include <stdint.h>

#define DNS_RESOLVER_FILE "/etc/resolv.conf"
#define DNS_FILE_MARK "#penstock"      // starts each line of its own there
#define DNS_CLAIMS "/run/penstock-dns" // a file for each device whose name servers are in use
#define DNS_PROGRAM_SECONDS 30         // for each program that it runs

enum {
    MSG_DNS_SET = 0x600, // msg_dns_set; replaces what was set before
    MSG_DNS_DONE,        // no body; the answer, whatever came of it
};

// The tail is the words of any dns-updown command, and then the dns_* variables, each with a NUL.
// With no variables, all is undone. So it is when the channel closes.
struct msg_dns_set {
    char device[IFNAMSIZ];
    uint32_t ifindex;
    uint32_t command_size;
    uint32_t has_run; // the command has had its dns-up, from a process that has died since
};
