// penstockctl reload: prints the lines that differ, and what that means for the peers.
#include <string.h>

#include "cli/ctl.h"
#include "common/messages/msg_reload.h"

static const char *const headings[EFFECT_COUNT][2] = {
    [EFFECT_DISCONNECTED] = {"Disconnected", "Would be disconnected"},
    [EFFECT_LOGIN_REPEATED] = {"Must log in again", "Would have to log in again"},
    [EFFECT_RENEGOTIATES] = {"Must renegotiate", "Would have to renegotiate"},
    [EFFECT_IROUTES] = {"Iroutes changed", "Iroutes would change"},
    [EFFECT_PUSHED] = {"Sent the new pushes", "Would be sent the new pushes"},
    [EFFECT_PUSH_WAITS] = {"New pushes wait until they reconnect",
                           "New pushes would wait until they reconnect"},
};

static bool has_effect(const json_t *peer, enum reload_effect effect)
{
    long long effects = ctl_number(peer, "effects");

    return effects & 1 << EFFECT_DISCONNECTED ? effect == EFFECT_DISCONNECTED
                                              : effects & 1 << effect;
}

static void print_peers(json_t *peers, enum reload_effect effect, bool is_preview)
{
    unsigned count = 0;
    const char *key;
    json_t *peer;

    json_object_foreach (peers, key, peer)
        count += has_effect(peer, effect);
    if (count)
        printf("%s (%u):\n", headings[effect][is_preview], count);
    json_object_foreach (peers, key, peer)
        if (has_effect(peer, effect))
            printf("  %s %s\n", ctl_string(peer, "name").text, ctl_string(peer, "address").text);
}

static void print_report(const json_t *report, bool is_preview)
{
    const json_t *warnings = ctl_member(report, "warnings");
    const json_t *changes = ctl_member(report, "changes");

    for (size_t i = 0; i < json_array_size(warnings); i++)
        fprintf(stderr, "warning: %s\n", ctl_string(json_array_get(warnings, i), "").text);
    for (size_t i = 0; i < json_array_size(changes); i++)
        printf("%s %s\n", ctl_string(json_array_get(changes, i), "sign").text,
               ctl_string(json_array_get(changes, i), "text").text);
    for (int effect = 0; effect < EFFECT_COUNT; effect++)
        print_peers(json_object_get(report, "peers"), effect, is_preview);
}

// The daemon has made sure that the installed programs are the ones that it runs.
static int enlarge_tables(void)
{
    json_t *answer = ctl_ask("upgrade", NULL);

    if (!answer)
        return ctl_fail("the configuration is reloaded, but there is no room yet for that many "
                        "clients: reload again");
    json_decref(answer);
    return 0;
}

int ctl_reload(int argc, char **argv)
{
    bool is_preview = argc == 2 && strcmp(argv[1], "--dry-run") == 0, outgrows;
    json_t *report;

    if (argc != 1 + is_preview)
        return CTL_USAGE;
    // An older daemon would overlook an option, and reload.
    report = ctl_ask(is_preview ? "preview-reload" : "reload", NULL);
    if (!report)
        return 1;
    print_report(report, is_preview);
    outgrows = json_is_true(ctl_member(report, "outgrows_tables"));
    json_decref(report);
    if (outgrows)
        printf("For that many clients the daemon %s its processes, as in an upgrade\n",
               is_preview ? "would replace" : "replaces");
    if (outgrows && !is_preview && enlarge_tables() != 0)
        return 1;
    puts(is_preview ? "Dry run: nothing was changed" : "Reloaded");
    return 0;
}
