// What penstockctl's commands share. Each takes its own name as argv[0], and returns the exit
// status: 0, 1 after a failure that it has explained, or CTL_USAGE to have its usage printed.
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#define CTL_USAGE 2

// Returned by value, so that a call can sit in an argument list.
struct ctl_text {
    char text[512];
};

// Chooses the daemon by its process id, or with 0 by its instance name. Without this, there must
// be exactly one.
void ctl_choose(int pid, const char *name);

// Sends a command, with the members of `arguments`, which it takes over and which may be NULL.
// Returns the answer, or NULL after printing why there is none.
json_t *ctl_ask(const char *command, json_t *arguments);
// The same with up to CTL_MAX_FDS descriptors, which the caller keeps.
json_t *ctl_ask_with(const char *command, json_t *arguments, const int *fds, unsigned fd_count);
// Any daemon's status, without its clients. It prints nothing, and soon gives up with NULL.
json_t *ctl_glance(int pid);

// Prints "penstockctl: ..." on standard error, and returns 1.
int ctl_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Opens a file for flock() that no other user can open, and so hold. Returns as open() does.
int ctl_open_lock(const char *path);

// Reads an option's value. Returns false after printing the range that it must be in.
bool ctl_parse_number(const char *option, const char *text, double least, double most,
                      double *value);

// A member of an answer, by a path such as "sent.bytes". What is absent gives NULL, 0 or "-".
// Text comes back safe to print on a terminal, whatever a peer put in it.
const json_t *ctl_member(const json_t *object, const char *path);
long long ctl_number(const json_t *object, const char *path);
struct ctl_text ctl_string(const json_t *object, const char *path);
// "1.5 GB", for `unit` "B".
struct ctl_text ctl_scaled(double amount, const char *unit);

int ctl_capture(int argc, char **argv);
int ctl_doctor(int argc, char **argv);
int ctl_check(int argc, char **argv);
int ctl_drain(int argc, char **argv);
int ctl_kick(int argc, char **argv);
int ctl_list(int argc, char **argv);
int ctl_metrics(int argc, char **argv);
int ctl_reload(int argc, char **argv);
int ctl_speed(int argc, char **argv);
int ctl_status(int argc, char **argv);
int ctl_switch(int argc, char **argv);
int ctl_upgrade(int argc, char **argv);
int ctl_nics(int argc, char **argv);
int ctl_bind(int argc, char **argv);
int ctl_unbind(int argc, char **argv);
int ctl_top(int argc, char **argv);
int ctl_why(int argc, char **argv);
// The child that the supervisor starts for the `metrics` directive.
int ctl_serve_metrics(void);
