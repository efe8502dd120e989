// The sockets that control asks for. The supervisor keeps them, so that they outlive any child.
#pragma once

#include <stdbool.h>

#include "common/listeners.h"
#include "common/messages/msg_control.h"
#include "supervisor/network/udp_group.h"

struct config;

// Those of one listener; the first has the other kinds too.
// An upgrade hands over the members that state/state.proto names.
struct sockets {
    struct held_socket {
        int fd;         // or -1
        bool inherited; // opened for an earlier control process
        struct msg_socket_open request;
        struct endpoint local;
    } held[SOCKET_KIND_COUNT];
    int data_fd, probe_fd; // the rest of the UDP socket's reuseport group, or -1
    unsigned more_count;
    int more_fds[MAX_WORKERS - 1]; // like `data_fd`, for a server's other workers
};

void sockets_init(struct sockets *sockets);
void sockets_close(struct sockets *sockets, enum socket_kind kind);
// Closes them all, and removes the management socket from the file system.
void sockets_free(struct sockets *sockets, const struct config *config);

// Whether the configuration has any use for such a socket.
bool sockets_allows(const struct config *config, const struct msg_socket_open *request);
// Whether the socket that is held answers the request.
bool sockets_has(const struct sockets *sockets, const struct msg_socket_open *request);
// Replaces the held socket of that kind. `tunnel` is the device's address, for `management tunnel`.
// Returns 0, or a negative errno after logging the cause.
int sockets_open(struct sockets *sockets, const struct config *config,
                 const struct msg_socket_open *request, const struct ip_addr *tunnel);

// Gives each of a server's workers a UDP socket of its own. Those that get none share the others.
void sockets_add_workers(struct sockets *sockets, const struct config *config, unsigned workers);
struct udp_group sockets_udp_group(const struct sockets *sockets);

// Applies sizes that are not 0 to the tunnel's sockets, and warns if they will cap the link.
void sockets_set_buffers(const struct sockets *sockets, int sndbuf, int rcvbuf);
