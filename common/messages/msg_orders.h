// How penstockctl talks to a daemon: on the stream socket CTL_FOLDER/PID.sock, it sends one JSON
// object with a "command", in one write and with any descriptors. The daemon answers with one
// object, which has "error" if the command failed, and closes the connection.
#pragma once

#define CTL_FOLDER "/run/penstock"
// PID.name there is a symbolic link whose text is the daemon's instance name, for anybody to read.
#define CTL_NAME_SUFFIX ".name"
#define CTL_REQUEST_MAX 8192
#define CTL_MAX_FDS 2
#define CTL_DRAIN_MAX_RATE 10000 // clients a second
