#include "control/auth/base64.h"

#include <ctype.h>
#include <errno.h>
#include <openssl/evp.h>
#include <string.h>

void base64_encode(char *text, const void *data, size_t size)
{
    EVP_EncodeBlock((uint8_t *)text, data, (int)size);
}

// OpenSSL's decoders take no capacity, count padding as data and stop silently at a dash.
int base64_decode(uint8_t *data, size_t capacity, const char *text, size_t length)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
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
