// Prints docs/directives.md from the tables.
#include <stdio.h>

#include "common/util.h"
#include "config/directive.h"

static void print_cell(const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '|' || *text == '<' || *text == '*')
            putchar('\\');
        putchar(*text);
    }
}

static void print_places(unsigned flags)
{
    static const struct {
        unsigned flag;
        const char *name;
    } places[] = {{PUSHED, "push"},
                  {PER_CLIENT, "client"},
                  {CONNECTION, "connection"},
                  {INLINE, "inline"},
                  {RELOADS, "reload"}};
    const char *separator = flags & NOT_IN_FILE ? "only " : "";

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        if (flags & places[i].flag) {
            printf("%s%s", separator, places[i].name);
            separator = ", ";
        }
    }
}

static void print_table(const struct directive_table *table)
{
    bool implemented = table->rows->action.status == STATUS_IMPLEMENTED;

    printf("\n## %s\n\n%s\n", table->title,
           implemented ? "| Directive | Meaning | Also |\n|---|---|---|"
                       : "| Directive | Why |\n|---|---|");
    for (const struct directive *row = table->rows; row->name != NULL; row++) {
        printf("| `%s", row->name);
        if (implemented && row->syntax[0] != '\0') {
            putchar(' ');
            print_cell(row->syntax);
        }
        printf("` | ");
        print_cell(row->summary);
        if (implemented) {
            printf(" | ");
            print_places(row->flags);
        }
        printf(" |\n");
    }
}

int main(void)
{
    printf(
        "# Directives\n\n"
        "Every directive of OpenVPN 2.6 is here, with Penstock's own under Dataplane. The last two\n"
        "tables hold those that are ignored and those that are refused. [Configuration](configuration.md)\n"
        "has the syntax. To make this page again from the tables in `config/directives/`, run\n"
        "`build/config/directive-reference > docs/directives.md`.\n\n"
        "| Under \"Also\" | The directive can |\n|---|---|\n"
        "| push | be pushed by a server |\n"
        "| client | stand in a per-client file, or come from client-connect or the management interface |\n"
        "| connection | stand in a `<connection>` block |\n"
        "| inline | be written as a block: `<ca>` ... `</ca>` |\n"
        "| reload | be changed by `penstockctl reload` |\n");
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++)
        print_table(table);
    return fflush(stdout) != 0;
}
