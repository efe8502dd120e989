// The kinds of value that arguments hold, and the handlers that do no more than store one.
#include <ctype.h>
#include <errno.h>
#include <net/if.h>
#include <stdlib.h>
#include <strings.h>

#include "config/input.h"
#include "config/parser.h"

bool word_is(const char *word, const char *keyword)
{
    return word != NULL && strcasecmp(word, keyword) == 0;
}

static bool parse_range(struct parser *parser, const char *text, int64_t low, int64_t high,
                        int64_t *value)
{
    long long number;
    char *end;

    errno = 0;
    number = strtoll(text, &end, 10);
    if (end == text || *end != '\0')
        return parser_error(parser, "'%s' is not a whole number", text);
    if (errno != 0 || number < low || number > high)
        return parser_error(parser, "%s is not between %lld and %lld", text, (long long)low,
                            (long long)high);
    *value = number;
    return true;
}

bool parse_number(struct parser *parser, const char *text, int64_t low, int64_t high, int *value)
{
    int64_t number = 0;

    if (!parse_range(parser, text, low, high, &number))
        return false;
    *value = (int)number;
    return true;
}

bool parse_large_number(struct parser *parser, const char *text, int64_t *value)
{
    return parse_range(parser, text, 0, INT64_MAX, value);
}

bool parse_port(struct parser *parser, const char *text, uint16_t *port)
{
    uint16_t named;
    int number = 0;

    if (isalpha((uint8_t)text[0])) {
        if (input_resolve_service(parser->store, text, &named) < 0)
            return parser_error(parser, "'%s' is neither a port number nor a service's name", text);
        *port = named;
        return true;
    }
    if (!parse_number(parser, text, 0, UINT16_MAX, &number))
        return false;
    *port = (uint16_t)number;
    return true;
}

bool parse_host(struct parser *parser, const char *text)
{
    const char *colon = strchr(text, ':');
    bool good = text[0] != '\0' && strlen(text) <= 255;

    if (colon != NULL && strchr(colon + 1, ':') == NULL)
        return parser_error(parser, "'%s' is not a host: put a space before the port", text);
    for (const char *at = text; *at != '\0'; at++)
        good = good && (isalnum((uint8_t)*at) || strchr(".-_:%", *at) != NULL);
    return good || parser_error(parser, "'%s' is not a host name or an address", text);
}

bool parse_interface(struct parser *parser, const char *text)
{
    if (text[0] == '\0' || strlen(text) >= IFNAMSIZ || strpbrk(text, "/: \t") != NULL ||
        text_typography(text) != NULL)
        return parser_error(parser, "'%s' cannot be the name of an interface (at most %d bytes)",
                            text, IFNAMSIZ - 1);
    return true;
}

static bool parse_ip(struct parser *parser, const char *text, bool ipv6, struct ip_addr *addr)
{
    struct ip_addr parsed;

    if (ip_parse(&parsed, text) < 0 || ip_is_v4(&parsed) == ipv6)
        return parser_error(parser, "'%s' is not an IPv%d address%s", text, ipv6 ? 6 : 4,
                            !ipv6 && strchr(text, '/') ? ": write a space and a netmask" : "");
    *addr = parsed;
    return true;
}

bool parse_ipv4(struct parser *parser, const char *text, struct ip_addr *addr)
{
    return parse_ip(parser, text, false, addr);
}

bool parse_ipv6(struct parser *parser, const char *text, struct ip_addr *addr)
{
    return parse_ip(parser, text, true, addr);
}

// A running daemon must not wait for a resolver, so only a file may give a name. OpenVPN would look
// up a pushed one under allow-pull-fqdn, so going on without it would leave the tunnel half made.
bool parse_ipv4_or_name(struct parser *parser, const char *text, struct ip_addr *addr)
{
    if (parser->source == SOURCE_PUSH && parser->config->client.allow_pull_fqdn &&
        isalpha((uint8_t)text[0]))
        parser->unworkable = true;
    if (parser->source != SOURCE_FILE || !isalpha((uint8_t)text[0]))
        return parse_ipv4(parser, text, addr);
    return input_resolve_host(parser->store, text, addr) == 0 ||
           parser_error(parser, "'%s' is not an IPv4 address, nor a name that has one", text);
}

bool parse_netmask(struct parser *parser, const char *text, unsigned *length)
{
    struct ip_addr mask;

    if (ip_parse(&mask, text) < 0 || !ip_is_v4(&mask) || netmask_length(ip_to_v4(&mask)) < 0)
        return parser_error(parser, "'%s' is not a netmask such as 255.255.255.0", text);
    *length = (unsigned)netmask_length(ip_to_v4(&mask));
    return true;
}

bool parse_ipv6_prefix(struct parser *parser, const char *text, struct ip_prefix *prefix)
{
    struct ip_prefix parsed;

    if (prefix_parse(&parsed, text) < 0 || ip_is_v4(&parsed.addr))
        return parser_error(parser, "'%s' is not an IPv6 prefix such as fd00:8::/64", text);
    if (strchr(text, '/') == NULL)
        parsed.length = 64;
    *prefix = parsed;
    return true;
}

bool parse_hex_bytes(const char *text, uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++, text += 3) {
        if (!isxdigit((uint8_t)text[0]) || !isxdigit((uint8_t)text[1]) ||
            text[2] != (i + 1 < size ? ':' : '\0'))
            return false;
        bytes[i] = (uint8_t)strtoul(text, NULL, 16);
    }
    return true;
}

bool parse_prefix(struct parser *parser, const char *text, struct ip_prefix *prefix)
{
    return (strchr(text, '/') != NULL && prefix_parse(prefix, text) == 0) ||
           parser_error(parser, "'%s' is not of the form 192.0.2.1/24 or 2001:db8::1/64", text);
}

int parse_choice(struct parser *parser, const char *text, const char *choices)
{
    // In capitals, a pushed keyword would get past a pull-filter that names it.
    int (*compare)(const char *, const char *, size_t) =
        parser->source == SOURCE_PUSH ? strncmp : strncasecmp;
    const char *choice = choices;

    for (int index = 0; *choice != '\0'; index++) {
        size_t length = strcspn(choice, "|");

        if (strlen(text) == length && compare(text, choice, length) == 0)
            return index;
        choice += length + (choice[length] == '|');
    }
    parser_error(parser, "'%s' is not one of %s", text, choices);
    return -1;
}

void parse_blob(struct parser *parser, struct config_blob *blob, const char *path, char *block)
{
    // Old profiles announce a block with this word, before or after it.
    if (word_is(path, "[inline]") && blob->data != NULL)
        return;
    *blob = (struct config_blob){
        .data = (const uint8_t *)block,
        .size = block != NULL ? strlen(block) : 0,
        .path = path,
        .where = parser_where(parser, block != NULL ? "(inline)" : path),
    };
}

void parse_command(struct parser *parser, struct config_command *result, const char *command)
{
    struct config_strings argv = {0};
    struct text_words words;
    const char *error = text_split(&words, command);

    if (error != NULL || words.count == 0) {
        parser_error(parser, "%s", error != NULL ? error : "the command is empty");
        return;
    }
    for (unsigned i = 0; i < words.count; i++)
        STORE_APPEND(parser->store, argv, store_string(parser->store, words.words[i]));
    STORE_APPEND(parser->store, argv, NULL);
    if (!parser->store->exhausted)
        *result = (struct config_command){argv.items, argv.count - 1,
                                          parser_where(parser, words.words[0])};
}

const char *parser_path(struct parser *parser, const char *path)
{
    const char *directory = parser->config->process.directory;

    if (path[0] == '/')
        return path;
    return store_printf(parser->store, "%s/%s", strcmp(directory, "/") == 0 ? "" : directory, path);
}

static void *field_of(const struct parser *parser, const struct line *line)
{
    return (char *)parser->config + line->directive->action.offset;
}

void set_flag(struct parser *parser, const struct line *line)
{
    *(bool *)field_of(parser, line) = true;
}

void set_number(struct parser *parser, const struct line *line)
{
    const struct directive_action *action = &line->directive->action;

    if (line->count > 0)
        parse_number(parser, line->args[0], action->low, action->high, field_of(parser, line));
}

void set_large_number(struct parser *parser, const struct line *line)
{
    parse_large_number(parser, line->args[0], field_of(parser, line));
}

void set_string(struct parser *parser, const struct line *line)
{
    *(const char **)field_of(parser, line) = line->args[0];
}

void add_strings(struct parser *parser, const struct line *line)
{
    struct config_strings *list = field_of(parser, line);

    for (unsigned i = 0; i < line->count; i++)
        STORE_APPEND(parser->store, *list, line->args[i]);
}

void set_choice(struct parser *parser, const struct line *line)
{
    int index = parse_choice(parser, line->args[0], line->directive->syntax);

    if (index >= 0)
        *(unsigned *)field_of(parser, line) = (unsigned)(line->directive->action.low + index);
}

void set_blob(struct parser *parser, const struct line *line)
{
    parse_blob(parser, field_of(parser, line), line->args[0], line->block);
}

void set_command(struct parser *parser, const struct line *line)
{
    parse_command(parser, field_of(parser, line), line->args[0]);
}
