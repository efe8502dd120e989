// Says in the log why the dataplane drops packets, which its workers can only count, and tells the
// owner of a tunnel whose packets are all unreadable.
#pragma once

struct control;
struct drops;

// Only what is dropped from now on is reported. Returns NULL without memory.
struct drops *drops_watch(struct control *control);
void drops_free(struct drops *drops); // accepts NULL
