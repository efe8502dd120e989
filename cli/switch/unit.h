// A systemd service, as systemctl shows and restarts it.
#pragma once

#include <limits.h>
#include <stdbool.h>

struct unit {
    char name[NAME_MAX + 1]; // with ".service"
    char load_state[32], active_state[32], file_state[32];
    char status[128];           // what the daemon has told systemd
    char folder[PATH_MAX];      // its working directory
    char command[2 * PATH_MAX]; // ExecStart=, with spaces between the words and nothing quoted
    char capabilities[1024];
    bool lists_devices;
    int pid;
};

// Each of these returns false after systemctl has printed why.
bool unit_reload_all(void);
// Fills in the rest from `name`.
bool unit_read(struct unit *unit);
// Returns once the daemon has reported ready.
bool unit_restart(const struct unit *unit);

bool unit_is_active(const struct unit *unit);
// Also one that is starting, or waits to be started again after a failure.
bool unit_is_meant_to_run(const struct unit *unit);
bool unit_is_enabled(const struct unit *unit);
// The end of its journal, on standard error.
void unit_print_log(const struct unit *unit);
