// A hostile HTTP or SOCKS proxy. The first byte chooses the configuration.
#include <event2/buffer.h>
#include <stdlib.h>

#include "config/config.h"
#include "control/client/proxy.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void ignore_line(enum log_level level, const char *line)
{
}

// Nothing that the proxy said may add a line to our next request.
static void check_request(struct evbuffer *out)
{
    const uint8_t *request = evbuffer_pullup(out, -1);
    unsigned breaks = 0;

    for (size_t i = 0; i < evbuffer_get_length(out); i++)
        breaks += request[i] == '\r' || request[i] == '\n';
    if (breaks != 2 * 4)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct config_proxy config = {.http_version = "1.1"};
    struct proxy proxy = {.config = &config, .host = "vpn.example", .port = 1194};
    struct evbuffer *out;
    int result;

    if (size == 0)
        return 0;
    log_set_sink(ignore_line);
    config.kind = data[0] & 1 ? PROXY_HTTP : PROXY_SOCKS;
    config.auth = data[0] >> 1 & 3;
    proxy.udp = data[0] & 8;
    if (config.auth != PROXY_AUTH_NONE)
        proxy.username = proxy.password = "a\"b";
    out = evbuffer_new();
    result = proxy_begin(&proxy, out);
    for (size_t i = 1; i < size && result == PROXY_MORE; i++) {
        result = proxy_take(&proxy, data[i], out);
        if (result == PROXY_AGAIN) {
            evbuffer_drain(out, SIZE_MAX);
            result = proxy_begin(&proxy, out);
            check_request(out);
        }
    }
    evbuffer_free(out);
    return 0;
}
