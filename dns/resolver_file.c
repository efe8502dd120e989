#include "dns/resolver_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "common/log.h"
#include "common/messages/msg_dns.h"
#include "dns/claims.h"

#define HEADING                                                                                    \
    DNS_FILE_MARK ": a VPN has set these. To undo that by hand, delete down to the end mark, and " \
                  "take away the off marks.\n"
#define RECORD DNS_FILE_MARK "-tunnel "
#define END DNS_FILE_MARK "-end\n"
#define OFF DNS_FILE_MARK "-off "
#define BLANKS " \t\r\n"
#define FILE_MAX (1U << 20)

struct resolver_text {
    struct words records; // without the mark
    struct words lines;   // the file's own, each with any line end
};

static bool starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static bool has_keyword(const char *line, const char *keyword)
{
    return starts_with(line, keyword) && strspn(line + strlen(keyword), " \t");
}

static bool is_search(const char *line)
{
    return has_keyword(line, "search") || has_keyword(line, "domain");
}

// Returns the text from malloc(), empty for a file that is not there; or NULL with errno set.
static char *read_file(void)
{
    int fd = open(DNS_RESOLVER_FILE, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    char *text = fd >= 0 || errno == ENOENT ? calloc(1, FILE_MAX + 1) : NULL;
    ssize_t size = text && fd >= 0 ? read(fd, text, FILE_MAX) : 0;
    int error = size < 0 || !text ? errno : EILSEQ;

    if (fd >= 0)
        close(fd);
    if (text && size >= 0 && size < FILE_MAX && strlen(text) == (size_t)size)
        return text;
    free(text);
    errno = error;
    return NULL;
}

static bool is_kept(const char *record, const char *claim)
{
    char name[CLAIM_NAME_SIZE];

    snprintf(name, sizeof(name), "%.*s", (int)strcspn(record, BLANKS), record);
    return strcmp(name, claim) != 0 && claim_is_held(name);
}

// Collects the words after the first: those before "search" in `first`, and the rest in `second`.
static void collect(const char *line, struct words *first, struct words *second)
{
    char *copy = strdup(line), *rest = NULL;

    if (copy)
        strtok_r(copy, BLANKS, &rest);
    for (const char *word;
         copy && (word = strtok_r(NULL, BLANKS, &rest)) && !strchr("#;", *word);) {
        if (first != second && strcmp(word, "search") == 0)
            first = second;
        else if (!words_have(first, word))
            words_add(first, "%s", word);
    }
    free(copy);
}

// Somebody may have added lines of their own between the marks.
static bool is_from_records(const char *line, size_t length, const struct words *servers,
                            const struct words *domains)
{
    const size_t start = strlen("nameserver ");

    for (size_t i = 0; starts_with(line, "nameserver ") && i < servers->count; i++)
        if (length == start + strlen(servers->items[i]) + 1 &&
            starts_with(line + start, servers->items[i]))
            return true;
    return domains->count && starts_with(line, "search ");
}

static void take_apart(struct resolver_text *parts, const char *text, const char *claim)
{
    struct words all = {0}, servers = {0}, domains = {0};
    const char *block_end = text;

    for (size_t length; *text; text += length) {
        length = strcspn(text, "\n");
        length += text[length] == '\n';
        if (starts_with(text, DNS_FILE_MARK ":")) {
            // Should somebody have deleted that mark, no line is taken for ours.
            block_end = strstr(text, "\n" END) ? strstr(text, "\n" END) : text;
        } else if (starts_with(text, RECORD)) {
            const char *record = text + strlen(RECORD);

            words_add(&all, "%.*s", (int)strcspn(record, "\n"), record);
            collect(all.items[all.count - 1], &servers, &domains);
            if (is_kept(record, claim))
                words_add(&parts->records, "%s", all.items[all.count - 1]);
        } else if (starts_with(text, OFF)) {
            words_add(&parts->lines, "%.*s", (int)(length - strlen(OFF)), text + strlen(OFF));
        } else if (!starts_with(text, END) &&
                   (text >= block_end || !is_from_records(text, length, &servers, &domains))) {
            words_add(&parts->lines, "%.*s", (int)length, text);
        }
    }
    words_clear(&all);
    words_clear(&servers);
    words_clear(&domains);
}

static void write_words(FILE *out, const char *before, const struct words *words)
{
    fputs(before, out);
    for (size_t i = 0; i < words->count; i++)
        fprintf(out, " %s", words->items[i]);
}

// The host's own servers are turned off, or a look-up that timed out would go to them. Its search
// domains stay, after the tunnels'.
static void put_together(FILE *out, const struct resolver_text *parts)
{
    struct words servers = {0}, domains = {0};
    const char *own_search = NULL;

    if (parts->records.count)
        fputs(HEADING, out);
    for (size_t i = 0; i < parts->records.count; i++) {
        fprintf(out, RECORD "%s\n", parts->records.items[i]);
        collect(parts->records.items[i], &servers, &domains);
    }
    for (size_t i = 0; i < servers.count; i++)
        fprintf(out, "nameserver %s\n", servers.items[i]);
    for (size_t i = 0; i < parts->lines.count; i++)
        own_search = is_search(parts->lines.items[i]) ? parts->lines.items[i] : own_search;
    if (domains.count) {
        collect(own_search ? own_search : "", &domains, &domains);
        write_words(out, "search", &domains);
        fputc('\n', out);
    }
    if (parts->records.count)
        fputs(END, out);
    for (size_t i = 0; i < parts->lines.count; i++) {
        const char *line = parts->lines.items[i];
        bool is_off = (servers.count && has_keyword(line, "nameserver")) ||
                      (domains.count && is_search(line));

        fprintf(out, "%s%s", is_off ? OFF : "", line);
    }
    words_clear(&servers);
    words_clear(&domains);
}

// In place, because it may be a mount point. It is first given its room, and then written in one
// call, so neither a full disk nor a kill leaves half of each text.
static bool write_file(const char *text, size_t old_size)
{
    size_t size = strlen(text), most = MAX(size, old_size);
    char *padded = malloc(most + 1);
    mode_t mask = umask(0);
    int fd = padded ? open(DNS_RESOLVER_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0644) : -1;
    bool worked = fd >= 0;

    umask(mask);
    if (worked) {
        memset(padded, '\n', most);
        errno = ENOSPC; // unless a write says otherwise
        worked = pwrite(fd, padded, most - old_size, (off_t)old_size) == (ssize_t)(most - old_size);
        memcpy(padded, text, size);
        worked = worked && pwrite(fd, padded, most, 0) == (ssize_t)most;
        worked = ftruncate(fd, (off_t)(worked ? size : old_size)) == 0 && worked;
    }
    if (!worked)
        log_error("ERROR: Cannot write " DNS_RESOLVER_FILE ": %m");
    if (fd >= 0)
        close(fd);
    free(padded);
    return worked;
}

static void add_record(struct words *records, const char *claim, const struct dns_profile *profile)
{
    char *text = NULL;
    size_t size;
    FILE *out = open_memstream(&text, &size);

    if (!out)
        return;
    write_words(out, claim, &profile->addresses);
    write_words(out, " search", &profile->search_domains);
    if (fclose(out) == 0)
        words_add(records, "%s", text);
    free(text);
}

static bool rewrite(const char *old, const char *claim, const struct dns_profile *profile)
{
    struct resolver_text parts = {0};
    char *new = NULL;
    size_t size;
    FILE *out = open_memstream(&new, &size);
    bool worked;

    if (!out)
        return false;
    if (profile)
        add_record(&parts.records, claim, profile);
    take_apart(&parts, old, claim);
    put_together(out, &parts);
    worked = fclose(out) == 0 && (strcmp(old, new) == 0 || write_file(new, strlen(old)));
    words_clear(&parts.records);
    words_clear(&parts.lines);
    free(new);
    return worked;
}

bool resolver_file_set(const char *claim, const struct dns_profile *profile)
{
    int lock = claims_lock();
    char *old = lock >= 0 ? read_file() : NULL;
    bool worked = old && rewrite(old, claim, profile);

    if (lock >= 0 && !old)
        log_error("ERROR: Cannot read " DNS_RESOLVER_FILE ": %m");
    if (lock >= 0)
        close(lock);
    free(old);
    return worked;
}

void resolver_file_own_lines(struct words *lines)
{
    struct resolver_text parts = {0};
    char *text = read_file();

    take_apart(&parts, text ? text : "", "");
    words_clear(&parts.records);
    *lines = parts.lines;
    free(text);
}

bool resolver_file_has_lost(const char *claim)
{
    char *text = read_file(), record[sizeof(RECORD) + CLAIM_NAME_SIZE + 1];
    struct stat status;
    bool is_lost;

    snprintf(record, sizeof(record), RECORD "%s ", claim);
    is_lost = text && !strstr(text, record) && stat(DNS_RESOLVER_FILE, &status) == 0 &&
              llabs((long long)(time(NULL) - status.st_ctime)) > 1;
    free(text);
    return is_lost;
}
