// A configuration once it has been read, and its limits. config.h makes and changes one.
#pragma once

#include <stdbool.h>

#include "common/log.h"
#include "config/settings.h"

#define CONFIG_MAX_FILE_SIZE (4U << 20) // a CRL may be 16 times that
#define CONFIG_MAX_LINE 4096
#define CONFIG_MAX_DEPTH 10
#define CONFIG_MAX_MTU 65000
#define CONFIG_MAX_NAT_RULES 64
#define CONFIG_MAX_BYPASS 1024
#define CONFIG_MAX_ROUTES 500000
#define CONFIG_MAX_CLIENTS (1 << 18)

#define CONFIG_ERROR_PREFIX "Options error: " // OpenVPN's, which wrappers look for

struct config_message {
    enum log_level level;
    const char *text; // "server.conf:12: cause"
};

struct config_store;

// It owns all that it points to. Treat it as read-only, but for the functions of config.h.
struct config {
    struct config_link link; // the connection in use: the first, unless config_copy() chose another
    CONFIG_LIST(struct config_link) connections; // at least one
    struct config_socket socket;
    struct config_timers timers;
    struct config_tunnel tunnel;
    struct config_routes routes;
    struct config_tls tls;
    struct config_data data;
    struct config_server server;
    struct config_instance instance;
    struct config_client client;
    struct config_login login;
    struct config_hooks hooks;
    struct config_management management;
    struct config_process process;
    struct config_dataplane dataplane;
    struct config_tool tool;
    const char *own_mac; // for push-peer-info: of the interface with the default route, or NULL

    CONFIG_LIST(struct config_message) messages; // every error and warning from loading
    const char *first_client_error; // from config_apply_client(): "ccd/alice:2: cause", or NULL
    bool incomplete;
    struct config_store *store;
};
