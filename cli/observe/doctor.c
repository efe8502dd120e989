// penstockctl doctor: why is the tunnel slow? It watches the daemon for a moment, probes the way to
// a few peers, and prints each finding with its fix.
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "cli/observe/outlook.h"
#include "cli/observe/probe.h"
#include "cli/observe/sample.h"
#include "common/util.h"

#define PEERS_PROBED 3
#define SATURATED 0.85
#define BUSY_FOR_OFFLOAD 0.5
#define SLOW_SHARE 0.05 // of the encrypted packets
#define LONG_WAIT_SECONDS 1
#define SAMPLE_RATE 4  // packets a second that a peer may have there because it is idle
#define SLOW_RATE 5    // packets a second, below which any share is chance
#define AMPLE_RATE 1e9 // bits a second; a buffer that allows this is not worth a finding

// A remedy is chosen by the first phrase that the cause contains.
struct remedy {
    const char *phrase, *fix;
};

#define CHECK_ROUTE \
    "check the link, the route and the gateway with `ip route get` and `ip neighbour`"

static const struct remedy socket_remedies[] = {
    {"dataplane socket", "remove `dataplane socket` from the configuration"},
    {"host's NAT", "let these peers call the daemon's real address and port"},
    {"firewall drops", "let the host's firewall pass the tunnel's packets out"},
    {"native XDP", "see what `penstockctl nics` says of it; or use another NIC, or `dpdk-port`"},
    {"MTU is too large", "lower the interface's MTU, or use `dpdk-port`"},
    {"another XDP", "stop the other program or daemon, or give this one a NIC of its own"},
    {"load a BPF", "run the daemon with CAP_BPF and CAP_NET_ADMIN"},
    {"AF_XDP", "run the daemon with CAP_NET_RAW and CAP_IPC_LOCK, and allow it AF_XDP sockets"},
    {"Ethernet", "route these peers through an Ethernet interface"},
    {"route", CHECK_ROUTE},
    {"link is down", CHECK_ROUTE},
    {"next hop", CHECK_ROUTE},
    {" yet", "wait a moment, and look again"},
    {"",
     "the kernel has to see each of their packets: narrow that rule or device to other traffic, "
     "or say `dataplane xdp` to pass rules and qdiscs by"},
};

static const struct remedy drop_remedies[] = {
    {"port_receive", "add cores with `dataplane-cores`, and enlarge the ring with `ethtool -G`"},
    {"port_full", "the link is full or down: use a faster one, or `shaper`"},
    {"handoff_full", "give the workers cores that nothing else uses, with `dataplane-cores`"},
    {"no_buffer", "something holds packets for long: look for a stalled port or TCP client"},
    {"stream_full", "a TCP peer's link is full: use `proto udp`, or `shaper`"},
    {"replay",
     "the path reorders or repeats packets: look for a loop, or for links that share one flow"},
    {"too_big", "set the same `tun-mtu` at both ends"},
    {"shaper", "raise or remove `shaper`"},
};

static unsigned finding_count;

__attribute__((format(printf, 1, 0))) static void print_line(const char *format, va_list arguments)
{
    vprintf(format, arguments);
    putchar('\n');
}

__attribute__((format(printf, 1, 2))) static void finding(const char *format, ...)
{
    va_list arguments;

    finding_count++;
    fputs("FINDING: ", stdout);
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

__attribute__((format(printf, 1, 2))) static void fix(const char *format, ...)
{
    va_list arguments;

    fputs("    fix: ", stdout);
    va_start(arguments, format);
    print_line(format, arguments);
    va_end(arguments);
}

static void warn(const char *what, const char *remedy)
{
    finding("%s", what);
    fix("%s", remedy);
}

static bool says(const json_t *object, const char *path, const char *text)
{
    return strcmp(ctl_string(object, path).text, text) == 0;
}

static void check_cpu(void)
{
    FILE *file = fopen("/proc/cpuinfo", "re");
    char *line = NULL;
    size_t size = 0;

    while (file && getline(&line, &size, file) > 0) {
        if (strncmp(line, "flags", 5) != 0)
            continue;
        line[strcspn(line, "\n")] = ' ';
        if (!strstr(line, " aes ") || !strstr(line, " pclmulqdq ")) {
            finding("the CPU offers no AES instructions (AES-NI and PCLMULQDQ)");
            fix("%s", strstr(line, " hypervisor ")
                          ? "give the virtual machine the host's CPU type, as with `-cpu host`"
                          : "enable AES-NI in the firmware's settings");
        }
        break;
    }
    free(line);
    if (file)
        fclose(file);
}

// Returns whether it found anything.
static bool check_devices(const json_t *port)
{
    const json_t *devices = ctl_member(port, "devices");
    struct ctl_text port_name = ctl_string(port, "name");
    unsigned before = finding_count;
    json_t *device;
    size_t index;

    json_array_foreach (devices, index, device) {
        struct ctl_text name = ctl_string(device, "name");

        if (!says(device, "state", "running")) {
            finding("%s: %s is %s", port_name.text, name.text, ctl_string(device, "state").text);
            if (says(device, "state", "absent"))
                fix("plug it in; if `penstockctl nics` lists it, run `penstockctl bind %s`",
                    name.text);
            else if (says(device, "state", "failed"))
                fix("see what its driver says in the daemon's log and in `dmesg`");
            else
                fix("wait a moment, and look again");
        } else if (json_array_size(devices) > 1 && !json_is_true(ctl_member(device, "link_up"))) {
            finding("%s: the link of %s is down", port_name.text, name.text);
            fix("check the cable and the other end");
        } else if (says(port, "bond", "lacp") && !json_is_true(ctl_member(device, "active"))) {
            finding("%s: %s has a link, but LACP has not joined it", port_name.text, name.text);
            fix("put both links in one LACP group on the switch");
        }
    }
    return finding_count > before;
}

static void check_ports(const json_t *status)
{
    json_t *port;
    size_t index;

    json_array_foreach (ctl_member(status, "ports"), index, port) {
        struct ctl_text name = ctl_string(port, "name");

        if (check_devices(port))
            continue;
        if (!json_is_true(ctl_member(port, "link_up"))) {
            finding("%s: the link is down", name.text);
            fix("check the cable and the other end");
        } else if (says(port, "mode", "generic")) {
            finding("%s: XDP runs in generic mode, the slowest", name.text);
            fix("remove `dataplane xdp`, since sockets are as fast; see what `penstockctl nics` says "
                "of its driver; or use `dpdk-port`");
        } else if (says(port, "mode", "copy")) {
            finding("%s: XDP runs in copy mode, so the kernel copies every packet", name.text);
            fix("use a NIC whose driver has AF_XDP zero-copy (ice, i40e, ixgbe, mlx5), or "
                "`dpdk-port`");
        }
    }
}

static void check_cores(const struct sample *sample)
{
    size_t count = json_array_size(ctl_member(sample->now, "workers")), idle = 0;

    for (size_t i = 0; i < count; i++)
        idle += sample_load(sample, i) < SATURATED / 2;
    for (size_t i = 0; i < count; i++) {
        if (sample_load(sample, i) < SATURATED)
            continue;
        finding("core %zu is saturated: %.0f%% busy", i, sample_load(sample, i) * 100);
        fix("%s", idle ? "a peer uses one core for each direction, and others are idle: spread the "
                         "load over more tunnels, and use AES-GCM without compression"
                       : "add cores with `dataplane-cores`, and use AES-GCM without compression");
    }
}

static void check_drops(const struct sample *sample)
{
    for (size_t i = 0; i < ARRAY_SIZE(drop_remedies); i++) {
        double rate = sample_rate(sample, "drops.%s", drop_remedies[i].phrase);

        if (rate >= SLOW_RATE) {
            finding("%.0f packets a second are dropped as %s", rate, drop_remedies[i].phrase);
            fix("%s", drop_remedies[i].fix);
        }
    }
}

static void check_scripts(const json_t *status)
{
    double seconds = json_number_value(ctl_member(status, "scripts.login_wait_ms")) / 1000;

    if (seconds < LONG_WAIT_SECONDS || !json_is_string(ctl_member(status, "scripts.busiest")))
        return;
    finding("logins queue behind scripts, lately for up to %.0f s; %s takes the most time", seconds,
            ctl_string(status, "scripts.busiest").text);
    fix("make it faster, or have it defer; if the scripts share no files, or lock them, raise "
        "`script-parallel`");
}

static double packet_rate(const struct sample *sample, const char *way)
{
    return sample_rate(sample, "ways.%s.received.packets", way) +
           sample_rate(sample, "ways.%s.sent.packets", way);
}

static void check_slow_path(const struct sample *sample, json_t *by_reason)
{
    // A peer that has a port is sent to by the socket only where that is faster.
    double slow = sample_rate(sample, "ways.socket.received.packets");
    double all = packet_rate(sample, "socket") + packet_rate(sample, "fast");
    const char *reason;
    json_t *count;

    json_object_foreach (by_reason, reason, count) {
        const struct remedy *remedy = socket_remedies;

        while (!strstr(reason, remedy->phrase))
            remedy++;
        finding("%lld %s on the slow path, through kernel sockets: %s", json_integer_value(count),
                json_integer_value(count) == 1 ? "peer is" : "peers are", reason);
        fix("%s", remedy->fix);
    }
    slow -= (double)ctl_number(sample->now, "client_count") * SAMPLE_RATE;
    if (!json_object_size(by_reason) && slow >= SLOW_RATE && slow > all * SLOW_SHARE) {
        finding("%.0f%% of the encrypted packets take the slow path, as IP fragments do",
                slow * 100 / all);
        fix("lower `tun-mtu` at both ends until full packets fit the path: 1420 fits one of 1500");
    }
    if (says(sample->now, "socket.transport", "tcp")) {
        finding("`proto tcp` takes kernel sockets, and stalls all traffic at each loss");
        fix("use `proto udp` where the network allows it");
    }
}

// Whether the host forwards at all, by its own settings. Call it in the daemon's network.
static bool host_forwards(void)
{
    static const char *const settings[] = {"/proc/sys/net/ipv4/ip_forward",
                                           "/proc/sys/net/ipv6/conf/all/forwarding"};
    bool forwards = false;

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        FILE *file = fopen(settings[i], "re");

        forwards |= file && fgetc(file) == '1';
        if (file)
            fclose(file);
    }
    return forwards;
}

static void check_flows(const struct sample *sample, bool in_its_network)
{
    const json_t *named = ctl_member(sample->now, "flow_offload"), *one;
    const json_t *port = json_array_get(ctl_member(sample->now, "ports"), 0);
    double host = packet_rate(sample, "host"), load = 0;
    size_t index;

    json_array_foreach (named, index, one) {
        if (json_string_length(ctl_member(one, "reason")) == 0)
            continue;
        finding("flow-offload %s: flows stay with the kernel: %s",
                ctl_string(one, "interface").text, ctl_string(one, "reason").text);
        fix("change that, or narrow the rule or device to other traffic or to new connections");
    }
    for (size_t i = 0; i < json_array_size(ctl_member(sample->now, "workers")); i++)
        load = MAX(load, sample_load(sample, i));
    if (json_array_size(named) || !port || load < BUSY_FOR_OFFLOAD ||
        host < MAX(packet_rate(sample, "fast") / 2, SLOW_RATE) ||
        json_is_true(ctl_member(sample->now, "device.tap")) || !in_its_network || !host_forwards())
        return;
    finding("%.0f packets a second cross the TUN device and the kernel, and a core is %.0f%% busy",
            host, load * 100);
    fix("if this host forwards them, add `flow-offload INTERFACE` for the interface by which they "
        "leave, such as `flow-offload %s`",
        ctl_string(port, "name").text);
}

// `round_trip` is in seconds.
static void check_buffers(const json_t *status, const char *peer, double round_trip)
{
    static const char *const settings[][2] = {{"socket.sndbuf", "sndbuf"},
                                              {"socket.rcvbuf", "rcvbuf"},
                                              {"socket.pushed_sndbuf", "pushed sndbuf"},
                                              {"socket.pushed_rcvbuf", "pushed rcvbuf"}};

    for (size_t i = 0; i < ARRAY_SIZE(settings); i++) {
        long long bytes = ctl_number(status, settings[i][0]);
        double cap = (double)bytes * 8 / round_trip;

        if (bytes <= 0 || cap >= AMPLE_RATE)
            continue;
        finding("%s: %s %lld holds only %s for a round trip of %.1f ms, wherever a kernel socket "
                "carries the tunnel",
                peer, settings[i][1], bytes, ctl_scaled(cap, "bit/s").text, round_trip * 1000);
        fix("remove the %s line, so that the kernel sizes the buffer", settings[i][1]);
    }
}

static void check_mtu(const json_t *client, const char *peer, uint32_t mtu)
{
    long long size = ctl_number(client, "full_packet");

    if (!mtu || size <= mtu || says(client, "path.way", "tcp"))
        return;
    finding("%s: the path MTU is %u, but a full TCP packet takes %lld bytes outside the tunnel",
            peer, mtu, size);
    fix("set `mssfix %u mtu` at both ends", mtu);
}

// Reads "a.b.c.d:port" or "[a::b]:port", without the port.
static struct endpoint host_of(const json_t *client, const char *path)
{
    struct ctl_text text = ctl_string(client, path);
    bool bracketed = text.text[0] == '[';
    struct endpoint host = {0};

    text.text[strcspn(text.text, bracketed ? "]" : ":")] = '\0';
    if (ip_parse(&host.addr, text.text + bracketed) < 0)
        return (struct endpoint){0};
    host.scope = if_nametoindex(ctl_string(client, "path.interface").text);
    return host;
}

static void check_peer(const json_t *status, const json_t *client, bool may_probe)
{
    struct endpoint local = host_of(client, "local"), remote = host_of(client, "remote");
    struct endpoint inner = host_of(client, "address4");
    uint32_t mtu = (uint32_t)ctl_number(client, "path.mtu");
    struct probe_result path = {0};
    int error = may_probe ? probe_path(&local, &remote, mtu, &path) : -EPERM;
    char peer[200];

    snprintf(peer, sizeof(peer), "%.64s at %.64s", ctl_string(client, "common_name").text,
             ctl_string(client, "remote").text);
    if (!error) {
        mtu = path.mtu;
        printf("%s: round trip %.1f ms", peer, path.round_trip * 1000);
        printf(mtu ? ", path MTU %u\n" : "\n", mtu);
    } else {
        printf("%s: cannot measure the path: %s\n", peer,
               error == -ETIMEDOUT ? "it does not answer ping" : strerror(-error));
        // A client behind a firewall still answers inside the tunnel.
        if (may_probe && ip_is_set(&inner.addr))
            error = probe_path(&(struct endpoint){0}, &(struct endpoint){inner.addr}, 0, &path);
    }
    check_mtu(client, peer, mtu);
    if (!error)
        check_buffers(status, peer, path.round_trip);
}

// Probes must start where the daemon's own packets do.
static bool join_network(long long pid)
{
    struct stat ours, its;
    char path[64];

    snprintf(path, sizeof(path), "/proc/%lld/ns/net", pid);

    int fd = open(path, O_RDONLY | O_CLOEXEC);
    bool joined = fd >= 0 && fstat(fd, &its) == 0 && stat("/proc/self/ns/net", &ours) == 0 &&
                  (its.st_ino == ours.st_ino || setns(fd, CLONE_NEWNET) == 0);

    if (fd >= 0)
        close(fd);
    return joined;
}

struct peer_survey {
    const char *name;  // of the peers to probe, or NULL for any
    json_t *by_reason; // how many are on the socket
};

static json_t *survey_peer(json_t *client, void *context)
{
    const struct peer_survey *survey = context;
    const char *name = survey->name;
    struct ctl_text why = ctl_string(client, "path.reason");
    json_int_t count = json_integer_value(json_object_get(survey->by_reason, why.text));
    struct ip_addr addr;
    bool named = !name || says(client, "common_name", name) || says(client, "remote", name) ||
                 says(client, "address4", name);

    if (says(client, "path.way", "socket"))
        json_object_set_new(survey->by_reason, why.text, json_integer(count + 1));
    if (!named && ip_parse(&addr, name) == 0) {
        struct endpoint remote = host_of(client, "remote");

        named = ip_equal(&addr, &remote.addr);
    }
    return named && json_is_string(ctl_member(client, "remote")) ? json_incref(client) : NULL;
}

// Returns false if no peer has that name.
static bool check_peers(const struct sample *sample, const char *name)
{
    bool may_probe = join_network(ctl_number(sample->now, "pid"));

    for (size_t i = 0; i < sample->count; i++)
        check_peer(sample->now, sample->busiest[i].kept, may_probe);
    if (!ctl_number(sample->now, "client_count"))
        puts("No peer is connected.");
    return sample->count || !name;
}

static bool sample_twice(struct sample *sample, struct peer_survey *survey, double seconds)
{
    if (!sample_advance(sample) || usleep((useconds_t)(seconds * 1e6)) < 0)
        return false;
    sample->keep = survey_peer;
    sample->context = survey;
    return sample_advance(sample);
}

int ctl_doctor(int argc, char **argv)
{
    static const struct option options[] = {{"seconds", required_argument, NULL, 's'}, {0}};
    struct sample sample = {.room = PEERS_PROBED};
    struct peer_survey survey;
    double seconds = 1;
    int status = 1;

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;)
        if (option != 's' || !ctl_parse_number("--seconds", optarg, 0.1, 600, &seconds))
            return CTL_USAGE;
    if (argc - optind > 1)
        return CTL_USAGE;
    check_cpu();
    survey = (struct peer_survey){argv[optind], json_object()};
    if (sample_twice(&sample, &survey, seconds)) {
        check_ports(sample.now);
        check_cores(&sample);
        check_drops(&sample);
        check_scripts(sample.now);
        outlook_check(sample.now, warn);
        check_slow_path(&sample, survey.by_reason);
        check_flows(&sample, join_network(ctl_number(sample.now, "pid")));
        if (check_peers(&sample, argv[optind])) {
            printf("%u finding%s.\n", finding_count, finding_count == 1 ? "" : "s");
            status = 0;
        } else {
            ctl_fail("no peer has the name or address %s", argv[optind]);
        }
    }
    sample_free(&sample);
    json_decref(survey.by_reason);
    return status;
}
