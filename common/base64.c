#include "common/base64.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

size_t base64_encode(char *text, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    size_t length = 0;

    for (size_t at = 0; at < size; at += 3) {
        size_t count = size - at < 3 ? size - at : 3;
        unsigned bits = 0;

        for (size_t i = 0; i < 3; i++)
            bits = bits << 8 | (i < count ? bytes[at + i] : 0);
        for (size_t i = 0; i < 4; i++)
            text[length++] = (char)(i <= count ? alphabet[bits >> (18 - 6 * i) & 63] : '=');
    }
    text[length] = '\0';
    return length;
}

int base64_decode(uint8_t *data, size_t capacity, const char *text, size_t length)
{
    size_t size = 0, symbols = 0, padding = 0;
    unsigned bits = 0, count = 0;

    for (size_t i = 0; i < length; i++) {
        const char *found = memchr(alphabet, text[i], 64);

        if (isspace((unsigned char)text[i]))
            continue;
        symbols++;
        if (text[i] == '=') {
            padding++;
            continue;
        }
        if (!found || padding)
            return -EINVAL;
        bits = bits << 6 | (unsigned)(found - alphabet);
        count += 6;
        if (count >= 8) {
            if (size == capacity)
                return -E2BIG;
            count -= 8;
            data[size++] = (uint8_t)(bits >> count);
        }
    }
    return symbols % 4 == 0 && padding <= 2 ? (int)size : -EINVAL;
}
