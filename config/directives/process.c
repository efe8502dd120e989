// The daemon itself, its log, the dataplane's own directives, and the runs that do one job.
#include <sched.h>
#include <signal.h>

#include "common/messages/msg_dataplane.h"
#include "config/parser.h"

#define MAX_IGNORED 256

static void include_file(struct parser *parser, const struct line *line)
{
    parser_read_file(parser, line->args[0]);
}

static void set_directory(struct parser *parser, const struct line *line)
{
    parser->config->process.directory = parser_path(parser, line->args[0]);
}

static void add_ignored(struct parser *parser, const struct line *line)
{
    for (unsigned i = 0; i < line->count && parser->draft.ignore_unknown.count < MAX_IGNORED; i++)
        STORE_APPEND(parser->store, parser->draft.ignore_unknown, line->args[i]);
}

// The first name stands, so that a service's own flag wins over a line in the file.
static void set_syslog(struct parser *parser, const struct line *line)
{
    struct config_process *process = &parser->config->process;

    if (!process->syslog && line->count > 0)
        process->syslog_name = line->args[0];
    process->syslog = true;
}

static void set_daemon(struct parser *parser, const struct line *line)
{
    parser->config->process.daemon = true;
    set_syslog(parser, line);
}

// Unlike other files, the log is found from the directory that is current at this line.
static void set_log(struct parser *parser, const struct line *line)
{
    if (parser->config->process.log != NULL)
        return;
    parser->config->process.log = parser_path(parser, line->args[0]);
    parser->config->process.log_append = word_is(line->directive->name, "log-append");
}

static void set_status(struct parser *parser, const struct line *line)
{
    parser->config->process.status = line->args[0];
    if (line->count > 1)
        parse_number(parser, line->args[1], 0, CONFIG_FOREVER,
                     &parser->config->process.status_seconds);
}

static void set_remap_usr1(struct parser *parser, const struct line *line)
{
    int index = parse_choice(parser, line->args[0], line->directive->syntax);

    parser->config->process.remap_usr1 = index == 0 ? SIGHUP : SIGTERM;
}

const struct directive process_directives[] = {
    {"config", "FILE|stdin", PER_CLIENT | RELOADS, CALL(include_file), "Read this file here."},
    {"cd", "DIRECTORY", 0, CALL(set_directory), "Where relative paths start."},
    {"ignore-unknown-option", "NAME ...", RELOADS, CALL(add_ignored),
     "From here on, only warn about these if they are unknown or refused."},
    {"user", "USER", 0, STRING(process.user),
     "Run the processes that face the network as this user."},
    {"group", "GROUP", 0, STRING(process.group), "And in this group."},
    {"chroot", "DIRECTORY", 0, STRING(process.chroot), "And inside this directory."},
    {"setcon", "CONTEXT", 0, STRING(process.setcon),
     "Move to this SELinux context after starting."},
    {"daemon", "[NAME]", 0, CALL(set_daemon), "Go into the background, and log to syslog."},
    {"writepid", "FILE", 0, STRING(process.writepid), "Write the process id here."},
    {"nice", "NUMBER", 0, NUMBER(process.nice, -40, 40), "Change the scheduling priority."},
    {"mlock", "", 0, FLAG(process.mlock), "Keep keys out of swap."},
    {"remap-usr1", "SIGHUP|SIGTERM", 0, CALL(set_remap_usr1), "Treat SIGUSR1 as this signal."},
    {"log", "FILE", 0, CALL(set_log), "Log to this file, emptying it first."},
    {"log-append", "FILE", 0, CALL(set_log), "Log to the end of this file."},
    {"syslog", "[NAME]", 0, CALL(set_syslog), "Log to syslog."},
    {"verb", "LEVEL", RELOADS, NUMBER(process.verb, 0, 99),
     "How much to log, from 0 to 4. Default 1."},
    {"mute", "COUNT", 0, NUMBER(process.mute, 0, INT_MAX),
     "Log at most this many like messages in a row."},
    {"suppress-timestamps", "", 0, FLAG(process.suppress_timestamps),
     "Leave the time out of log lines."},
    {"machine-readable-output", "", 0, FLAG(process.machine_readable_output),
     "Start log lines with Unix time and flags."},
    {"errors-to-stderr", "", 0, FLAG(process.errors_to_stderr), "Log errors to standard error."},
    {"status", "FILE [SECONDS]", 0, CALL(set_status), "Write the status here. Default every 60 s."},
    {"status-version", "1|2|3", 0, NUMBER(process.status_version, 1, 3),
     "The form of that file. Default 1."},
    {0},
};

static bool add_core_range(struct parser *parser, char *range)
{
    struct config_dataplane *dataplane = &parser->config->dataplane;
    const char *start = strsep(&range, "-");
    int first = 0, last = 0;

    if (!parse_number(parser, start, 0, CPU_SETSIZE - 1, &first) ||
        !parse_number(parser, range != NULL ? range : start, first, CPU_SETSIZE - 1, &last))
        return false;
    if (dataplane->cores.count + (unsigned)(last - first) >= MAX_WORKERS)
        return parser_error(parser, "there can be at most %d threads", MAX_WORKERS);
    for (int cpu = first; cpu <= last; cpu++)
        STORE_APPEND(parser->store, dataplane->cores, cpu);
    return true;
}

static void set_cores(struct parser *parser, const struct line *line)
{
    parser->config->dataplane.cores.count = 0;
    for (unsigned i = 0; i < line->count; i++) {
        char *rest = store_alloc(parser->store, strlen(line->args[i]) + 1), *range;

        if (rest != NULL)
            memcpy(rest, line->args[i], strlen(line->args[i]) + 1);
        while ((range = strsep(&rest, ",")) != NULL)
            if (*range != '\0' && !add_core_range(parser, range))
                return;
    }
    if (parser->config->dataplane.cores.count == 0)
        parser_error(parser, "names no CPU");
}

static void add_bypass(struct parser *parser, const struct line *line)
{
    struct config_bypass bypass = {line->args[0]};

    if (!parse_interface(parser, bypass.interface) ||
        !parse_prefix(parser, line->args[1], &bypass.prefix))
        return;
    if (parser->config->dataplane.bypass.count == CONFIG_MAX_BYPASS)
        parser_error(parser, "at most %d lines are possible", CONFIG_MAX_BYPASS);
    bypass.prefix = prefix_network(&bypass.prefix);
    STORE_APPEND(parser->store, parser->config->dataplane.bypass, bypass);
}

static void add_flow_offload(struct parser *parser, const struct line *line)
{
    struct config_dataplane *dataplane = &parser->config->dataplane;
    const char *interface = line->args[0];

    if (!parse_interface(parser, interface))
        return;
    for (unsigned i = 0; i < dataplane->flow_offload.count; i++)
        if (strcmp(dataplane->flow_offload.items[i], interface) == 0)
            return;
    if (dataplane->flow_offload.count == MAX_PORTS)
        parser_error(parser, "there can be at most %d", MAX_PORTS);
    else
        STORE_APPEND(parser->store, dataplane->flow_offload, interface);
}

static void set_metrics(struct parser *parser, const struct line *line)
{
    struct endpoint *metrics = &parser->config->dataplane.metrics;

    if (ip_parse(&metrics->addr, line->args[0]) < 0)
        parse_ipv4_or_name(parser, line->args[0], &metrics->addr);
    if (parse_port(parser, line->args[1], &metrics->port) && metrics->port == 0)
        parser_error(parser, "the port cannot be 0");
}

const struct directive dataplane_directives[] = {
    {"dataplane", "auto|xdp|socket", 0, CHOICE(dataplane.mode, DATAPLANE_AUTO),
     "auto uses AF_XDP where it can; xdp insists on it, even past quotas and shapers."},
    {"dataplane-cores", "LIST ...", 0, CALL(set_cores),
     "One pinned thread for each CPU in a list such as 2-5,8."},
    {"bypass", "INTERFACE PREFIX", RELOADS, CALL(add_bypass),
     "Forward to and from this network in the dataplane, past the firewall and NAT."},
    {"flow-offload", "INTERFACE", 0, CALL(add_flow_offload),
     "Carry busy connections through this interface in the dataplane, once the firewall has accepted them."},
    {"metrics", "ADDRESS PORT", RELOADS, CALL(set_metrics),
     "Serve Prometheus metrics at /metrics."},
    {0},
};

static void set_tool(struct parser *parser, const struct line *line)
{
    struct config_tool *tool = &parser->config->tool;

    *tool = (struct config_tool){(unsigned)line->directive->action.low};
    for (unsigned i = 0; i < line->count; i++)
        STORE_APPEND(parser->store, tool->arguments, line->args[i]);
}

// clang-format off
#define TOOL(kind) {set_tool, .low = (kind)}
// clang-format on

const struct directive tool_directives[] = {
    {"help", "", 0, TOOL(TOOL_HELP), "List the directives."},
    {"version", "", 0, TOOL(TOOL_VERSION), "Show the version."},
    {"genkey", "[KIND] [FILE] [METADATA]", 0, TOOL(TOOL_GENKEY),
     "Make a key: secret, tls-auth, tls-crypt, tls-crypt-v2-server, tls-crypt-v2-client or auth-token."},
    {"show-ciphers", "", 0, TOOL(TOOL_SHOW_CIPHERS), "List the data channel's ciphers."},
    {"show-digests", "", 0, TOOL(TOOL_SHOW_DIGESTS), "List the digests for `auth`."},
    {"show-tls", "", 0, TOOL(TOOL_SHOW_TLS), "List the TLS cipher suites."},
    {"show-groups", "", 0, TOOL(TOOL_SHOW_GROUPS), "List the elliptic curves."},
    {"show-curves", "", 0, TOOL(TOOL_SHOW_GROUPS), "Another name for show-groups."},
    {"show-engines", "", 0, TOOL(TOOL_SHOW_ENGINES), "Say that no OpenSSL engine is used."},
    {"show-gateway", "[TARGET]", 0, TOOL(TOOL_SHOW_GATEWAY), "Show the default gateways."},
    {"show-pkcs11-ids", "[MODULE] [0|1]", 0, TOOL(TOOL_SHOW_PKCS11_IDS),
     "List the certificates on a token."},
    {"test-crypto", "", 0, TOOL(TOOL_TEST_CRYPTO),
     "Encrypt, decrypt and verify packets with each cipher."},
    {"mktun", "", 0, TOOL(TOOL_MKTUN), "Make `dev` a lasting device, owned by `user` and `group`."},
    {"rmtun", "", 0, TOOL(TOOL_RMTUN), "Remove such a device."},
    {0},
};
