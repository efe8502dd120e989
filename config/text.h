// Text as people save it: encodings, line ends, odd spaces, and OpenVPN's quoting rules.
#pragma once

#include "config/store.h"

#define TEXT_MAX_WORDS 64

// What to say of a file that text_decode() refuses.
#define TEXT_REFUSAL                                                                                 \
    "is not a text file: it has zero bytes, or is UTF-16 that is broken or has no byte-order mark. " \
    "Save it as UTF-8"

// Returns a copy with LF line ends and no byte-order mark, turned into UTF-8 if the mark says
// UTF-16 or UTF-32. Otherwise its bytes are kept, valid UTF-8 or not. Returns NULL if it is not
// text.
char *text_decode(struct config_store *store, const uint8_t *data, size_t size);

// Whether the bytes are a certificate, key or the like in DER, rather than text.
bool text_is_der(const uint8_t *data, size_t size);

// Cuts the next line off `*rest`, or returns NULL at the end.
char *text_next_line(char **rest);

// In place: no-break and other Unicode spaces become plain ones, and invisible characters go.
void text_plain_spaces(char *text);
// In place: returns the text without the whitespace around it.
char *text_trim(char *text);
// In place: undoes what editors and mail do to PEM files and static keys.
void text_tidy_pem(char *text);

// Names the first typographic quote or dash in the text, or returns NULL.
const char *text_typography(const char *text);

struct text_words {
    unsigned count;
    const char *words[TEXT_MAX_WORDS + 1]; // ends with NULL
    char buffer[CONFIG_MAX_LINE + TEXT_MAX_WORDS + 1];
};

// Splits a line at whitespace, honouring quotes, backslashes and comments. Returns NULL, or why
// it cannot.
const char *text_split(struct text_words *words, const char *line);

// The path of a `config` line, which lies in `words`, or NULL for any other line. It makes the
// line's spaces plain.
const char *text_included_path(struct text_words *words, char *line);

// The fewest insertions, deletions, changes and swaps between two short words, ignoring case.
// It counts no further than `limit`.
unsigned text_distance(const char *a, const char *b, unsigned limit);
