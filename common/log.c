#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#include "common/printable.h"

static void log_to_stderr(enum log_level level, const char *line)
{
    fprintf(stderr, "%s\n", line);
}

static atomic_int log_verb = 1;
static void (*log_sink)(enum log_level, const char *) = log_to_stderr;

void log_set_verb(int verb)
{
    log_verb = verb;
}

bool log_shows(enum log_level level)
{
    return log_verb >= (level == LEVEL_NOTICE ? 1 : (int)level);
}

void log_set_sink(void (*sink)(enum log_level level, const char *line))
{
    log_sink = sink;
}

void log_to_supervisor(enum log_level level, const char *line)
{
    char framed[LOG_LINE_MAX + 8];
    int size = snprintf(framed, sizeof(framed), "<%d>%.*s\n", level, LOG_LINE_MAX, line);

    // One write, below PIPE_BUF, so that threads cannot interleave. A full pipe loses the line.
    (void)!write(STDERR_FILENO, framed, (size_t)size);
}

void log_write(enum log_level level, const char *format, ...)
{
    char line[LOG_LINE_MAX];
    int saved_errno = errno;
    va_list arguments;

    if (!log_shows(level))
        return;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    make_printable(line);
    log_sink(level, line);
    errno = saved_errno;
}
