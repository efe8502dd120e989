// A mutator for text made of directives. Beside libFuzzer's own changes, it adds lines made from
// the tables, so that every handler is reached with arguments that it might accept.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "config/directive.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed);

static const struct directive *any_directive(unsigned *seed)
{
    static const struct directive *rows[1024];
    static size_t count;

    if (count == 0)
        for (const struct directive_table *table = directive_tables; table->rows; table++)
            for (const struct directive *row = table->rows; row->name && count < 1024; row++)
                rows[count++] = row;
    if (count == 0)
        abort();
    return rows[(size_t)rand_r(seed) % count];
}

// Writes a typical value, or one of the keywords in the directive's syntax.
static void write_argument(FILE *line, const struct directive *row, unsigned *seed)
{
    static const char *const values[] = {
        "0",       "1",         "60",          "1400",          "65535",     "4294967296",
        "-1",      "10.8.0.0",  "10.8.0.6",    "255.255.255.0", "fd00::/64", "fd00::1",
        "any.pem", "a.example", "AES-256-GCM", "SHA256",        "tcp",       "\"ping 1\"",
    };
    const char *word = row->syntax + (size_t)rand_r(seed) % (strlen(row->syntax) + 1);

    while (word > row->syntax && !strchr(" |[", word[-1]))
        word--;
    if (*word >= 'a' && *word <= 'z')
        fprintf(line, " %.*s", (int)strcspn(word, " |]"), word);
    else
        fprintf(line, " %s", values[(size_t)rand_r(seed) % ARRAY_SIZE(values)]);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    const struct directive *row = any_directive(&seed);
    char text[512] = "";
    unsigned least, most;
    size_t length;
    FILE *line;

    if (rand_r(&seed) % 3 != 0 || !(line = fmemopen(text, sizeof(text) - 1, "w")))
        return LLVMFuzzerMutate(data, size, room);
    directive_count_arguments(row, &least, &most);
    fprintf(line, "\n%s", row->name);
    for (unsigned i = 0; i < least || (i < most && rand_r(&seed) % 2); i++)
        write_argument(line, row, &seed);
    fclose(line);
    length = strlen(text);
    if (length > room - size)
        return LLVMFuzzerMutate(data, size, room);
    memcpy(data + size, text, length);
    return size + length;
}
