// What the parts of the reader share: its state, one parsed line, and helpers for the handlers.
#pragma once

#include "config/directive.h"
#include "config/store.h"
#include "config/text.h"

enum parser_source {
    SOURCE_FILE, // and the command line
    SOURCE_PUSH,
    SOURCE_CLIENT,
};

struct local_draft {
    const char *host; // NULL for *
    int port;         // -1 if left out
    const char *proto;
    struct config_origin origin;
};

// How a link was written, which decides its defaults.
struct link_wording {
    bool plain_tcp; // neither tcp-client nor tcp-server
    bool bind, nobind, lport;
    bool mssfix;
    bool tun_mtu_extra;
    bool own_key; // a <connection> block has its own tls-auth or tls-crypt
    int link_mtu;
    bool has_local;
    struct local_draft local; // the last such line
};

struct link_draft {
    struct config_link link;
    struct link_wording wording;
    struct config_origin origin;
};

struct remote_draft {
    const char *host;
    uint16_t port;     // 0 if left out
    const char *proto; // NULL if left out
    struct config_origin origin;
};

// What cannot be acted on until the whole configuration has been read.
struct draft {
    struct link_wording wording; // of config->link
    CONFIG_LIST(struct link_draft) blocks;
    CONFIG_LIST(struct remote_draft) remotes;
    CONFIG_LIST(struct local_draft) locals; // outside any block
    const char *proto_force;
    const char *dev_type;
    struct ip_prefix server, server_ipv6;
    bool nopool;
    bool bridge_nogw;
    struct ip_addr bridge_gateway;
    int keepalive_ping, keepalive_timeout;
    const char *cipher, *fallback, *data_ciphers;
    bool ncp_disable;
    int compat_version; // 20407 for 2.4.7
    struct config_strings ignore_unknown;
    bool forward_compatible;
};

struct parser {
    struct config *config;
    struct config_store *store;
    enum parser_source source;
    bool unprivileged;
    char *(*include)(const char *path, size_t *size);

    struct config_origin origin;
    const char *subject;    // the directive that messages are about, or NULL
    const char *typography; // what text_typography() says of the line
    bool in_connection;
    unsigned depth, includes;
    size_t bytes_read;
    unsigned errors, warnings;
    bool unworkable;  // a pushed option was refused that the tunnel cannot do without
    bool partly_read; // what was left unread may hold `disable`
    struct draft draft;
};

struct line {
    const struct directive *directive;
    unsigned count;
    const char *args[TEXT_MAX_WORDS]; // in the store; NULL beyond `count`
    char *block;                      // the inline block, if the first argument is one
};

#define INLINE_PATH "[[INLINE]]"

// parser.c: from text to handlers.
void parser_read_arguments(struct parser *parser);
void parser_read_file(struct parser *parser, const char *path);
// Returns false if the bytes are not text, or too many.
bool parser_read_bytes(struct parser *parser, const char *name, const uint8_t *data, size_t size);
void parser_read_lines(struct parser *parser, char *text);
// `text` has been through text_plain_spaces(). `rest` holds the lines that follow, for a block.
void parser_read_line(struct parser *parser, char *text, char **rest);

// messages.c. Each message starts with the current origin and subject. parser_error() returns
// false, for the caller to pass on.
bool parser_error(struct parser *parser, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void parser_warn(struct parser *parser, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
bool parser_gave_up(const struct parser *parser);
// "FILE:LINE: SUBJECT DETAIL", in the store.
const char *parser_where(struct parser *parser, const char *detail);
// Whether the directive was read. If so, messages are from now on about its last use.
bool parser_given(struct parser *parser, const char *name);
// Messages are from now on about the configuration as a whole.
struct parser *parser_overall(struct parser *parser);

// values.c. Each reports what is wrong with the text and returns false, leaving the result alone.
bool parse_number(struct parser *parser, const char *text, int64_t low, int64_t high, int *value);
bool parse_large_number(struct parser *parser, const char *text, int64_t *value);
bool parse_port(struct parser *parser, const char *text, uint16_t *port);
bool parse_host(struct parser *parser, const char *text);
bool parse_interface(struct parser *parser, const char *text);
bool parse_ipv4(struct parser *parser, const char *text, struct ip_addr *addr);
bool parse_ipv4_or_name(struct parser *parser, const char *text, struct ip_addr *addr);
bool parse_ipv6(struct parser *parser, const char *text, struct ip_addr *addr);
bool parse_netmask(struct parser *parser, const char *text, unsigned *length);
// Of either family, and with its "/BITS".
bool parse_prefix(struct parser *parser, const char *text, struct ip_prefix *prefix);
// With no "/BITS", the length is 64.
bool parse_ipv6_prefix(struct parser *parser, const char *text, struct ip_prefix *prefix);
// Pairs of hexadecimal digits with colons between.
bool parse_hex_bytes(const char *text, uint8_t *bytes, size_t size);
// Returns the position of the text in "one|two|three", or -1. Case matters only in a push.
int parse_choice(struct parser *parser, const char *text, const char *choices);
bool word_is(const char *word, const char *keyword); // ignores case; `word` may be NULL
// Names the file or holds the block. Files are read at the end, because `cd` may come later.
void parse_blob(struct parser *parser, struct config_blob *blob, const char *path, char *block);
// Splits `command` into words as a line is split.
void parse_command(struct parser *parser, struct config_command *result, const char *command);
void parse_key_direction(struct parser *parser, const char *text);
void parser_add_route(struct parser *parser, const struct ip_prefix *prefix);
// The path made absolute.
const char *parser_path(struct parser *parser, const char *path);

// The steps after reading, in this order.
void expand_device(struct parser *parser); // the part of the next that a tool needs
void expand_helpers(struct parser *parser);
void ciphers_finish(struct parser *parser);
void links_finish(struct parser *parser);
void files_finish(struct parser *parser);
void validate_config(struct parser *parser);

// Refuses a server with no `topology` whose addresses show that subnet was meant.
void topology_check_assumed(struct parser *parser);
void files_read_wrapping_keys(struct parser *parser, struct config_link *link);
// Fills config->data's list from a colon-separated one.
void ciphers_set_list(struct parser *parser, const char *list);
// Returns the enum value or -ENOENT. Both know OpenSSL's other spellings.
int ciphers_find(const char *name);
int ciphers_find_digest(const char *name);
// Whether allow-compression and the build permit this framing.
bool ciphers_check_framing(struct parser *parser, enum wire_framing framing);
// Sets transport and family from a name such as tcp6-client.
bool link_set_proto(struct parser *parser, const char *name, struct config_link *link,
                    struct link_wording *wording);
