// What children send the supervisor. The first byte picks the target: a plan, a request for a file
// or a socket, reports of logins, or raw messages about peers, with children dying in between.
#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "supervisor/children/refill.h"
#include "supervisor/children/relay.h"
#include "supervisor/supervisor.h"
#include "supervisor/watch/report.h"
#include "supervisor/watch/watch.h"

#define MAX_PEERS 4

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// In place of the paths library, which would talk to the kernel.
void paths_peer_set(struct paths *paths, const struct msg_peer *message)
{
    if (message->peer.slot >= MAX_PEERS || message->nat_count > MAX_NAT_RULES)
        abort();
}

void paths_peer_floated(struct paths *paths, const struct msg_float *floated)
{
    if (floated->peer.slot >= MAX_PEERS)
        abort();
}

void paths_peer_delete(struct paths *paths, struct peer_ref ref)
{
    if (ref.slot >= MAX_PEERS)
        abort();
}

static void try_plan(const uint8_t *data, size_t size)
{
    struct plan *plan = memcpy(malloc(size + !size), data, size);
    const struct plan_address *address;

    if (size >= sizeof(*plan))
        plan->size = (uint32_t)size;
    if (plan_is_valid(plan, size))
        for (unsigned i = 0; (address = plan_address_at(plan, i)); i++)
            if (address->kind == ADDRESS_NAME && strlen(plan_text(plan, address->name)) >= size)
                abort();
    free(plan);
}

static void try_request(const uint8_t *data, size_t size)
{
    struct config config = {.server = {.client_config_dir = "d", .port_share_dir = "d"},
                            .tls = {.capath = "d", .crl_path = "d", .crl_is_directory = true}};
    struct msg_socket_open socket = {0};
    struct file_request file = {0};
    char path[PATH_MAX];

    memcpy(&file, data, MIN(size, sizeof(file) - 1));
    if (files_path(path, &config, &file) == 0 && path[1] &&
        (strchr(path + 2, '/') || strcmp(path, "d/..") == 0))
        abort();
    memcpy(&socket, data, MIN(size, sizeof(socket)));
    if (sockets_allows(&config, &socket) && (socket.kind >= SOCKET_KIND_COUNT || socket.local.port))
        abort();
}

static void on_closed(void *context, int error)
{
}

// Returns the child's end.
static int connect_child(struct supervisor *supervisor, struct child *child,
                         const struct ipc_route *routes)
{
    int pair[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, pair) < 0)
        abort();
    child->name = "child";
    child->ipc = ipc_open(supervisor->base, pair[0], on_closed, NULL);
    ipc_add_routes(child->ipc, routes, supervisor);
    return pair[1];
}

static uint32_t type_of(unsigned choice)
{
    return choice == 31 ? MSG_PEER_RECORD : choice == 30 ? MSG_RECORD_PART : MSG_PEER_NEW + choice;
}

// `data` is a type, a length and that much of a body, which is filled up with zeros.
static size_t send_one(int fd, const uint8_t *data, size_t size)
{
    size_t length = MIN(data[1], size - 2);
    struct {
        uint32_t version, type;
        uint8_t body[sizeof(struct msg_peer_restore)];
    } message = {IPC_VERSION, type_of(data[0] % 32)};

    memcpy(message.body, data + 2, length);
    // Small numbers, so that messages meet the same peers.
    for (int i = 0; i < 8; i++)
        message.body[i] = i % 4 ? 0 : message.body[i] % (MAX_PEERS + 1);
    (void)!write(fd, &message, data[1] == 255 ? 8 + length : sizeof(message));
    return 2 + length;
}

static void replace_children(struct supervisor *supervisor)
{
    relay_dataplane_lost(supervisor);
    refill_peers(supervisor);
    refill_keys(supervisor);
    refill_paths(supervisor, &(uint32_t){0});
    relay_drop_unrecorded(supervisor);
    relay_restore_control(supervisor);
    relay_catch_up(supervisor);
}

static void try_messages(const uint8_t *data, size_t size)
{
    static struct config config;
    static struct supervisor supervisor;
    static alignas(CACHE_LINE)
        uint8_t counters[sizeof(struct counters) + MAX_PEERS * sizeof(struct peer_counters)];
    int ends[2];

    supervisor = (struct supervisor){.base = event_base_new(),
                                     .config = &config,
                                     .counters = (struct counters *)counters,
                                     .control = {.phase = CONTROL_RUNNING, .has_run = true}};
    sockets_init(&supervisor.sockets);
    peers_init(&supervisor.peers, MAX_PEERS);
    ends[0] = connect_child(&supervisor, &supervisor.control.child, relay_control_routes);
    ends[1] = connect_child(&supervisor, &supervisor.dataplane.child, relay_dataplane_routes);
    for (size_t at = 0; at + 2 <= size;) {
        if (data[at] & 0x40)
            replace_children(&supervisor);
        at += send_one(ends[data[at] >> 7], data + at, size - at);
        event_base_loop(supervisor.base, EVLOOP_NONBLOCK);
    }
    ipc_close(supervisor.control.child.ipc);
    ipc_close(supervisor.dataplane.child.ipc);
    close(ends[0]);
    close(ends[1]);
    peers_free(&supervisor.peers);
    event_base_free(supervisor.base);
}

static void check_history(const struct visit_history *history)
{
    const struct shelved *entry;

    TAILQ_FOREACH (entry, &history->all, next) {
        const struct visit *visit = &entry->visit;
        const char *texts[] = {visit->common_name, visit->username, visit->detail};

        if (visit->facts.kind >= VISIT_KIND_COUNT || visit->facts.reason >= REASON_COUNT)
            abort();
        for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
            if (strlen(texts[i]) >= VISIT_TEXT_SIZE || strpbrk(texts[i], "\n\r\033\177"))
                abort();
    }
}

// Each report is a type, a length and that much of a body, and a length and that much of a tail.
static void try_reports(const uint8_t *data, size_t size)
{
    static struct config config = {.server.enabled = true, .tls.crl_path = "d"};
    static struct supervisor_process process;
    static struct supervisor supervisor;
    json_t *status = json_object();

    process.watch = (struct login_watch){0};
    history_init(&process.watch.history);
    supervisor = (struct supervisor){.process = &process, .config = &config};
    supervisor.control.child.name = "child";
    for (size_t at = 0; at + 3 <= size;) {
        const struct ipc_route *route = &watch_routes[data[at] % (MSG_EXPIRY - MSG_VISIT + 1)];
        size_t length = MIN(data[at + 1], size - at - 3);
        size_t tail_size = MIN(data[at + 2], size - at - 3 - length);
        void *body = memcpy(calloc(1, route->size), data + at + 3, MIN(length, route->size));
        void *tail = memcpy(calloc(1, tail_size + 1), data + at + 3 + length, tail_size);

        route->handle(&supervisor,
                      &(struct ipc_message){route->type, body, route->size, tail, tail_size});
        free(body);
        free(tail);
        at += 3 + length + tail_size;
    }
    check_history(&process.watch.history);
    watch_add_status(status, &supervisor);
    if (!json_object_get(status, "logins") || !json_object_get(status, "expiry"))
        abort();
    json_decref(status);
    history_clear(&process.watch.history);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    if (data[0] == 0)
        try_plan(data + 1, size - 1);
    else if (data[0] == 1)
        try_request(data + 1, size - 1);
    else if (data[0] == 2)
        try_reports(data + 1, size - 1);
    else
        try_messages(data + 1, size - 1);
    return 0;
}
