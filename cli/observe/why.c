// `penstockctl why`: a client's last logins, refusals and departures.
#include <string.h>
#include <time.h>

#include "cli/ctl.h"

static bool has(const json_t *visit, const char *member)
{
    return json_is_string(json_object_get(visit, member));
}

static bool holds(const json_t *visit, const char *member)
{
    return json_is_true(json_object_get(visit, member));
}

static struct ctl_text moment(const json_t *visit, const char *member)
{
    time_t time = (time_t)ctl_number(visit, member);
    struct ctl_text result = {"-"};
    struct tm fields;

    if (localtime_r(&time, &fields))
        strftime(result.text, sizeof(result.text), "%F %T", &fields);
    return result;
}

// The quotes keep a name from passing for the words around it.
static void print_name(const char *label, const char *name, bool is_verified)
{
    printf("  %s \"", label);
    for (const char *c = name; *c; c++)
        printf("%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
    fputs(is_verified ? "\"" : "\" (unverified)", stdout);
}

static void print_who(const json_t *visit)
{
    printf("%s  %-7s  %s%s", moment(visit, "time").text, ctl_string(visit, "event").text,
           ctl_string(visit, "remote").text,
           holds(visit, "remote_verified") ? "" : " (unverified)");
    if (has(visit, "common_name"))
        print_name("name", ctl_string(visit, "common_name").text,
                   holds(visit, "common_name_verified"));
    if (has(visit, "username"))
        print_name("user", ctl_string(visit, "username").text, holds(visit, "username_verified"));
    if (holds(visit, "username_withheld"))
        fputs("  user not shown", stdout);
    putchar('\n');
}

static void print_outcome(const json_t *visit)
{
    long long ms = ctl_number(visit, "duration_ms"), seconds = ms / 1000;

    if (!has(visit, "reason")) {
        printf("    took %.2f s", (double)ms / 1000);
        if (has(visit, "address4"))
            printf(", %s", ctl_string(visit, "address4").text);
        if (has(visit, "address6"))
            printf(", %s", ctl_string(visit, "address6").text);
    } else {
        printf("    %s: %s", ctl_string(visit, "reason").text, ctl_string(visit, "meaning").text);
    }
    if (has(visit, "detail"))
        printf(" (%s)", ctl_string(visit, "detail").text);
    if (strcmp(ctl_string(visit, "event").text, "left") == 0)
        printf("; after %lld:%02lld:%02lld", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if (ctl_number(visit, "count") > 1)
        printf("; %lld times since %s", ctl_number(visit, "count"),
               moment(visit, "first_time").text);
    putchar('\n');
}

int ctl_why(int argc, char **argv)
{
    bool as_json = argc > 1 && strcmp(argv[1], "--json") == 0;
    const json_t *visits, *visit;
    json_t *request, *answer;
    int status = 0;
    size_t i;

    argc -= as_json;
    argv += as_json;
    if (!(argc == 2 && argv[1][0] != '-') && !(argc == 3 && strcmp(argv[1], "--") == 0))
        return CTL_USAGE;
    request = json_pack("{ss}", "name", argv[argc - 1]);
    if (!request)
        return ctl_fail("the name is not UTF-8; ask by address");
    answer = ctl_ask("why", request);
    if (!answer)
        return 1;
    visits = json_object_get(answer, "visits");
    if (as_json) {
        json_dumpf(answer, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII);
        putchar('\n');
    } else if (json_array_size(visits)) {
        if (ctl_number(answer, "not_shown"))
            printf("%lld older one(s) are not shown.\n", ctl_number(answer, "not_shown"));
        json_array_foreach (visits, i, visit) {
            print_who(visit);
            print_outcome(visit);
        }
    } else {
        status = ctl_fail("nothing is remembered of %s. A client that fails before it shows a name "
                          "is known only by its address",
                          argv[argc - 1]);
    }
    json_decref(answer);
    return status;
}
