// The commands that decide a server's logins, and update or disconnect its clients.
#include <stdio.h>

#include "control/management/management.h"
#include "control/management/management_internal.h"

static void report(struct management *management, bool ok, const char *command)
{
    management_reply(management, ok ? "SUCCESS: %s command succeeded" : "ERROR: %s command failed",
                     command);
}

// Takes ADDRESS:PORT, with brackets around IPv6, after any "udp:" or "tcp:" of OpenVPN 2.7.
static void kill_address(struct management *management, const char *text)
{
    bool udp = strncmp(text, "udp:", 4) == 0, tcp = strncmp(text, "tcp:", 4) == 0;
    const char *start = udp || tcp ? text + 4 : text;
    const char *colon = strrchr(start, ':') ? strrchr(start, ':') : strchr(start, '\0');
    const char *digits = *colon ? colon + 1 : colon;
    bool brackets = *start == '[' && colon[-1] == ']';
    struct endpoint address = {0};
    char host[64];
    uint64_t port;

    snprintf(host, sizeof(host), "%.*s", (int)(colon - start) - 2 * brackets, start + brackets);
    if (ip_parse(&address.addr, host) != 0) {
        management_reply(management, "ERROR: error parsing IP address: %s", host);
        return;
    }
    if (!management_number(digits, UINT16_MAX, &port) || port == 0) {
        management_reply(management, "ERROR: port number is out of range: %s", digits);
        return;
    }
    address.port = (uint16_t)port;

    unsigned count = management->role->kill_address(management->role_arg, &address, !tcp, !udp);

    if (count)
        management_reply(management, "SUCCESS: %u client(s) at address %s killed", count, text);
    else
        management_reply(management, "ERROR: client at address %s not found", text);
}

void order_kill(struct management *management, const char *const *words)
{
    if (!management_supports(management, management->role->kill_name, words[0]))
        return;
    if (strchr(words[1], ':')) {
        kill_address(management, words[1]);
        return;
    }

    unsigned count = management->role->kill_name(management->role_arg, words[1]);

    if (count)
        management_reply(management, "SUCCESS: common name '%s' found, %u client(s) killed",
                         words[1], count);
    else
        management_reply(management, "ERROR: common name '%s' not found", words[1]);
}

// Reads CID, and KID if `kid` is not NULL. Replies and returns false if it cannot.
static bool read_ids(struct management *management, const char *const *words, uint64_t *cid,
                     uint32_t *kid)
{
    uint64_t number = 0;

    if (!management_number(words[1], UINT64_MAX, cid)) {
        management_reply(management, "ERROR: cannot parse CID");
        return false;
    }
    if (kid && !management_number(words[2], UINT32_MAX, &number)) {
        management_reply(management, "ERROR: cannot parse KID");
        return false;
    }
    if (kid)
        *kid = (uint32_t)number;
    return true;
}

void order_kill_id(struct management *management, const char *const *words)
{
    const struct management_role *role = management->role;
    uint64_t cid;

    if (read_ids(management, words, &cid, NULL) &&
        management_supports(management, role->client_kill, words[0]))
        report(management,
               role->client_kill(management->role_arg, cid, words[2] ? words[2] : "RESTART"),
               words[0]);
}

static void accept_client(struct management *management, const char *text)
{
    const struct management_role *role = management->role;

    if (management_supports(management, role->client_auth, "client-auth"))
        report(management,
               role->client_auth(management->role_arg, management->block_cid, management->block_kid,
                                 text),
               "client-auth");
}

void order_accept(struct management *management, const char *const *words)
{
    if (!read_ids(management, words, &management->block_cid, &management->block_kid))
        return;
    if (strcmp(words[0], "client-auth") == 0)
        management->block_done = accept_client;
    else
        accept_client(management, "");
}

void order_deny(struct management *management, const char *const *words)
{
    const struct management_role *role = management->role;
    uint64_t cid;
    uint32_t kid;

    if (read_ids(management, words, &cid, &kid) &&
        management_supports(management, role->client_deny, words[0]))
        report(management, role->client_deny(management->role_arg, cid, kid, words[3], words[4]),
               words[0]);
}

void order_keep_pending(struct management *management, const char *const *words)
{
    const struct management_role *role = management->role;
    uint64_t cid, seconds;
    uint32_t kid;

    if (!read_ids(management, words, &cid, &kid) ||
        !management_supports(management, role->client_pending, words[0]))
        return;
    if (!management_number(words[4], INT32_MAX, &seconds))
        management_reply(management, "ERROR: cannot parse TIMEOUT");
    else if (role->client_pending(management->role_arg, cid, kid, words[3], (unsigned)seconds))
        report(management, true, words[0]);
    else
        management_reply(management, "ERROR: client-pending-auth command failed. Extra parameter "
                                     "might be too long");
}

// OpenVPN answers with two lines, and its tools wait for both.
void order_push_update(struct management *management, const char *const *words)
{
    const struct management_role *role = management->role;
    bool is_broad = strcmp(words[0], "push-update-broad") == 0;
    unsigned count;
    uint64_t cid;

    if ((!is_broad && !read_ids(management, words, &cid, NULL)) ||
        !management_supports(management, role->push_update, words[0]))
        return;
    count =
        role->push_update(management->role_arg, is_broad ? NULL : &cid, words[is_broad ? 1 : 2]);
    if (count)
        management_reply(management, "SUCCESS: %u client(s) updated", count);
    else
        management_reply(management, "ERROR: no client updated");
    report(management, count > 0, "push-update");
}
