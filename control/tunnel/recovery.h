// After a crash of the dataplane every tunnel needs a new key. They take turns, the busy ones
// first: begun together, thousands of handshakes overflow the sockets and then wait out their
// back-offs.
#pragma once

struct control;

// Lines up the tunnels that have `key_lost`, in place of any earlier line.
void recovery_begin(struct control *control);
void recovery_end(struct control *control);
