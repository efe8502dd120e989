#include "config/directive.h"

#include <ctype.h>
#include <strings.h>

#include "config/text.h"

const struct directive_table directive_tables[] = {
    {"Link", link_directives},
    {"Tunnel device", tunnel_directives},
    {"Routes and DNS", route_directives},
    {"TLS", tls_directives},
    {"Data channel", data_directives},
    {"Server", server_directives},
    {"Client", client_directives},
    {"Logins", login_directives},
    {"Scripts and plugins", hook_directives},
    {"Management", management_directives},
    {"Process and log", process_directives},
    {"Dataplane", dataplane_directives},
    {"DPDK ports", dpdk_directives},
    {"Tools", tool_directives},
    {"Without effect here", ignored_directives},
    {"Not available", refused_directives},
    {0},
};

const struct directive *directive_find(const char *name)
{
    char first = (char)tolower((uint8_t)name[0]);

    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++)
        for (const struct directive *row = table->rows; row->name != NULL; row++)
            if (row->name[0] == first && strcasecmp(row->name, name) == 0)
                return row;
    return NULL;
}

const char *directive_suggest(const char *name)
{
    unsigned best = strlen(name) < 6 ? 2 : strlen(name) < 14 ? 3 : 4;
    const char *suggestion = NULL;

    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++) {
        for (const struct directive *row = table->rows; row->name != NULL; row++) {
            unsigned distance = text_distance(name, row->name, best);

            if (distance < best) {
                best = distance;
                suggestion = row->name;
            }
        }
    }
    return suggestion;
}

void directive_count_arguments(const struct directive *directive, unsigned *least, unsigned *most)
{
    const char *word = directive->syntax;

    *least = *most = 0;
    while (*word != '\0') {
        *least += *word != '[' && *word != '.';
        *most += 1;
        word += strcspn(word, " ");
        word += strspn(word, " ");
    }
    if (strstr(directive->syntax, "...") != NULL)
        *most = TEXT_MAX_WORDS;
}
