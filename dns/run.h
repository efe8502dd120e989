// Running other programs, with no shell and a time limit, and lists of words for that.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define RUN_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// Starts as zeros. Without memory, the process ends, and the supervisor starts another.
struct words {
    char **items; // followed by NULL, if there are any
    size_t count;
};

void words_add(struct words *words, const char *format, ...) __attribute__((format(printf, 2, 3)));
bool words_have(const struct words *words, const char *word);
void words_clear(struct words *words);

// Returns a static path, or NULL.
const char *run_find(const char *name);
// argv[0] is a path, and `input` may be NULL. Returns whether it ended with 0; if not, it has
// logged.
bool run_program(char *const argv[], char *const environment[], const char *input);
