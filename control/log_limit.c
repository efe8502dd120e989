#include "control/log_limit.h"

#include <pthread.h>
#include <stdio.h>

#include "common/util.h"
#include "control/clients/limits.h"

#define WARNINGS ((struct rate){200, 10})

void log_limited(enum log_level level, const char *line)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct allowance allowance;
    static unsigned suppressed;
    char note[96];

    if (level != LEVEL_WARNING) {
        log_to_supervisor(level, line);
        return;
    }
    pthread_mutex_lock(&lock);

    bool shown = allowance_take(&allowance, WARNINGS, clock_ms());

    if (!shown && suppressed++ == 0) {
        log_to_supervisor(level, "Too many warnings: leaving them out for a few seconds");
    } else if (shown && suppressed) {
        snprintf(note, sizeof(note), "%u warnings were left out", suppressed);
        log_to_supervisor(level, note);
        suppressed = 0;
    }
    pthread_mutex_unlock(&lock);
    if (shown)
        log_to_supervisor(level, line);
}
