// Who is in charge of this host's name servers.
#pragma once

struct words;

// Claims store these numbers.
enum dns_manager {
    MANAGER_NONE, // the resolver is that of another network namespace, and must be left alone
    MANAGER_FILE,
    MANAGER_RESOLVCONF,
    MANAGER_RESOLVED,
};

// `lines` are the resolver's file's own.
enum dns_manager manager_find(const struct words *lines);
const char *manager_name(enum dns_manager manager);
