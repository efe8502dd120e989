// The tables of directives. They drive parsing, --help, the reference page and reloading.
#pragma once

#include <limits.h>

#include "config/loaded.h"

struct parser;
struct line;

enum directive_flag {
    // Where it may stand, besides a file or the command line.
    PUSHED = 1 << 0,
    PER_CLIENT = 1 << 1,
    CONNECTION = 1 << 2,
    NOT_IN_FILE = 1 << 3,

    ROUTING = 1 << 4, // route-nopull stops it from being pushed
    INLINE = 1 << 5,  // a block may take the place of the first argument
    RELOADS = 1 << 6, // it may change while running
    SERVER_ONLY = 1 << 7,
    TLS_ONLY = 1 << 8,
    SERVER_RELOADS = 1 << 9, // with RELOADS: only under `mode server`
};

enum directive_status {
    STATUS_IMPLEMENTED,
    STATUS_IGNORED,
    STATUS_REFUSED,
};

struct directive_action {
    void (*apply)(struct parser *parser, const struct line *line);
    size_t offset; // of the field in struct config, for the general handlers
    int64_t low, high;
    enum directive_status status;
};

struct directive {
    const char *name;
    // It gives the number of arguments too: [WORD] is optional, and ... stands for any number.
    const char *syntax;
    unsigned flags;
    struct directive_action action;
    const char *summary; // or the reason for ignoring or refusing it
};

struct directive_table {
    const char *title;
    const struct directive *rows; // ends with a row of zeros
};

// Ends with a row of zeros.
extern const struct directive_table directive_tables[];

extern const struct directive link_directives[], tunnel_directives[], route_directives[],
    tls_directives[], data_directives[], server_directives[], client_directives[],
    login_directives[], hook_directives[], management_directives[], process_directives[],
    dataplane_directives[], dpdk_directives[], tool_directives[], ignored_directives[],
    refused_directives[];

// Ignores case. Returns NULL if there is none.
const struct directive *directive_find(const char *name);
// The name that was probably meant, or NULL.
const char *directive_suggest(const char *name);
void directive_count_arguments(const struct directive *directive, unsigned *least, unsigned *most);

// General handlers, which put the first argument in the row's field.
void set_flag(struct parser *parser, const struct line *line);
void set_number(struct parser *parser, const struct line *line);
void set_large_number(struct parser *parser, const struct line *line);
void set_string(struct parser *parser, const struct line *line);
void set_choice(struct parser *parser, const struct line *line);
void set_blob(struct parser *parser, const struct line *line);
void set_command(struct parser *parser, const struct line *line);
void add_strings(struct parser *parser, const struct line *line);

// Fails to compile if the field has another type.
#define FIELD(type, member) \
    _Generic(((struct config *)0)->member, type : offsetof(struct config, member))

// clang-format off
#define FLAG(member) {set_flag, FIELD(bool, member)}
#define NUMBER(member, low, high) {set_number, FIELD(int, member), low, high}
#define SECONDS(member) NUMBER(member, 0, CONFIG_FOREVER)
#define LARGE_NUMBER(member) {set_large_number, FIELD(int64_t, member), 0, INT64_MAX}
#define STRING(member) {set_string, FIELD(const char *, member)}
#define STRINGS(member) {add_strings, FIELD(struct config_strings, member)}
// The syntax lists the words in the order of the enum, starting at `first`.
#define CHOICE(member, first) {set_choice, FIELD(unsigned, member), first}
#define BLOB(member) {set_blob, FIELD(struct config_blob, member)}
#define SCRIPT(script) {set_command, FIELD(struct config_command, hooks.scripts[script])}
#define CALL(function) {function}
#define IGNORED {.status = STATUS_IGNORED}
#define REFUSED {.status = STATUS_REFUSED}
// clang-format on
