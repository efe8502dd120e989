#include "control/client/proxy.h"

#include <errno.h>

#include "config/config.h"

int proxy_begin(struct proxy *proxy, struct evbuffer *out)
{
    proxy->size = 0;
    proxy->step = 0;
    return proxy->config->kind == PROXY_HTTP ? proxy_http_begin(proxy, out)
                                             : proxy_socks_begin(proxy, out);
}

int proxy_take(struct proxy *proxy, uint8_t byte, struct evbuffer *out)
{
    if (proxy->size + 1 >= sizeof(proxy->reply)) {
        log_error("The proxy's reply is longer than %d bytes", PROXY_REPLY_MAX);
        return -EMSGSIZE;
    }
    proxy->reply[proxy->size++] = (char)byte;
    proxy->reply[proxy->size] = '\0';
    return proxy->config->kind == PROXY_HTTP ? proxy_http_read(proxy)
                                             : proxy_socks_read(proxy, out);
}
