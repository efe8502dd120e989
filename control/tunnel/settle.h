// Before an upgrade ends this process, it lets the renegotiations finish that are under way, and
// begins no others. No successor could take one up, and the peer would have to connect anew.
#pragma once

#include "common/messages/ipc.h"

// For MSG_SETTLE, with the struct control.
void settle_begin(void *context, struct ipc_message *message);
