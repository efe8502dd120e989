// `penstockctl status`: the daemon's answer as tables, or as it came.
#include <string.h>
#include <time.h>

#include "cli/ctl.h"
#include "cli/observe/listing.h"
#include "cli/observe/outlook.h"
#include "common/messages/counters.h"

static struct ctl_text age(long long since)
{
    long long seconds = time(NULL) > since && since > 0 ? time(NULL) - since : 0;
    struct ctl_text result;
    int size = seconds >= 86400 ? sprintf(result.text, "%lldd ", seconds / 86400) : 0;

    sprintf(result.text + size, "%lld:%02lld:%02lld", seconds / 3600 % 24, seconds / 60 % 60,
            seconds % 60);
    return result;
}

static struct ctl_text bytes(const json_t *object, const char *path)
{
    return ctl_scaled((double)ctl_number(object, path), "B");
}

static void print_heading(const json_t *status)
{
    const json_t *device = json_object_get(status, "device"), *process;
    const char *name;

    printf("Penstock %s, pid %lld: %s, %s, up %s\n", ctl_string(status, "version").text,
           ctl_number(status, "pid"), ctl_string(status, "role").text,
           ctl_string(status, "state").text, age(ctl_number(status, "started")).text);
    if (json_is_object(device))
        printf("Device %s: MTU %lld, IPv4 %s, IPv6 %s\n", ctl_string(device, "name").text,
               ctl_number(device, "mtu"), ctl_string(device, "address4").text,
               ctl_string(device, "address6").text);
    json_object_foreach (json_object_get(status, "processes"), name, process)
        if (ctl_number(process, "restarts"))
            printf("The %s process has been replaced %lld time(s)\n", name,
                   ctl_number(process, "restarts"));
}

static void print_cluster(const json_t *status)
{
    const json_t *address;
    size_t i;

    if (json_is_object(ctl_member(status, "export"))) {
        printf("Table %lld: %lld route(s) to clients", ctl_number(status, "export.table"),
               ctl_number(status, "export.routes"));
        json_array_foreach (ctl_member(status, "export.addresses"), i, address)
            printf(", %s", json_string_value(address));
        putchar('\n');
    }
    if (json_is_object(ctl_member(status, "drain")))
        printf("Drain: %lld of %lld client(s) left, %lld a second\n",
               ctl_number(status, "client_count"), ctl_number(status, "drain.clients_at_start"),
               ctl_number(status, "drain.rate"));
}

static void print_ways(const json_t *status)
{
    printf("\n%-8s %14s %10s %14s %10s\n", "WAY", "PACKETS IN", "IN", "PACKETS OUT", "OUT");
    for (int i = 0; i < WAY_COUNT; i++) {
        const json_t *way = json_object_get(json_object_get(status, "ways"), way_names[i]);
        long long in = ctl_number(way, "received.packets"), out = ctl_number(way, "sent.packets");

        if (in || out || i == WAY_FAST || i == WAY_SOCKET || i == WAY_HOST)
            printf("%-8s %14lld %10s %14lld %10s\n", way_names[i], in,
                   bytes(way, "received.bytes").text, out, bytes(way, "sent.bytes").text);
    }
}

static void print_drops(const json_t *status)
{
    const char *heading = "\nDROPPED                PACKETS  MEANING\n";

    for (int i = DROP_NONE + 1; i < DROP_COUNT; i++) {
        long long count = ctl_number(json_object_get(status, "drops"), drop_names[i].name);

        if (!count)
            continue;
        printf("%s%-15s %14lld  %s\n", heading, drop_names[i].name, count, drop_names[i].meaning);
        heading = "";
    }
}

static void print_workers(const json_t *workers)
{
    const json_t *worker;
    size_t i;

    printf("\n%-6s %4s %10s %14s %14s\n", "WORKER", "CPU", "BUSY", "PACKETS IN", "PACKETS OUT");
    json_array_foreach (workers, i, worker) {
        char cpu[24] = "any";

        if (json_is_integer(json_object_get(worker, "cpu")))
            snprintf(cpu, sizeof(cpu), "%lld", ctl_number(worker, "cpu"));
        printf("%-6zu %4s %8.1f s %14lld %14lld\n", i, cpu,
               (double)ctl_number(worker, "busy_ns") / 1e9, ctl_number(worker, "received_packets"),
               ctl_number(worker, "sent_packets"));
    }
}

static void print_devices(const json_t *port)
{
    const json_t *device;
    size_t i;

    json_array_foreach (ctl_member(port, "devices"), i, device)
        printf("  %s: %s, link %s%s\n", ctl_string(device, "name").text,
               ctl_string(device, "state").text,
               json_is_true(ctl_member(device, "link_up")) ? "up" : "down",
               json_is_true(ctl_member(device, "active")) ? ", carries traffic" : "");
    if (json_array_size(ctl_member(port, "devices")))
        printf("  %lld link losses, %lld resets, %lld unplugs, %lld failovers\n",
               ctl_number(port, "link_losses"), ctl_number(port, "resets"),
               ctl_number(port, "unplugs"), ctl_number(port, "failovers"));
}

static void print_ports(const json_t *ports)
{
    const json_t *port;
    size_t i;

    if (json_array_size(ports))
        printf("\n%-15s %-7s %-10s %-5s %6s %5s\n", "PORT", "KIND", "MODE", "LINK", "QUEUES",
               "MTU");
    json_array_foreach (ports, i, port) {
        printf("%-15s %-7s %-10s %-5s %6lld %5lld\n", ctl_string(port, "name").text,
               ctl_string(port, "kind").text, ctl_string(port, "mode").text,
               json_is_true(json_object_get(port, "link_up")) ? "up" : "down",
               ctl_number(port, "queues"), ctl_number(port, "mtu"));
        print_devices(port);
    }
}

static void print_offload(const json_t *interfaces)
{
    const json_t *one;
    size_t i;

    if (json_array_size(interfaces))
        printf("\n%-15s %8s  %s\n", "FLOW-OFFLOAD", "FLOWS", "WITH THE KERNEL, BECAUSE");
    json_array_foreach (interfaces, i, one)
        printf("%-15s %8lld  %s\n", ctl_string(one, "interface").text, ctl_number(one, "flows"),
               ctl_string(one, "reason").text);
}

static void print_clients(struct status_listing *listing)
{
    const json_t *client = listing_next(listing);

    if (client)
        printf("\n%5s %-16s %-21s %-15s %-12s %9s %9s %9s  %s\n", "ID", "NAME", "FROM", "ADDRESS",
               "CIPHER", "IN", "OUT", "FOR", "WAY");
    else
        puts("\nNo peer is connected.");
    for (; client; client = listing_next(listing)) {
        const char *address =
            json_is_null(json_object_get(client, "address4")) ? "address6" : "address4";
        struct ctl_text reason = ctl_string(client, "path.reason");

        printf("%5lld %-16s %-21s %-15s %-12s %9s %9s %9s  %s", ctl_number(client, "client_id"),
               ctl_string(client, "common_name").text, ctl_string(client, "remote").text,
               ctl_string(client, address).text, ctl_string(client, "cipher").text,
               bytes(client, "received.bytes").text, bytes(client, "sent.bytes").text,
               age(ctl_number(client, "connected_since")).text,
               ctl_string(client, "path.way").text);
        if (strcmp(reason.text, "-") != 0)
            printf(" (%s)", reason.text);
        putchar('\n');
    }
}

// Prints all but the last `spare` bytes, with `margin` after each line's end.
static bool print_value(const json_t *value, const char *margin, size_t spare)
{
    char *text = json_dumps(value, JSON_INDENT(2) | JSON_ENSURE_ASCII), *rest = text;

    if (!text) {
        ctl_fail("out of memory");
        return false;
    }
    text[strlen(text) - spare] = '\0';
    fputs(strsep(&rest, "\n"), stdout);
    while (rest) {
        putchar('\n');
        fputs(margin, stdout);
        fputs(strsep(&rest, "\n"), stdout);
    }
    free(text);
    return true;
}

// A list that is cut short is left open, so that no parser takes it for the whole.
static bool print_json(struct status_listing *listing)
{
    const json_t *client;
    bool any = false;

    if (!print_value(listing->status, "", strlen("\n}")))
        return false;
    fputs(",\n  \"clients\": [", stdout);
    for (; (client = listing_next(listing)); any = true) {
        fputs(any ? ",\n    " : "\n    ", stdout);
        if (!print_value(client, "    ", 0))
            return false;
    }
    if (!listing->failed)
        puts(any ? "\n  ]\n}" : "]\n}");
    return true;
}

int ctl_status(int argc, char **argv)
{
    struct status_listing listing;
    const json_t *status;
    bool printed = true;

    if (argc > 2 || (argc == 2 && strcmp(argv[1], "--json") != 0))
        return CTL_USAGE;
    if (!listing_open(&listing))
        return 1;
    status = listing.status;
    if (argc == 2) {
        printed = print_json(&listing);
    } else {
        print_heading(status);
        print_cluster(status);
        outlook_print_summary(status);
        print_ways(status);
        print_drops(status);
        outlook_print_refusals(status);
        print_workers(json_object_get(status, "workers"));
        print_ports(json_object_get(status, "ports"));
        print_offload(json_object_get(status, "flow_offload"));
        print_clients(&listing);
    }
    return listing_close(&listing) && printed ? 0 : 1;
}
