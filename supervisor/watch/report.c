#include "supervisor/watch/report.h"

#include <stdio.h>
#include <time.h>

#include "common/printable.h"
#include "supervisor/supervisor.h"
#include "supervisor/watch/watch.h"

#define DAY_SECONDS 86400
// From each shelf, so that those who only claim a name cannot hide its owner.
#define SHOWN_OF_CLIENTS 20
#define SHOWN_OF_OTHERS 10

static json_t *total_json(uint64_t total)
{
    return json_integer((json_int_t)(total & INT64_MAX));
}

static json_t *logins_json(const struct login_totals *totals)
{
    json_t *refused = json_object(), *within = json_object();
    uint64_t accepted = 0;

    for (int reason = REASON_NONE + 1; reason < REASON_COUNT; reason++)
        json_object_set_new(refused, reason_names[reason].name,
                            total_json(totals->refused[reason]));
    for (size_t i = 0; i < ARRAY_SIZE(login_time_bounds_ms); i++) {
        char bound[16];

        accepted += totals->by_time[i];
        snprintf(bound, sizeof(bound), "%u", login_time_bounds_ms[i]);
        json_object_set_new(within, bound, total_json(accepted));
    }
    accepted += totals->by_time[LOGIN_TIME_STEPS - 1];
    return json_pack("{sosososo}", "accepted", total_json(accepted), "time_ms",
                     total_json(totals->time_ms), "within_ms", within, "refused", refused);
}

static json_t *expiry_json(const struct msg_expiry *expiry)
{
    static const char *const names[EXPIRY_KIND_COUNT] = {
        [EXPIRY_CERTIFICATE] = "certificate", [EXPIRY_CA] = "ca", [EXPIRY_CRL] = "crl"};
    json_t *all = json_object();

    for (int kind = 0; kind < EXPIRY_KIND_COUNT; kind++) {
        const struct expiry_date *date = &expiry->dates[kind];
        int64_t left = date->time - time(NULL);
        // Rounded down, so that it is negative from the first second after the date.
        json_int_t days = left / DAY_SECONDS - (left % DAY_SECONDS < 0);

        if (date->time)
            json_object_set_new(all, names[kind],
                                json_pack("{sIsIso}", "time", (json_int_t)date->time, "days_left",
                                          days, "subject", json_text(date->subject)));
    }
    return all;
}

void watch_add_status(json_t *status, const struct supervisor *supervisor)
{
    const struct login_watch *watch = &supervisor->process->watch;
    const struct config *config = supervisor->config;
    bool serves = config->server.enabled, has_lists = config->tls.crl_path || config->tls.capath;

    json_object_set_new(status, "logins", serves ? logins_json(&watch->totals) : json_null());
    json_object_set_new(status, "max_clients",
                        serves ? json_integer(config->server.max_clients) : json_null());
    json_object_set_new(status, "pool",
                        watch->pool.size ? json_pack("{sIsI}", "size", (json_int_t)watch->pool.size,
                                                     "used", (json_int_t)watch->pool.used)
                                         : json_null());
    json_object_set_new(status, "expiry", expiry_json(&watch->expiry));
    json_object_set_new(status, "crl_usable",
                        has_lists ? json_boolean(!watch->expiry.lists_unusable) : json_null());
}

struct wanted_party {
    char name[VISIT_TEXT_SIZE];
    struct ip_addr address; // if the name is one
    const char *port;       // what follows its last colon, or NULL
};

static bool is_wanted(const struct visit *visit, const struct wanted_party *wanted)
{
    const struct msg_visit *facts = &visit->facts;

    if (strcmp(wanted->name, visit->common_name) == 0 || strcmp(wanted->name, visit->username) == 0)
        return true;
    if (ip_is_set(&wanted->address))
        return ip_equal(&wanted->address, &facts->remote.addr) ||
               ip_equal(&wanted->address, &facts->address4) ||
               ip_equal(&wanted->address, &facts->address6);
    return wanted->port && strtol(wanted->port + 1, NULL, 10) == facts->remote.port &&
           strcmp(wanted->name, endpoint_text(&facts->remote).text) == 0;
}

static json_t *text_or_null(const char *text)
{
    return *text ? json_text(text) : json_null();
}

static json_t *address_or_null(const struct ip_addr *addr)
{
    return text_or_null(ip_is_set(addr) ? ip_text(addr).text : "");
}

// People type their password where the username goes. So one that has not passed is shown only if
// it is known to be a name.
static bool may_show_username(const struct visit_history *history, const struct visit *visit,
                              const char *asked)
{
    uint32_t proofs = visit->facts.proofs;

    return !*visit->username || proofs & PROOF_USERNAME || strcmp(visit->username, asked) == 0 ||
           (proofs & PROOF_COMMON_NAME && strcmp(visit->username, visit->common_name) == 0) ||
           history_knows_username(history, visit->username);
}

static json_t *visit_json(const struct visit *visit, bool with_username)
{
    static const char *const kinds[VISIT_KIND_COUNT] = {
        [VISIT_LOGIN] = "login", [VISIT_REFUSAL] = "refused", [VISIT_DEPARTURE] = "left"};
    const struct msg_visit *facts = &visit->facts;
    json_t *json = json_pack("{sIsIsIss}", "time", (json_int_t)visit->time, "first_time",
                             (json_int_t)visit->first_time, "count", (json_int_t)visit->repeats + 1,
                             "event", kinds[facts->kind]);

    json_object_set_new(json, "reason", text_or_null(reason_names[facts->reason].name));
    json_object_set_new(json, "meaning", text_or_null(reason_names[facts->reason].meaning));
    json_object_set_new(json, "detail", text_or_null(visit->detail));
    json_object_set_new(json, "remote", json_string(endpoint_text(&facts->remote).text));
    json_object_set_new(json, "remote_verified", json_boolean(facts->proofs & PROOF_ADDRESS));
    json_object_set_new(json, "common_name", text_or_null(visit->common_name));
    json_object_set_new(json, "common_name_verified",
                        json_boolean(facts->proofs & PROOF_COMMON_NAME));
    json_object_set_new(json, "username", text_or_null(with_username ? visit->username : ""));
    json_object_set_new(json, "username_verified", json_boolean(facts->proofs & PROOF_USERNAME));
    json_object_set_new(json, "username_withheld", json_boolean(!with_username));
    json_object_set_new(json, "address4", address_or_null(&facts->address4));
    json_object_set_new(json, "address6", address_or_null(&facts->address6));
    json_object_set_new(json, "duration_ms", total_json(facts->duration_ms));
    return json;
}

void command_why(struct supervisor *supervisor, struct order *call, const json_t *request)
{
    const char *name = json_string_value(json_object_get(request, "name"));
    const struct visit_history *history = &supervisor->process->watch.history;
    struct wanted_party wanted = {0};
    unsigned found[SHELF_COUNT] = {0}, older = 0;
    const struct shelved *entry;
    json_t *visits;

    if (!supervisor->config->server.enabled || !name || !*name) {
        call_fail(call, supervisor->config->server.enabled ? "no name or address was given"
                                                           : "this daemon is not a server");
        return;
    }
    snprintf(wanted.name, sizeof(wanted.name), "%s", name);
    make_printable(wanted.name);
    wanted.port = strrchr(wanted.name, ':');
    if (ip_parse(&wanted.address, wanted.name) < 0)
        wanted.address = (struct ip_addr){{0}};
    visits = json_array();
    TAILQ_FOREACH_REVERSE(entry, &history->all, shelved_list, next)
    {
        const struct visit *visit = &entry->visit;

        if (!is_wanted(visit, &wanted))
            continue;
        if (++found[visit->shelf] >
            (visit->shelf == SHELF_CLIENTS ? SHOWN_OF_CLIENTS : SHOWN_OF_OTHERS))
            older++;
        else
            json_array_insert_new(
                visits, 0, visit_json(visit, may_show_username(history, visit, wanted.name)));
    }
    call_answer(call, json_pack("{sosi}", "visits", visits, "not_shown", (int)older));
}
