// The load generator's options and commands.
#include <arpa/inet.h>
#include <getopt.h>
#include <poll.h>
#include <rte_cycles.h>
#include <rte_ethdev.h>
#include <unistd.h>

#include "config/config.h"
#include "control/auth/tls.h"
#include "load/load.h"

#define BUFFERS 16383
#define ARP_PATIENCE_MS 10000
#define INNER_MIN 28
#define INNER_MAX 1500

static const char usage[] =
    "Usage: penstock-load EAL-OPTIONS -- --wan ADDRESS,GATEWAY [--lan ADDRESS,GATEWAY]\n"
    "                     [--config CLIENT.CONF] [--sources PREFIX] < COMMANDS\n"
    "The first DPDK port faces the server, and the second is on its LAN. Commands, one a line:\n"
    "  connect clients=N [parallel=N] [seconds=S]\n"
    "  up | down | across     [clients=N] [size=BYTES|imix] [rate=PPS | train=N] [seconds=S]\n"
    "                         [to=ADDRESS] [pause=S] [flows=N [repeat=N] [nat=ADDRESS]]\n"
    "  plain | esp            the same, for programs other than OpenVPN servers\n"
    "  hellos | garbage | forged  rate=PPS [clients=N] [size=BYTES] [seconds=S]\n"
    "  echo to=ADDRESS rate=PPS [clients=N]\n"
    "  gaps\n"
    "  forget\n"
    "Each is answered by a line of JSON.\n";

static const char *const kind_names[] = {
    [TRAFFIC_UP] = "up",           [TRAFFIC_DOWN] = "down",     [TRAFFIC_ACROSS] = "across",
    [TRAFFIC_PLAIN] = "plain",     [TRAFFIC_ESP] = "esp",       [TRAFFIC_HELLOS] = "hellos",
    [TRAFFIC_GARBAGE] = "garbage", [TRAFFIC_FORGED] = "forged",
};

volatile sig_atomic_t load_interrupted;

static void interrupt(int number)
{
    load_interrupted = 1;
}

static bool complain(const char *problem, const char *detail)
{
    log_error("%s%s", problem, detail);
    return false;
}

static bool parse_address(const char *text, uint32_t *address)
{
    struct in_addr parsed;

    if (!text || inet_pton(AF_INET, text, &parsed) != 1)
        return complain("Not an IPv4 address: ", text ? text : "");
    *address = ntohl(parsed.s_addr);
    return true;
}

static bool parse_wire(char *text, struct wire *wire)
{
    return parse_address(strsep(&text, ","), &wire->address) && parse_address(text, &wire->gateway);
}

static bool parse_number(const char *text, double least, double most, double *number)
{
    char *end;

    *number = strtod(text, &end);
    if (end == text || *end || !(*number >= least && *number <= most))
        return complain("Not a number, or out of range: ", text);
    return true;
}

static bool parse_count(const char *text, unsigned least, unsigned most, unsigned *count)
{
    double number;

    if (!parse_number(text, least, most, &number))
        return false;
    *count = (unsigned)number;
    return true;
}

static bool parse_sources(char *text, struct load *load)
{
    unsigned bits = 32;

    if (!parse_address(strsep(&text, "/"), &load->first_source) ||
        (text && !parse_count(text, 8, 32, &bits)))
        return false;
    load->source_count = 1U << (32 - bits);
    return true;
}

static bool read_config(struct load *load, char *path)
{
    int error = config_load(&load->config, 3, (char *[]){"penstock-load", "--config", path, NULL});

    config_log_messages(load->config);
    if (error < 0)
        return false;

    const struct config_link *link = &load->config->link;

    if (link->transport != TRANSPORT_UDP || link->fragment || load->config->tunnel.tap)
        return complain("The clients need proto udp and dev tun, and no fragment: ", path);
    load->server_port = link->remote_port;
    return parse_address(link->remote, &load->server) &&
           session_params_init(&load->params, load->config) == 0 &&
           (tls_context_new(&load->params.tls, load->config, NULL) == 0 ||
            complain("Cannot use the certificate and key of ", path));
}

static bool parse_options(struct load *load, int argc, char **argv)
{
    static const struct option options[] = {
        {"wan", required_argument, NULL, 'w'},
        {"lan", required_argument, NULL, 'l'},
        {"config", required_argument, NULL, 'c'},
        {"sources", required_argument, NULL, 's'},
        {0},
    };
    int option;

    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
        if ((option == 'w' && !parse_wire(optarg, &load->wan)) ||
            (option == 'l' && !parse_wire(optarg, &load->lan)) ||
            (option == 'c' && !read_config(load, optarg)) ||
            (option == 's' && !parse_sources(optarg, load)))
            return false;
    }
    if (option != -1 || optind < argc || !load->wan.address) {
        fputs(usage, stderr);
        return false;
    }
    if (load->source_count == 0) {
        load->first_source = load->wan.address;
        load->source_count = 1;
    }
    return true;
}

static bool parse_argument(char *word, struct load_command *command)
{
    const char *name = strsep(&word, "=");

    if (!word)
        return complain("Expected NAME=VALUE: ", name);
    if (strcmp(name, "clients") == 0)
        return parse_count(word, 1, CLIENTS_MAX, &command->clients);
    if (strcmp(name, "parallel") == 0)
        return parse_count(word, 1, CLIENTS_MAX, &command->parallel);
    if (strcmp(name, "train") == 0)
        return parse_count(word, 8 * WIRE_BURST, TRAIN_MAX, &command->train);
    if (strcmp(name, "seconds") == 0)
        return parse_number(word, 0.001, 3600, &command->seconds);
    if (strcmp(name, "pause") == 0)
        return parse_number(word, 0, 0.1, &command->pause);
    if (strcmp(name, "rate") == 0)
        return parse_number(word, 0, 1e9, &command->rate);
    if (strcmp(name, "to") == 0)
        return parse_address(word, &command->to);
    if (strcmp(name, "flows") == 0)
        return parse_count(word, 1, LOAD_FLOWS_MAX, &command->flows);
    if (strcmp(name, "repeat") == 0)
        return parse_count(word, 1, TRAIN_MAX, &command->repeat);
    if (strcmp(name, "nat") == 0)
        return parse_address(word, &command->nat);
    if (strcmp(name, "size") != 0)
        return complain("Unknown argument: ", name);
    command->size = 0;
    return strcmp(word, "imix") == 0 || parse_count(word, INNER_MIN, INNER_MAX, &command->size);
}

static void serve_or_sleep(struct load *load)
{
    if (!traffic_idle(load))
        rte_delay_us_sleep(200);
}

static bool resolve(struct load *load, struct wire *wire)
{
    uint64_t start = clock_ms(), asked = 0;

    if (!wire->present)
        return complain("This command needs --lan and a second port", "");
    while (!wire->resolved && !load_interrupted && clock_ms() < start + ARP_PATIENCE_MS) {
        if (clock_ms() > asked + 100) {
            wire_ask_gateway(wire);
            asked = clock_ms();
        }
        serve_or_sleep(load);
    }
    return wire->resolved || complain("A gateway does not answer ARP", "");
}

static bool run_connect(struct load *load, const struct load_command *command)
{
    if (!resolve(load, &load->wan))
        return false;

    uint64_t start = clock_ms();

    while (load->connected + load->failed < command->clients && !load_interrupted &&
           (double)(clock_ms() - start) < command->seconds * 1000) {
        if (load->started < command->clients &&
            load->started - load->connected - load->failed < command->parallel) {
            clients_start_next(load);
            traffic_idle(load);
        } else {
            serve_or_sleep(load);
        }
    }
    printf("{\"connected\": %u, \"failed\": %u, \"seconds\": %.3f}\n", load->connected,
           load->failed, (double)(clock_ms() - start) / 1000);
    return true;
}

static bool run_traffic(struct load *load, const struct load_command *command)
{
    enum traffic_kind kind = command->kind;
    bool uses_clients = kind <= TRAFFIC_ACROSS, flood = kind >= TRAFFIC_HELLOS;

    if (uses_clients && (command->clients == 0 || command->clients > load->started))
        return complain("Connect that many clients first", "");
    if (command->flows ? kind > TRAFFIC_DOWN : command->repeat || command->nat)
        return complain("Only up and down have flows, and repeat and nat need them", "");
    if (command->train && command->rate > 0)
        return complain("Trains have no rate", "");
    if (flood && command->rate == 0)
        return complain("This command needs a rate", "");
    if (!flood && kind != TRAFFIC_DOWN && kind != TRAFFIC_ACROSS && !command->to)
        return complain("This command needs to=ADDRESS or --lan", "");
    if (kind == TRAFFIC_PLAIN && !load->lan.present)
        return complain("This command needs --lan and a second port", "");
    if (((uses_clients || flood) && !resolve(load, &load->wan)) ||
        (kind == TRAFFIC_DOWN && !resolve(load, &load->lan)))
        return false;
    return traffic_run(load, command) || complain("Some packets came back wrong", "");
}

static bool run_echo(struct load *load, const struct load_command *command)
{
    if (command->clients == 0 || command->clients > load->started)
        return complain("Connect that many clients first", "");
    if (command->rate > 0 && !command->to)
        return complain("This command needs to=ADDRESS or --lan", "");
    echo_start(load, command);
    return puts("{}") >= 0;
}

static bool run_line(struct load *load, char *line)
{
    const char *verb = strtok(line, " \t\r\n");

    if (!verb || verb[0] == '#')
        return true;

    bool connecting = strcmp(verb, "connect") == 0;
    struct load_command command = {.clients = load->started,
                                   .parallel = 64,
                                   .size = 64,
                                   .seconds = connecting ? 120 : 1,
                                   .to = load->lan.address};

    for (char *word; (word = strtok(NULL, " \t\r\n"));)
        if (!parse_argument(word, &command))
            return false;
    if (strcmp(verb, "echo") == 0)
        return run_echo(load, &command);
    if (strcmp(verb, "gaps") == 0) {
        echo_report(load);
        return true;
    }
    if (strcmp(verb, "forget") == 0) {
        clients_forget(load);
        load->wan.resolved = load->lan.resolved = false;
        return puts("{}") >= 0;
    }
    while (command.kind < ARRAY_SIZE(kind_names) && strcmp(verb, kind_names[command.kind]) != 0)
        command.kind++;
    if (!connecting && command.kind == ARRAY_SIZE(kind_names))
        return complain("Unknown command: ", verb);
    if (!load->config && command.kind != TRAFFIC_PLAIN && command.kind != TRAFFIC_ESP)
        return complain("--config is needed for ", verb);
    return connecting ? run_connect(load, &command) : run_traffic(load, &command);
}

// The clients stay connected while it waits for a line.
static bool run_input(struct load *load)
{
    struct pollfd input = {STDIN_FILENO, POLLIN};
    char line[256];

    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    while (!load_interrupted) {
        if (poll(&input, 1, traffic_idle(load) ? 0 : 2) <= 0)
            continue;
        if (!fgets(line, sizeof(line), stdin))
            return true;
        if (!run_line(load, line))
            return false;
    }
    return true;
}

static bool open_ports(struct load *load)
{
    wire_pool = rte_pktmbuf_pool_create("load", BUFFERS, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE,
                                        (int)rte_socket_id());
    if (!wire_pool)
        return complain("Cannot make the packet pool: ", rte_strerror(rte_errno));

    int error = wire_open(&load->wan, 0);

    if (error == 0 && load->lan.address)
        error = wire_open(&load->lan, 1);
    return error == 0 || complain("Cannot start a port: ", strerror(-error));
}

int main(int argc, char **argv)
{
    static struct load load;

    if (argc < 2 || strcmp(argv[1], "--help") == 0) {
        fputs(usage, argc < 2 ? stderr : stdout);
        return argc < 2 ? 2 : 0;
    }
    log_set_verb(0);
    rte_openlog_stream(stderr);
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);

    int used = rte_eal_init(argc, argv);

    if (used < 0 || crypto_init() < 0)
        return 1;
    load.crypto = crypto_new();

    bool done = load.crypto && parse_options(&load, argc - used, argv + used) &&
                open_ports(&load) && run_input(&load);

    clients_forget(&load);
    wire_close(&load.wan);
    wire_close(&load.lan);
    rte_eal_cleanup();
    return done ? 0 : 1;
}
