// penstockctl switch: makes one of OpenVPN's units run Penstock, or OpenVPN again. The unit stays
// OpenVPN's, so whatever starts, restarts, enables or alters it goes on working.
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/ctl.h"
#include "cli/switch/drop_ins.h"
#include "cli/switch/unit.h"
#include "common/util.h"

#define LOCK_FILE "/run/penstock-switch.lock"
#define SUFFIX ".service"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789:_.-\\"
#define OPENVPN_IS_UP "Initialization Sequence Completed"
#define STEADY_MS 2000 // a daemon that ends sooner has not come up
#define POLL_MS 250
#define DEFAULT_WAIT_SECONDS 60

static const struct unit_family {
    const char *prefix, *folder;
    const char *ours; // the unit of Penstock's that runs the same file
} families[] = {
    {"openvpn-server@", "/etc/openvpn/server", "penstock-server@"},
    {"openvpn-client@", "/etc/openvpn/client", "penstock-client@"},
    {"openvpn@", "/etc/openvpn"},
};

struct move {
    struct unit unit, ours;
    bool back;
    double wait_seconds;
};

static volatile sig_atomic_t interrupted;

static void note_interrupt(int number)
{
    interrupted = number;
}

// How surely a bare name means this unit; 0 if it cannot.
static int rank(const struct unit *unit, const char *file, bool back)
{
    if (back && drop_ins_get(unit->name))
        return 5;
    if (strcmp(unit->load_state, "loaded") != 0)
        return 0;
    if (unit_is_meant_to_run(unit))
        return 3 + unit_is_active(unit);
    return unit_is_enabled(unit) ? 2 : access(file, F_OK) == 0;
}

static bool find_unit(struct move *move, const char *given)
{
    const char *at = strchr(given, '@'), *instance = at ? at + 1 : given;
    int size = (int)strlen(instance), best = 0;
    char rival[sizeof(move->unit.name)] = "";

    if (at && size >= (int)strlen(SUFFIX) && strcmp(instance + size - strlen(SUFFIX), SUFFIX) == 0)
        size -= (int)strlen(SUFFIX);
    if (!size || size > 200 || instance[strspn(instance, NAME_CHARACTERS)])
        return !ctl_fail("'%s' is not a name as in openvpn-server@NAME", given);
    for (const struct unit_family *family = families; family < families + ARRAY_SIZE(families);
         family++) {
        char file[PATH_MAX];
        struct unit unit;
        int score;

        if (at && strncmp(given, family->prefix, strlen(family->prefix)) != 0)
            continue;
        snprintf(unit.name, sizeof(unit.name), "%s%.*s" SUFFIX, family->prefix, size, instance);
        snprintf(file, sizeof(file), "%s/%.*s.conf", family->folder, size, instance);
        if (!unit_read(&unit))
            return false;
        score = rank(&unit, file, move->back) + (at && strcmp(unit.load_state, "loaded") == 0);
        if (score == best)
            memcpy(rival, unit.name, sizeof(rival));
        if (score <= best)
            continue;
        best = score;
        move->unit = unit;
        rival[0] = move->ours.name[0] = '\0';
        if (family->ours)
            snprintf(move->ours.name, sizeof(move->ours.name), "%s%.*s" SUFFIX, family->ours, size,
                     instance);
    }
    if (!best)
        return !ctl_fail("%s is no instance of openvpn-server@, openvpn-client@ or openvpn@ here. "
                         "Without OpenVPN's units, use penstock-server@ or penstock-client@",
                         given);
    if (rival[0])
        return !ctl_fail("that could be %s or %s: give the whole name", move->unit.name, rival);
    return !move->ours.name[0] || unit_read(&move->ours);
}

// A running daemon has its arguments as they really are, with quotes and variables resolved.
// Returns how many words it put in `words`, which then ends with NULL. They are never freed.
static int read_arguments(const struct unit *unit, char **words, int most)
{
    FILE *from;
    char path[32];
    int count = 0, end = unit->pid ? '\0' : ' ';

    snprintf(path, sizeof(path), "/proc/%d/cmdline", unit->pid);
    from =
        unit->pid ? fopen(path, "re") : fmemopen((char *)unit->command, strlen(unit->command), "r");
    for (size_t size = 0; from && count < most - 1; size = 0, count++) {
        ssize_t length;

        words[count] = NULL;
        if ((length = getdelim(&words[count], &size, end, from)) <= 0)
            break;
        if (words[count][length - 1] == end)
            words[count][length - 1] = '\0';
    }
    if (from)
        fclose(from);
    words[count] = NULL;
    return count;
}

static bool is_openvpn(const char *program)
{
    char given[PATH_MAX], usual[PATH_MAX];

    return strcmp(program, "openvpn") == 0 ||
           (realpath(program, given) && realpath(OPENVPN_PROGRAM, usual) &&
            strcmp(given, usual) == 0);
}

static int check_as_unit(const struct unit *unit)
{
    char *words[1024], path[32];
    int count = read_arguments(unit, words, ARRAY_SIZE(words));

    if (count < 2 || !is_openvpn(words[0]))
        return ctl_fail("%s runs '%s', and only " OPENVPN_PROGRAM " can be switched", unit->name,
                        unit->command);
    if (!unit->pid && strchr(unit->command, '$'))
        return ctl_fail("%s has variables in its arguments: start it first", unit->name);
    if (chdir(unit->folder[0] ? unit->folder : "/") < 0)
        return ctl_fail("cannot enter %s: %s", unit->folder, strerror(errno));
    // The addresses and devices that count are those of the daemon's network namespace.
    snprintf(path, sizeof(path), "/proc/%d/ns/net", unit->pid);
    setns(open(path, O_RDONLY | O_CLOEXEC), CLONE_NEWNET);
    return ctl_check(count, words);
}

static bool passes_check(const struct unit *unit)
{
    int status = 1;
    pid_t pid = fork();

    if (pid == 0)
        _exit(check_as_unit(unit));
    if (pid < 0)
        ctl_fail("cannot check the file: %s", strerror(errno));
    else
        waitpid(pid, &status, 0);
    return status == 0;
}

static unsigned drop_ins_for(const struct unit *unit)
{
    bool loads_xdp =
        strstr(unit->capabilities, "cap_bpf") && strstr(unit->capabilities, "cap_perfmon");

    return DROP_IN_PROGRAM | (loads_xdp ? 0 : DROP_IN_CAPABILITIES) |
           (unit->lists_devices ? DROP_IN_DEVICES : 0);
}

struct unit_sighting {
    bool penstock;
    bool is_client; // known only of Penstock
    bool up;        // a client is connected, or any other daemon is ready for its peers
};

static struct unit_sighting look_at(const struct unit *unit)
{
    json_t *status = unit->pid ? ctl_glance(unit->pid) : NULL;
    struct unit_sighting seen = {status, strcmp(ctl_string(status, "role").text, "client") == 0};

    if (!status)
        seen.up = strcmp(unit->status, OPENVPN_IS_UP) == 0;
    else if (seen.is_client)
        seen.up = json_is_string(ctl_member(status, "device.name")) &&
                  ctl_number(status, "client_count") > 0;
    else
        seen.up = strcmp(ctl_string(status, "state").text, "running") == 0;
    json_decref(status);
    return seen;
}

// Returns NULL, or what went wrong. A client reports ready before it has reached its server, so one
// that was connected must be so again.
static const char *restart_and_watch(struct move *move, struct unit_sighting before)
{
    struct unit *unit = &move->unit;
    uint64_t start;
    int pid;

    if (!unit_restart(unit) || !unit_read(unit))
        return "did not start";
    pid = unit->pid;
    for (start = clock_ms(); !interrupted; usleep(POLL_MS * 1000)) {
        uint64_t waited = clock_ms() - start;
        struct unit_sighting now;
        bool must_connect;

        if (!unit_read(unit) || !unit_is_active(unit) || unit->pid != pid)
            return "ended just after its start";
        now = look_at(unit);
        must_connect = before.up && (before.is_client || now.is_client);
        if (waited < STEADY_MS)
            continue;
        if (now.penstock != move->back &&
            (now.up || (!must_connect && (move->back || now.is_client))))
            return NULL;
        if ((double)waited > move->wait_seconds * 1000)
            return must_connect ? "did not connect in time" : "did not come up in time";
    }
    return "was still starting";
}

static bool apply(const struct unit *unit, unsigned drop_ins)
{
    bool done = drop_ins_set(unit->name, drop_ins);

    return unit_reload_all() && done;
}

static const char *program_name(bool penstock)
{
    return penstock ? "Penstock" : "OpenVPN";
}

static int make_move(struct move *move, unsigned old, unsigned new)
{
    struct unit *unit = &move->unit;
    const char *from = program_name(move->back), *to = program_name(!move->back), *fault;
    const struct unit was = *unit;
    struct unit_sighting before = look_at(unit);

    // The operator's session may go through this very tunnel, and the way back must outlast it.
    signal(SIGHUP, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGINT, note_interrupt);
    signal(SIGTERM, note_interrupt);
    if (!apply(unit, new)) {
        apply(unit, old);
        return ctl_fail("%s is as it was", was.name);
    }
    if (!unit_is_meant_to_run(&was)) {
        printf("%s is stopped, and will run %s when it starts.\n", was.name, to);
        return 0;
    }
    printf("Restarting %s with %s.\n", was.name, to);
    fault = restart_and_watch(move, before);
    if (!fault) {
        printf("%s now runs %s.\n", was.name, to);
        return 0;
    }
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    unit_print_log(unit);
    if (move->back && !unit_is_active(&was))
        return ctl_fail("%s %s, but %s was not up either, so %s stays with %s", to, fault, from,
                        was.name, to);
    if (!apply(unit, old) || !unit_restart(unit))
        return ctl_fail("%s %s, and %s did not start again: %s is DOWN", to, fault, from, was.name);
    return ctl_fail("%s %s, so %s runs %s again", to, fault, was.name, from);
}

static int switch_unit(struct move *move)
{
    const struct unit *unit = &move->unit;
    unsigned old = drop_ins_get(unit->name);
    bool is_switched = old & DROP_IN_PROGRAM;
    int status = 0;

    // The links alone do not tell: an earlier run may have been cut off before its restart.
    if ((move->back ? !old : is_switched) && (!unit->pid || look_at(unit).penstock != move->back))
        printf("%s is with %s already.\n", unit->name, program_name(!move->back));
    else if (move->back)
        status = make_move(move, old, 0);
    else if (!passes_check(unit))
        return ctl_fail("%s is as it was", unit->name);
    else
        status = make_move(move, is_switched ? 0 : old, old | drop_ins_for(unit));
    if (status == 0 && !move->back)
        puts("Keep OpenVPN's package, which has the unit.");
    if (status == 0 && (unit_is_meant_to_run(&move->ours) || unit_is_enabled(&move->ours)))
        printf("%s is also in use, and starting either stops the other. To keep only one:\n"
               "  systemctl disable %s && systemctl enable --now %s\n",
               move->ours.name, move->ours.name, unit->name);
    return status;
}

int ctl_switch(int argc, char **argv)
{
    static const struct option options[] = {
        {"back", no_argument, NULL, 'b'}, {"wait", required_argument, NULL, 'w'}, {0}};
    struct move move = {.wait_seconds = DEFAULT_WAIT_SECONDS};
    int lock;

    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'b')
            move.back = true;
        else if (option != 'w' || !ctl_parse_number("--wait", optarg, 2, 3600, &move.wait_seconds))
            return CTL_USAGE;
    }
    if (optind != argc - 1)
        return CTL_USAGE;
    if (geteuid() != 0)
        return ctl_fail("switching a unit needs root");
    if (access("/run/systemd/system", F_OK) < 0)
        return ctl_fail("systemd does not run here: start penstock with the arguments of openvpn");
    lock = ctl_open_lock(LOCK_FILE);
    if (lock < 0)
        return ctl_fail("cannot open " LOCK_FILE ": %s", strerror(errno));
    if (flock(lock, LOCK_EX | LOCK_NB) < 0)
        return ctl_fail("another switch is under way");
    setvbuf(stdout, NULL, _IOLBF, 0);
    umask(022);
    return unit_reload_all() && find_unit(&move, argv[optind]) ? switch_unit(&move) : 1;
}
