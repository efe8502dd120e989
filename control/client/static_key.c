#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

#include "common/messages/file_request.h"
#include "common/timer.h"
#include "control/auth/keyfile.h"
#include "control/client/client.h"

#define REPLAY_PERSIST_MS (60 * SECOND_MS)

// replay-persist's file, as OpenVPN writes it on a 64-bit machine.
struct replay_file {
    int64_t time;
    uint32_t packet_id, zero;
};

static uint64_t read_replay_file(void)
{
    struct replay_file file = {0};
    int fd = file_request_open(FILE_REPLAY, NULL);

    if (fd < 0)
        return 0;
    if (pread(fd, &file, sizeof(file), 0) != sizeof(file))
        file = (struct replay_file){0};
    close(fd);
    return (uint64_t)file.time << 32 | file.packet_id;
}

static void replay_timer_over(evutil_socket_t fd, short events, void *arg)
{
    static_key_persist_replay(arg);
}

void static_key_persist_replay(struct attempt *attempt)
{
    const struct peer_counters *counters = &attempt->control->counters->peers[0];
    struct client *client = attempt->client;
    uint64_t accepted = counter_get(&counters->accepted[1]);
    struct replay_file file = {.time = (int64_t)(accepted >> 32), .packet_id = (uint32_t)accepted};

    if (!attempt->config->data.replay_persist || attempt->control->tls || !attempt->tunnel)
        return;
    if (counters->generation == attempt->tunnel->peer.peer.generation &&
        accepted > client->replay_floor) {
        client->replay_floor = accepted;
        file_request_replace(FILE_REPLAY, NULL, &file, sizeof(file));
    }
    if (!attempt->replay_timer)
        attempt->replay_timer = evtimer_new(attempt->control->base, replay_timer_over, attempt);
    if (!attempt->replay_timer)
        control_out_of_memory();
    timer_set_in(attempt->replay_timer, REPLAY_PERSIST_MS);
}

// Returns 0, or -EINVAL after logging.
static int read_static_key(const struct config *config, struct msg_key *key)
{
    const struct config_blob *secret = &config->data.secret;
    struct keyfile file;
    const char *cause = keyfile_parse(&file, KEYFILE_STATIC, secret->data, secret->size);

    if (cause)
        log_error("%s: %s", secret->where, cause);
    else
        keyfile_split(file.bytes, config->link.key_direction, &key->send, &key->receive);
    explicit_bzero(&file, sizeof(file));
    return cause ? -EINVAL : 0;
}

int static_key_check(const struct config *config)
{
    struct msg_key key;
    int error = config->data.secret.data ? read_static_key(config, &key) : 0;

    explicit_bzero(&key, sizeof(key));
    return error;
}

void static_key_use(struct attempt *attempt)
{
    const struct config *config = attempt->config;
    struct client *client = attempt->client;
    struct agreement agreement = {.peer_id = WIRE_PEER_ID_NONE, .cipher = config->data.cipher};
    struct msg_key key = {.key.serial = 1};

    if (read_static_key(config, &key) < 0) {
        client_give_up(client, 1, "init_instance");
        return;
    }
    if (config->data.replay_persist) {
        uint64_t stored = read_replay_file();

        key.accepted = client->replay_floor = MAX(client->replay_floor, stored);
    }
    tunnel_attach(attempt->tunnel, 0, &agreement);
    tunnel_add_key(attempt->tunnel, &key);
    explicit_bzero(&key, sizeof(key));
    static_key_persist_replay(attempt);
}
