// A hostile server's control messages.
#include <stdlib.h>

#include "control/client/notice.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *message = strndup((const char *)data, size);
    struct notice notice = notice_parse(message);
    struct challenge challenge;

    if (strlen(notice.text) > size || notice.seconds > NOTICE_MAX_BACKOFF)
        abort();
    if (challenge_parse(&challenge, notice.text) == 0 &&
        (strlen(challenge.username) >= sizeof(challenge.username) ||
         strlen(challenge.prompt) >= sizeof(challenge.prompt)))
        abort();
    free(message);
    return 0;
}
