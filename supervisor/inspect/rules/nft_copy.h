// What has been read of nftables.
#pragma once

#include "supervisor/inspect/rules/rules.h"

struct nlmsghdr;

// Large sets in which no entry has a limit or a quota. It takes a look at every entry to know that.
struct plain_set;
struct hooked_device;

struct nftables {
    struct ruleset rules;
    const struct plain_set *plain_sets;
    const struct hooked_device *devices;
    unsigned owned;  // tables with an owner: those go when it ends, and the kernel says nothing
    size_t bytes;    // that the kernel sent
    bool forwarding; // it has the chains of IP's forward hook too
};

// Whether an announcement of the kernel's may give a set's entry a limit or a quota.
bool nftables_news_adds_meter(const struct nlmsghdr *news);
