#include "cli/metrics/metrics_page.h"

#include <stdbool.h>
#include <string.h>

#include "cli/ctl.h"

// Starts a family. Returns its name.
static const char *family(FILE *page, const char *name, const char *help)
{
    bool counter = strstr(name, "_total");

    fprintf(page, "# HELP penstock_%s %s\n# TYPE penstock_%s %s\n", name, help, name,
            counter ? "counter" : "gauge");
    return name;
}

static void single(FILE *page, const char *name, const char *help, long long value)
{
    fprintf(page, "penstock_%s %lld\n", family(page, name, help), value);
}

// One series for each member of `object`, whose value is at `path` within it.
static void by_key(FILE *page, const char *name, const char *label, const json_t *object,
                   const char *path)
{
    const char *key;
    json_t *member;

    json_object_foreach ((json_t *)object, key, member)
        fprintf(page, "penstock_%s{%s=\"%s\"} %lld\n", name, label, key, ctl_number(member, path));
}

static void write_traffic(FILE *page, const json_t *status)
{
    const json_t *ways = ctl_member(status, "ways");

    by_key(page, family(page, "received_packets_total", "Packets received, by the way they came."),
           "way", ways, "received.packets");
    by_key(page, family(page, "received_bytes_total", "Bytes received, by the way they came."),
           "way", ways, "received.bytes");
    by_key(page, family(page, "sent_packets_total", "Packets sent, by the way they left."), "way",
           ways, "sent.packets");
    by_key(page, family(page, "sent_bytes_total", "Bytes sent, by the way they left."), "way", ways,
           "sent.bytes");
    by_key(page, family(page, "drops_total", "Packets dropped, by reason."), "reason",
           ctl_member(status, "drops"), "");
}

static void write_cores(FILE *page, const json_t *workers)
{
    const char *name = family(page, "core_busy_seconds_total", "Time spent on packets, by worker.");
    json_t *worker;
    size_t index;

    json_array_foreach (workers, index, worker)
        fprintf(page, "penstock_%s{core=\"%zu\"} %.6f\n", name, index,
                (double)ctl_number(worker, "busy_ns") / 1e9);
    name = family(page, "core_sleeps_total", "Times that a worker has gone to sleep.");
    json_array_foreach (workers, index, worker)
        fprintf(page, "penstock_%s{core=\"%zu\"} %lld\n", name, index,
                ctl_number(worker, "sleeps"));
}

static void write_label(FILE *page, const char *text)
{
    for (const char *c = text; *c; c++)
        fprintf(page, "%s%c", strchr("\"\\", *c) ? "\\" : "", *c);
}

static void write_flows(FILE *page, const json_t *interfaces)
{
    const char *name = family(page, "flows", "Connections that flow-offload may carry.");
    json_t *one;
    size_t index;

    json_array_foreach (interfaces, index, one) {
        fprintf(page, "penstock_%s{interface=\"", name);
        write_label(page, ctl_string(one, "interface").text);
        fprintf(page, "\"} %lld\n", ctl_number(one, "flows"));
    }
}

static void write_ports(FILE *page, const json_t *ports)
{
    const char *name = family(page, "port_up", "Whether a fast-path port's link is up.");
    json_t *port;
    size_t index;

    json_array_foreach (ports, index, port) {
        fprintf(page, "penstock_%s{port=\"", name);
        write_label(page, ctl_string(port, "name").text);
        fprintf(page, "\",kind=\"%s\",mode=\"%s\"} %d\n", ctl_string(port, "kind").text,
                ctl_string(port, "mode").text, json_is_true(ctl_member(port, "link_up")));
    }
}

static void write_logins(FILE *page, const json_t *logins)
{
    const char *name = "penstock_login_duration_seconds", *bound;
    long long accepted = ctl_number(logins, "accepted");
    json_t *count;

    by_key(page, family(page, "logins_refused_total", "Logins that failed, by reason."), "reason",
           ctl_member(logins, "refused"), "");
    fprintf(page, "# HELP %s Time from the start of a handshake until its login was accepted.\n",
            name);
    fprintf(page, "# TYPE %s histogram\n", name);
    json_object_foreach (json_object_get(logins, "within_ms"), bound, count)
        fprintf(page, "%s_bucket{le=\"%g\"} %lld\n", name, strtod(bound, NULL) / 1000,
                ctl_number(count, ""));
    fprintf(page, "%s_bucket{le=\"+Inf\"} %lld\n", name, accepted);
    fprintf(page, "%s_sum %.3f\n", name, (double)ctl_number(logins, "time_ms") / 1000);
    fprintf(page, "%s_count %lld\n", name, accepted);
}

// What a daemon does not have gets no series, since a zero would set off alerts.
static void write_outlook(FILE *page, const json_t *status)
{
    if (json_is_object(ctl_member(status, "logins"))) {
        write_logins(page, ctl_member(status, "logins"));
        single(page, "max_clients", "The limit on clients.", ctl_number(status, "max_clients"));
    }
    if (json_is_object(ctl_member(status, "pool"))) {
        single(page, "pool_addresses", "Clients that the pool has room for.",
               ctl_number(status, "pool.size"));
        single(page, "pool_used_addresses", "Those of them that are lent or reserved.",
               ctl_number(status, "pool.used"));
    }
    by_key(page,
           family(page, "expiry_time_seconds", "When the certificate, CA or CRL in use expires."),
           "of", ctl_member(status, "expiry"), "time");
    if (json_is_boolean(ctl_member(status, "crl_usable")))
        single(page, "crl_usable", "Whether the revocation list can be read.",
               json_is_true(ctl_member(status, "crl_usable")));
    single(page, "scripts_running", "Scripts that are running.",
           ctl_number(status, "scripts.running"));
    single(page, "scripts_waiting", "Scripts that wait for their turn.",
           ctl_number(status, "scripts.waiting"));
    fprintf(page, "penstock_%s %.3f\n",
            family(page, "script_wait_seconds",
                   "The longest that a login has waited for its turn in the last ten minutes."),
            (double)ctl_number(status, "scripts.login_wait_ms") / 1000);
}

// One series for each DPDK port.
static void by_port(FILE *page, const char *name, const json_t *ports, const char *key)
{
    json_t *port;
    size_t index;

    json_array_foreach (ports, index, port) {
        if (!ctl_member(port, key))
            continue;
        fprintf(page, "penstock_%s{port=\"", name);
        write_label(page, ctl_string(port, "name").text);
        fprintf(page, "\"} %lld\n", ctl_number(port, key));
    }
}

static void by_device(FILE *page, const char *name, const json_t *ports, const char *key)
{
    json_t *port, *device;
    size_t i, j;

    json_array_foreach (ports, i, port) {
        json_array_foreach (ctl_member(port, "devices"), j, device) {
            fprintf(page, "penstock_%s{port=\"", name);
            write_label(page, ctl_string(port, "name").text);
            fputs("\",device=\"", page);
            write_label(page, ctl_string(device, "name").text);
            fprintf(page, "\"} %d\n", json_is_true(ctl_member(device, key)));
        }
    }
}

static void write_devices(FILE *page, const json_t *ports)
{
    by_device(page, family(page, "port_device_up", "Whether a DPDK device has a link."), ports,
              "link_up");
    by_device(page, family(page, "port_device_active", "Whether it carries its port's traffic."),
              ports, "active");
    by_port(page, family(page, "port_link_losses_total", "Times that a device lost its link."),
            ports, "link_losses");
    by_port(page, family(page, "port_resets_total", "Times that a device was reset or failed."),
            ports, "resets");
    by_port(page, family(page, "port_unplugs_total", "Times that a device was unplugged."), ports,
            "unplugs");
    by_port(page, family(page, "port_failovers_total", "Times that a bond left a device."), ports,
            "failovers");
}

void metrics_page_write(FILE *page, const json_t *status)
{
    fprintf(page, "penstock_%s{version=\"%s\",role=\"%s\"} 1\n",
            family(page, "info", "The daemon's version and role."),
            ctl_string(status, "version").text, ctl_string(status, "role").text);
    single(page, "start_time_seconds", "When the daemon started.", ctl_number(status, "started"));
    single(page, "clients", "Connected peers.", ctl_number(status, "client_count"));
    by_key(page, family(page, "clients_by_path", "Connected peers, by how they are reached."),
           "path", ctl_member(status, "client_paths"), "");
    single(page, "draining", "Whether a drain keeps new clients out.",
           json_is_object(ctl_member(status, "drain")));
    single(page, "exported_routes", "Routes to clients in the table of export-routes.",
           ctl_number(status, "export.routes"));
    single(page, "exported_addresses", "Shared addresses in that table.",
           (long long)json_array_size(ctl_member(status, "export.addresses")));
    single(page, "handshakes_total", "First handshakes that led to a key.",
           ctl_number(status, "handshakes"));
    single(page, "rekeys_total", "Renegotiations that led to a key.", ctl_number(status, "rekeys"));
    write_outlook(page, status);
    write_traffic(page, status);
    write_cores(page, ctl_member(status, "workers"));
    write_ports(page, ctl_member(status, "ports"));
    write_devices(page, ctl_member(status, "ports"));
    write_flows(page, ctl_member(status, "flow_offload"));
    by_key(page, family(page, "restarts_total", "Times that a child process was started again."),
           "process", ctl_member(status, "processes"), "restarts");
}
