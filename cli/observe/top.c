// penstockctl top: rates by way, core, drop reason and client, redrawn every second.
#include <getopt.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <termios.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "cli/observe/sample.h"

#define CORES_A_ROW 4
#define TALLEST_SCREEN 500
#define BAR "||||||||"
#define ENTER_SCREEN "\033[?1049h\033[?7l\033[?25l" // a second screen, no wrapping, no cursor
#define LEAVE_SCREEN "\033[?25h\033[?7h\033[?1049l"
#define CLEAR_SCREEN "\033[H\033[J"

static volatile sig_atomic_t stopping;

// Each of these returns the number of rows that it printed.

static int print_ways(const struct sample *sample)
{
    const char *way;
    json_t *counts, *one;
    size_t index;
    int rows = 2;

    printf("\n%-16s %14s %14s %14s %14s\n", "WAY", "RECEIVED", "", "SENT", "");
    json_object_foreach ((json_t *)ctl_member(sample->now, "ways"), way, counts) {
        if (ctl_number(counts, "received.packets") + ctl_number(counts, "sent.packets") == 0)
            continue;
        printf("%-16s %14s %14s %14s %14s\n", way,
               ctl_scaled(8 * sample_rate(sample, "ways.%s.received.bytes", way), "bit/s").text,
               ctl_scaled(sample_rate(sample, "ways.%s.received.packets", way), "pkt/s").text,
               ctl_scaled(8 * sample_rate(sample, "ways.%s.sent.bytes", way), "bit/s").text,
               ctl_scaled(sample_rate(sample, "ways.%s.sent.packets", way), "pkt/s").text);
        rows++;
    }
    json_array_foreach (ctl_member(sample->now, "flow_offload"), index, one) {
        printf("%lld flow(s) through %s\n", ctl_number(one, "flows"),
               ctl_string(one, "interface").text);
        rows++;
    }
    return rows;
}

static int print_cores(const struct sample *sample)
{
    const json_t *workers = ctl_member(sample->now, "workers");
    size_t count = json_array_size(workers);

    printf("\nCORES\n");
    for (size_t i = 0; i < count; i++) {
        double load = sample_load(sample, i);
        int width = sizeof(BAR) - 1;

        printf("%2zu [%-*.*s]%4.0f%%%s", i, width, (int)(load * width + 0.5), BAR, load * 100,
               (i + 1) % CORES_A_ROW && i + 1 < count ? "  " : "\n");
    }
    return 2 + (int)howmany(count, CORES_A_ROW);
}

static int print_drops(const struct sample *sample)
{
    const char *reason;
    json_t *total;
    int rows = 0;

    json_object_foreach ((json_t *)ctl_member(sample->now, "drops"), reason, total) {
        if (json_number_value(total) == 0)
            continue;
        if (rows++ == 0)
            printf("\n%-16s %14s %14s\n", "DROPS", "RATE", "TOTAL");
        printf("%-16s %14s %14.0f\n", reason,
               ctl_scaled(sample_rate(sample, "drops.%s", reason), "pkt/s").text,
               json_number_value(total));
    }
    return rows ? rows + 2 : 0;
}

static json_t *describe_client(json_t *client, void *context)
{
    char text[2 * sizeof(struct ctl_text) + 32];

    snprintf(text, sizeof(text), "%-22.22s %-22s %-7s", ctl_string(client, "common_name").text,
             ctl_string(client, "remote").text, ctl_string(client, "path.way").text);
    return json_string_nocheck(text);
}

static void print_clients(const struct sample *sample, int room)
{
    const struct client_rate *rates = sample->busiest;

    printf("\n%-22s %-22s %-7s %12s %12s\n", "CLIENT", "ADDRESS", "WAY", "RECEIVED", "SENT");
    for (size_t i = 0; i < sample->count && (int)i + 2 < room; i++)
        printf("%s %12s %12s\n", json_string_value(rates[i].kept),
               ctl_scaled(rates[i].received, "bit/s").text,
               ctl_scaled(rates[i].sent, "bit/s").text);
}

static void draw(const struct sample *sample, bool screen)
{
    struct winsize window = {0};
    int room = INT_MAX;

    if (screen) {
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &window);
        room = (window.ws_row ? window.ws_row : 24) - 2;
        fputs(CLEAR_SCREEN, stdout);
    }
    printf("penstock %s, pid %lld, %s, %lld connected\n", ctl_string(sample->now, "role").text,
           ctl_number(sample->now, "pid"), ctl_string(sample->now, "state").text,
           ctl_number(sample->now, "client_count"));
    room -= print_ways(sample);
    room -= print_cores(sample);
    room -= print_drops(sample);
    print_clients(sample, room);
    if (!screen)
        putchar('\n');
    fflush(stdout);
}

static void on_signal(int number)
{
    stopping = 1;
}

// Any key but q redraws at once.
static void pause_for(int ms, bool keys)
{
    struct pollfd input = {keys ? STDIN_FILENO : -1, POLLIN, 0};
    char key;

    if (poll(&input, 1, ms) > 0 && (read(STDIN_FILENO, &key, 1) != 1 || key == 'q'))
        stopping = 1;
}

static bool run(int interval_ms, long count)
{
    bool screen = !count && isatty(STDOUT_FILENO);
    struct termios saved;
    bool keys = screen && tcgetattr(STDIN_FILENO, &saved) == 0;
    struct sample sample = {.keep = describe_client, .room = screen ? TALLEST_SCREEN : SIZE_MAX};
    bool alive = sample_advance(&sample);

    if (!alive) {
        sample_free(&sample);
        return false;
    }
    if (keys) {
        struct termios raw = saved;

        raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        raw.c_cc[VSUSP] = _POSIX_VDISABLE;
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    }
    if (screen) {
        fputs(ENTER_SCREEN, stdout);
        draw(&sample, screen);
    }
    for (long drawn = 0; alive && (!count || drawn < count); drawn++) {
        pause_for(interval_ms, keys);
        if (stopping)
            break;
        alive = sample_advance(&sample);
        if (alive)
            draw(&sample, screen);
    }
    if (screen) {
        fputs(LEAVE_SCREEN, stdout);
        fflush(stdout);
    }
    if (screen && !alive)
        ctl_fail("the daemon no longer answers");
    if (keys)
        tcsetattr(STDIN_FILENO, TCSANOW, &saved);
    sample_free(&sample);
    return alive;
}

int ctl_top(int argc, char **argv)
{
    static const struct option options[] = {
        {"interval", required_argument, NULL, 'i'}, {"count", required_argument, NULL, 'c'}, {0}};
    struct sigaction action = {.sa_handler = on_signal};
    double interval = 1, count = 0;
    bool valid = true;

    for (int option; valid && (option = getopt_long(argc, argv, "i:c:", options, NULL)) != -1;)
        valid = (option == 'i' && ctl_parse_number("--interval", optarg, 0.1, 3600, &interval)) ||
                (option == 'c' && ctl_parse_number("--count", optarg, 1, INT_MAX, &count));
    if (!valid || optind != argc)
        return CTL_USAGE;
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    return run((int)(interval * 1000), (long)count) ? 0 : 1;
}
