// Prints the reference from the tables: docs/directives.md, or with --man penstock.conf(5).
#include <stdio.h>
#include <string.h>

#include "common/util.h"
#include "config/directive.h"

static const struct {
    unsigned flag;
    const char *name;
    const char *meaning;
} places[] = {
    {PUSHED, "push", "be pushed by a server"},
    {PER_CLIENT, "client",
     "stand in a per-client file, or come from client-connect or the management interface"},
    {CONNECTION, "connection", "stand in a `<connection>` block"},
    {INLINE, "inline", "be written as a block: `<ca>` ... `</ca>`"},
    {RELOADS, "reload", "be changed by `penstockctl reload`"},
};

// Returns whether there were any.
static bool print_places(const char *before, unsigned flags)
{
    bool any = false;

    for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
        if (!(flags & places[i].flag))
            continue;
        if (!any)
            printf("%s%s", before, flags & NOT_IN_FILE ? "only " : "");
        printf("%s%s", any ? ", " : "", places[i].name);
        any = true;
    }
    return any;
}

static void print_cell(const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '|' || *text == '<' || *text == '*')
            putchar('\\');
        putchar(*text);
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
            print_places("", row->flags);
        }
        printf(" |\n");
    }
}

static void print_markdown(void)
{
    printf(
        "# Directives\n\n"
        "Every directive of OpenVPN 2.6 is here, with Penstock's own under Dataplane. The last two\n"
        "tables hold those that are ignored and those that are refused. [Configuration](configuration.md)\n"
        "has the syntax. To make this page again from the tables in `config/directives/`, run\n"
        "`build/config/directive-reference > docs/directives.md`.\n\n"
        "| Under \"Also\" | The directive can |\n|---|---|\n");
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        printf("| %s | %s |\n", places[i].name, places[i].meaning);
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++)
        print_table(table);
}

// What stands between backquotes becomes bold.
static void print_roff(const char *text)
{
    bool bold = false;

    printf("\\&"); // or a leading dot would make it a request
    for (; *text != '\0'; text++) {
        bold ^= *text == '`';
        if (*text == '`')
            printf("\\f%c", bold ? 'B' : 'R');
        else if (*text == '-' || *text == '\\')
            printf("\\%c", *text == '-' ? '-' : 'e');
        else
            putchar(*text);
    }
}

static void print_entry(const char *name, const char *syntax, const char *text)
{
    printf(".TP\n\\fB");
    print_roff(name);
    printf("\\fR%s", syntax[0] != '\0' ? " " : "");
    print_roff(syntax);
    putchar('\n');
    print_roff(text);
    putchar('\n');
}

static void print_manual(void)
{
    printf(".TH penstock.conf 5 \"\" Penstock\n.nh\n.ad l\n"
           ".SH NAME\npenstock.conf \\- directives of the Penstock VPN daemon\n"
           ".SH DESCRIPTION\n"
           "Penstock reads OpenVPN's configuration files, which may have any name.\n"
           "A line holds one directive and its arguments, and # or ; starts a comment.\n"
           "Quotes or a backslash keep a space inside an argument.\n"
           ".PP\n"
           "Every directive of OpenVPN 2.6 is here, with Penstock's own under Dataplane.\n"
           "The last two lists hold those that are ignored and those that are refused.\n"
           "After \"Also\", these words say that a directive can:\n");
    for (size_t i = 0; i < ARRAY_SIZE(places); i++)
        print_entry(places[i].name, "", places[i].meaning);
    printf(".SH DIRECTIVES\n");
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++) {
        bool implemented = table->rows->action.status == STATUS_IMPLEMENTED;

        printf(".SS %s\n", table->title);
        for (const struct directive *row = table->rows; row->name != NULL; row++) {
            print_entry(row->name, implemented ? row->syntax : "", row->summary);
            if (implemented && print_places("Also: ", row->flags))
                printf(".\n");
        }
    }
    printf(".SH SEE ALSO\n.BR penstock (8),\n.BR penstockctl (8),\n.BR openvpn (8)\n");
}

int main(int argc, char **argv)
{
    if (argc == 1) {
        print_markdown();
    } else if (argc == 2 && strcmp(argv[1], "--man") == 0) {
        print_manual();
    } else {
        fprintf(stderr, "Usage: %s [--man]\n", argv[0]);
        return 2;
    }
    return fflush(stdout) != 0;
}
