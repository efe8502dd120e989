#include "config/text.h"

#include <ctype.h>
#include <endian.h>
#include <limits.h>
#include <unistr.h>

#include "common/util.h"

#define DOS_END_OF_FILE 0x1a
#define BLANKS " \t\r\n\v\f"
#define LONGEST_WORD 48
#define STRAY(byte) \
    (0xdc00U | (byte)) // a byte that is not UTF-8, as a number that no character has

static const struct byte_order_mark {
    const char *bytes;
    size_t width;
    bool big_endian;
} marks[] = {
    {"\xff\xfe\0\0", 4, false},
    {"\0\0\xfe\xff", 4, true},
    {"\xff\xfe", 2, false},
    {"\xfe\xff", 2, true},
};

// Returns UTF-8 with a NUL after it, and updates *size; or NULL.
static char *from_marked(struct config_store *store, const struct byte_order_mark *mark,
                         const uint8_t *data, size_t *size)
{
    size_t count = *size / mark->width;
    size_t flip = mark->big_endian == (BYTE_ORDER == BIG_ENDIAN) ? 0 : mark->width - 1;
    void *units = store_alloc(store, *size);
    uint8_t *text = store_alloc(store, *size + count + 1);

    if (units == NULL || text == NULL || *size % mark->width != 0)
        return NULL;
    // libunistring takes aligned units, in the machine's byte order.
    for (size_t i = 0; i < *size; i++)
        ((uint8_t *)units)[i] = data[i ^ flip];
    *size += count;
    return (char *)(mark->width == 2 ? u16_to_u8(units, count, text, size)
                                     : u32_to_u8(units, count, text, size));
}

static char *to_utf8(struct config_store *store, const uint8_t *data, size_t *size)
{
    char *text;

    for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
        if (*size >= marks[i].width && memcmp(data, marks[i].bytes, marks[i].width) == 0)
            return from_marked(store, &marks[i], data, size);
    text = store_alloc(store, *size + 1);
    return text != NULL && *size > 0 ? memcpy(text, data, *size) : text;
}

// CRs before an LF belong to it, however many a text-mode transfer has added.
static void unify_line_ends(char *out, const char *in)
{
    while (*in != '\0') {
        size_t returns = *in == '\r' ? strspn(in, "\r") : 0;

        if (returns == 0) {
            *out++ = *in++;
            continue;
        }
        in += returns;
        if (*in != '\n')
            out = (char *)memset(out, '\n', returns) + returns;
    }
    *out = '\0';
}

char *text_decode(struct config_store *store, const uint8_t *data, size_t size)
{
    char *text = to_utf8(store, data, &size);

    if (text == NULL)
        return NULL;
    while (size > 0 && (text[size - 1] == '\0' || text[size - 1] == DOS_END_OF_FILE))
        text[--size] = '\0';
    if (strlen(text) != size)
        return NULL;
    unify_line_ends(text, text + (strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0));
    return text;
}

// It is a SEQUENCE, whose length takes several bytes or is that of all the rest.
bool text_is_der(const uint8_t *data, size_t size)
{
    return size > 2 && data[0] == 0x30 && (data[1] >= 0x80 || data[1] == size - 2);
}

char *text_next_line(char **rest)
{
    return *rest == NULL || **rest == '\0' ? NULL : strsep(rest, "\n");
}

static ucs4_t next_point(const char **text)
{
    ucs4_t point;
    int length = u8_strmbtouc(&point, (const uint8_t *)*text);

    if (length <= 0)
        return STRAY((uint8_t) * (*text)++);
    *text += length;
    return point;
}

void text_plain_spaces(char *text)
{
    const char *in = text;

    while (*in != '\0') {
        const char *start = in;
        ucs4_t point = next_point(&in);

        // OpenVPN overlooks Latin-1's no-break space after a number, so files in use have it.
        if (point == 0xa0 || point == STRAY(0xa0) || (point >= 0x2000 && point <= 0x200a) ||
            point == 0x202f || point == 0x205f || point == 0x3000)
            *text++ = ' ';
        else if (point != 0x200b && point != 0x200e && point != 0x2060 && point != 0xfeff)
            text = (char *)memmove(text, start, (size_t)(in - start)) + (in - start);
    }
    *text = '\0';
}

char *text_trim(char *text)
{
    size_t length;

    text += strspn(text, BLANKS);
    length = strlen(text);
    while (length > 0 && strchr(BLANKS, text[length - 1]) != NULL)
        length--;
    text[length] = '\0';
    return text;
}

void text_tidy_pem(char *text)
{
    char *rest = text, *line;
    bool after_header = false;

    text_plain_spaces(text);
    while ((line = text_next_line(&rest)) != NULL) {
        line = text_trim(line);
        // An encrypted key needs the empty line after its last header. OpenSSL allows no other.
        if (*line == '\0' && !after_header)
            continue;
        after_header = strncmp(line, "DEK-Info:", 9) == 0;
        text = (char *)memmove(text, line, strlen(line) + 1);
        text += strlen(text);
        if (rest != NULL)
            *text++ = '\n';
    }
    *text = '\0';
}

// The stray bytes here and below are what word processors on Windows save.
static bool is_typographic_quote(ucs4_t point)
{
    return (point >= 0x2018 && point <= 0x201f) || point == 0xab || point == 0xbb ||
           (point >= STRAY(0x91) && point <= STRAY(0x94)) || point == STRAY(0xab) ||
           point == STRAY(0xbb);
}

const char *text_typography(const char *text)
{
    while (*text != '\0') {
        ucs4_t point = next_point(&text);

        if (is_typographic_quote(point))
            return "a typographic quote: type a plain \" or ' instead";
        if ((point >= 0x2010 && point <= 0x2015) || point == 0x2212 || point == STRAY(0x96) ||
            point == STRAY(0x97))
            return "a typographic dash: type a plain - instead";
    }
    return NULL;
}

// Copies one word, and leaves `*line` after it. Returns NULL or the reason for failing.
static const char *split_word(const char **line, char **out, const char *end)
{
    const char *in = *line, *probe = in;
    char quote = '\0';

    if (is_typographic_quote(next_point(&probe)))
        return "a word starts with a typographic quote: type a plain \" or ' instead";
    if (*in == '"' || *in == '\'')
        quote = *in++;
    for (; *in != '\0' && (quote != '\0' ? *in != quote : strchr(BLANKS, *in) == NULL); in++) {
        if (*in == '\\' && quote != '\'') {
            if (*++in == '\0')
                return "the line ends with a backslash, but a directive cannot go on in the next";
            if (strchr("\\\"" BLANKS, *in) == NULL)
                return "a backslash must be doubled, unless it comes before a quote or a space";
        }
        if (*out >= end)
            return "the line is longer than 4096 bytes";
        *(*out)++ = *in;
    }
    if (quote != '\0' && *in++ != quote)
        return text_typography(*line) != NULL
                   ? "a quote is not closed: a typographic quote does not count"
                   : "a quote is not closed";
    *(*out)++ = '\0';
    *line = in;
    return NULL;
}

const char *text_split(struct text_words *words, const char *line)
{
    char *out = words->buffer;

    for (words->count = 0;; words->count++) {
        const char *error, *word = out;

        words->words[words->count] = NULL;
        line += strspn(line, BLANKS);
        if (*line == '\0' || *line == '#' || *line == ';')
            return NULL;
        if (words->count == TEXT_MAX_WORDS)
            return "the line has more than 64 words";
        error = split_word(&line, &out, words->buffer + CONFIG_MAX_LINE);
        if (error != NULL)
            return error;
        words->words[words->count] = word;
    }
}

const char *text_included_path(struct text_words *words, char *line)
{
    text_plain_spaces(line);
    if (text_split(words, line) != NULL || words->count != 2 ||
        strcasecmp(words->words[0] + strspn(words->words[0], "-"), "config") != 0)
        return NULL;
    return words->words[1];
}

static unsigned smaller(unsigned a, unsigned b)
{
    return a < b ? a : b;
}

static bool same_letter(char a, char b)
{
    return tolower((uint8_t)a) == tolower((uint8_t)b);
}

unsigned text_distance(const char *a, const char *b, unsigned limit)
{
    unsigned cost[LONGEST_WORD + 1][LONGEST_WORD + 1];
    size_t rows = strlen(a), columns = strlen(b);

    // Each letter of difference in length costs one change.
    if (rows > LONGEST_WORD || columns > LONGEST_WORD || rows >= columns + limit ||
        columns >= rows + limit)
        return limit;
    for (size_t j = 0; j <= columns; j++)
        cost[0][j] = j;
    for (size_t i = 1; i <= rows; i++) {
        unsigned least = cost[i][0] = i;

        for (size_t j = 1; j <= columns; j++) {
            cost[i][j] = smaller(smaller(cost[i - 1][j], cost[i][j - 1]) + 1,
                                 cost[i - 1][j - 1] + !same_letter(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same_letter(a[i - 1], b[j - 2]) &&
                same_letter(a[i - 2], b[j - 1]))
                cost[i][j] = smaller(cost[i][j], cost[i - 2][j - 2] + 1);
            least = smaller(least, cost[i][j]);
        }
        if (least >= limit)
            return limit;
    }
    return smaller(cost[rows][columns], limit);
}
