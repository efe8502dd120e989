// Reading a file that the supervisor opens for us.
#pragma once

#include "common/file_request.h"

// Sets *text to its content, from malloc() and followed by a NUL. Returns 0, -EFBIG beyond `limit`,
// or the error of file_request_open() or read().
int files_read(enum file_kind kind, const char *name, size_t limit, char **text, size_t *size);
