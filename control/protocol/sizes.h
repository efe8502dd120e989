// What surrounds an OpenVPN packet on its link.
#pragma once

#include "config/settings.h"

// IP, and UDP or TCP.
static inline int outer_header_size(const struct config_link *link, bool ipv6)
{
    return (ipv6 ? 40 : 20) + (link->transport == TRANSPORT_UDP ? 8 : 20);
}

// TCP's length, or the header of a SOCKS relay.
static inline int framing_size(const struct config_link *link)
{
    if (link->transport != TRANSPORT_UDP)
        return 2;
    return link->proxy.kind == PROXY_SOCKS ? 10 : 0;
}
