// Base64 that refuses what is not base64.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define BASE64_TEXT_SIZE(size) (((size) + 2) / 3 * 4 + 1) // with its NUL

void base64_encode(char *text, const void *data, size_t size);
// Skips white space. Returns the size, -EINVAL or -E2BIG.
int base64_decode(uint8_t *data, size_t capacity, const char *text, size_t length);
