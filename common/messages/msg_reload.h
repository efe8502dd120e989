// The bodies of the messages about a reload, which msg_control.h lists.
#pragma once

#include <stdint.h>

enum reload_kind {
    RELOAD_APPLY,
    RELOAD_PREVIEW, // say what it would do to each peer, and change nothing
    RELOAD_TRY,     // only say whether it would be taken
};

struct msg_reload {
    uint32_t kind;
    uint32_t moves_routes; // so it must be refused while the device is opening or closing
};

enum reload_effect {
    EFFECT_DISCONNECTED, // then no other counts
    EFFECT_LOGIN_REPEATED,
    EFFECT_RENEGOTIATES,
    EFFECT_IROUTES,
    EFFECT_PUSHED,
    EFFECT_PUSH_WAITS,
    EFFECT_COUNT,
};

struct msg_reload_effect {
    uint32_t slot;
    uint32_t effect;
};
