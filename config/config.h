// Reading OpenVPN's configuration files and command line, and the options that arrive later: pushed
// by a server, or given for one client. Nothing here changes the host or the working directory.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "config/loaded.h"

// Reads the command line (argv[0] is skipped) and every file that it leads to, keeping a snapshot
// of them. Returns 0 or -EINVAL, and either way sets *config, whose `messages` say what is wrong
// and whose `process` says where to log them. On -ENOMEM, *config may be NULL.
int config_load(struct config **config, int argc, char *const argv[]);
// The same again, from the command line and starting directory that gave `old`.
int config_reload(struct config **config, const struct config *old);
// As config_load(), for a caller without privileges: a key that it may not read is only a warning.
// That blob is then empty, and `incomplete` is set.
int config_check(struct config **config, int argc, char *const argv[]);
// Logs `messages`, with CONFIG_ERROR_PREFIX unless from config_check(). Accepts NULL.
void config_log_messages(const struct config *config);
// Wipes keys. Copies stay valid. Accepts NULL.
void config_free(struct config *config);

// Returns a new sealed memfd that holds the snapshot, or a negative errno.
int config_snapshot_write(const struct config *config);
// The same, but with what the files of keys and certificates hold now. Returns -EALREADY if that is
// nothing new. It logs a file that cannot be read.
int config_snapshot_with_new_keys(const struct config *config);
// Rebuilds the configuration from that descriptor, opening no path and leaving it open. Returns as
// config_load() does; the messages are the same ones again, so there is no need to log them.
int config_snapshot_read(struct config **config, int fd);

// A cheap copy (about 2 KB; the rest is shared) to apply options to, with connection number
// `connection` as its `link`. Returns NULL if memory runs out. Copies of one configuration must be
// made and freed on one thread.
struct config *config_copy(const struct config *config, unsigned connection);

// Applies one option from a PUSH_REPLY, without its comma, to a copy. It honours pull-filter and
// route-nopull, and logs what it skips. Returns 0 if the option was applied or skipped, -EPERM if
// `pull-filter reject` matched, or -EPROTO if the tunnel cannot work with it (compression that is
// not allowed, an unknown cipher or protocol flag, too many options). Restart on either.
int config_apply_pushed(struct config *copy, const char *option);
// Its two halves. The first logs what it does not accept. The second returns 1 for a bad option,
// which is skipped.
enum config_filter_action config_filter_pushed(const struct config *config, const char *option);
int config_try_pushed(struct config *copy, const char *option);
// The directive that a pushed option would be read as, however it is spelled; or NULL.
const char *config_pushed_name(const char *option, unsigned *argument_count);

// Applies a per-client file, client-connect's output or a management reply to a copy. `name` is
// for messages, which are logged. As in OpenVPN, a bad line is skipped and the rest applied.
// Returns how many lines were bad, or a negative errno if any of the text could not be read.
// `config FILE` lines are passed to `include`, if not NULL, which returns the file's contents from
// malloc(), or NULL with errno set. Only ENOENT makes it a mere bad line.
int config_apply_client(struct config *copy, const char *name, const void *text, size_t size,
                        char *(*include)(const char *path, size_t *size));

// Compares two loaded configurations. Returns NULL if a running daemon can move from one to the
// other (they differ only in certificates, keys for TLS, revocation, pushes, per-client settings
// and the like), or else the name of a directive whose change needs a restart.
const char *config_needs_restart(const struct config *old, const struct config *new);
// Whether the lines of that directive differ.
bool config_differs(const struct config *old, const struct config *new, const char *directive);
// Tells of each line that has gone ('-') or come ('+'), and names each directive ('~') whose lines
// are in another order or whose file or block has other contents. Returns 0 or -ENOMEM.
int config_each_change(const struct config *old, const struct config *new,
                       void (*visit)(void *context, char sign, const char *text), void *context);

// Where the plugin of that name is loaded from: `name` itself, or else `path`.
const char *config_plugin_path(char path[PATH_MAX], const char *name);

// The value of a `setenv` variable, or NULL.
const char *config_getenv(const struct config *config, const char *name);
