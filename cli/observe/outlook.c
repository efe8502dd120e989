#include "cli/observe/outlook.h"

#include <time.h>

#include "common/messages/reasons.h"
#include "common/util.h"

#define WARNING_DAYS 30
#define CROWDED_PERCENT 90

static const struct dated {
    const char *path, *title, *noun, *fix;
} dated[] = {
    {"expiry.certificate", "Certificate", "certificate", "renew it, and run `penstockctl reload`"},
    {"expiry.ca", "CA", "CA",
     "renew it here and at every peer, or remove it if nobody uses it; then `penstockctl reload`"},
    {"expiry.crl", "Revocation list", "revocation list of",
     "issue a new one, as with `easyrsa gen-crl`, and replace the file: an expired list lets "
     "nobody in"},
};

// "expires on 2027-01-31, in 30 days"
static struct ctl_text fate(const json_t *date)
{
    time_t time = (time_t)ctl_number(date, "time");
    long long days = ctl_number(date, "days_left");
    struct ctl_text result;
    struct tm fields;
    char day[32] = "-";

    if (localtime_r(&time, &fields))
        strftime(day, sizeof(day), "%F", &fields);
    if (days < 0)
        snprintf(result.text, sizeof(result.text), "EXPIRED on %s", day);
    else
        snprintf(result.text, sizeof(result.text), "expires on %s, in %lld day%s", day, days,
                 days == 1 ? "" : "s");
    return result;
}

static void print_logins(const json_t *logins)
{
    long long accepted = ctl_number(logins, "accepted"), refused = 0;
    const json_t *count;
    const char *reason;

    json_object_foreach (json_object_get(logins, "refused"), reason, count)
        refused += json_integer_value(count);
    printf("Logins: %lld accepted", accepted);
    if (accepted)
        printf(", in %.2f s on average",
               (double)ctl_number(logins, "time_ms") / 1000 / (double)accepted);
    printf("; %lld refused\n", refused);
}

void outlook_print_summary(const json_t *status)
{
    for (size_t i = 0; i < ARRAY_SIZE(dated); i++) {
        const json_t *date = ctl_member(status, dated[i].path);

        if (date)
            printf("%s: %s (%s)\n", dated[i].title, fate(date).text,
                   ctl_string(date, "subject").text);
    }
    if (json_is_false(ctl_member(status, "crl_usable")))
        puts("The revocation list cannot be read, so nobody new gets in");
    if (json_is_object(ctl_member(status, "pool")))
        printf("Pool: %lld of %lld addresses in use\n", ctl_number(status, "pool.used"),
               ctl_number(status, "pool.size"));
    if (json_is_object(ctl_member(status, "logins")))
        print_logins(ctl_member(status, "logins"));
    if (json_is_object(ctl_member(status, "scripts")))
        printf("Scripts: %lld running, %lld waiting; a login has lately waited up to %.1f s\n",
               ctl_number(status, "scripts.running"), ctl_number(status, "scripts.waiting"),
               (double)ctl_number(status, "scripts.login_wait_ms") / 1000);
}

void outlook_print_refusals(const json_t *status)
{
    const char *heading = "\nREFUSED                 LOGINS  MEANING\n";

    for (int i = REASON_NONE + 1; i < REASON_COUNT; i++) {
        long long count = ctl_number(ctl_member(status, "logins.refused"), reason_names[i].name);

        if (!count)
            continue;
        printf("%s%-18s %11lld  %s\n", heading, reason_names[i].name, count,
               reason_names[i].meaning);
        heading = "";
    }
}

static bool is_crowded(long long used, long long size)
{
    return size && used * 100 >= size * CROWDED_PERCENT;
}

void outlook_check(const json_t *status, void (*warn)(const char *finding, const char *fix))
{
    long long used = ctl_number(status, "pool.used"), size = ctl_number(status, "pool.size");
    char text[512];

    for (size_t i = 0; i < ARRAY_SIZE(dated); i++) {
        const json_t *date = ctl_member(status, dated[i].path);

        if (!date || ctl_number(date, "days_left") > WARNING_DAYS)
            continue;
        snprintf(text, sizeof(text), "the %s %.128s %.128s", dated[i].noun,
                 ctl_string(date, "subject").text, fate(date).text);
        warn(text, dated[i].fix);
    }
    if (json_is_false(ctl_member(status, "crl_usable")))
        warn("the revocation list cannot be read, so nobody new gets in",
             "mend the file of `crl-verify`, or `capath`; the log has the cause");
    if (is_crowded(used, size)) {
        snprintf(text, sizeof(text), "%lld of the pool's %lld addresses are in use", used, size);
        warn(text, "widen the network of `server` or `ifconfig-pool`, and restart");
    }
}
