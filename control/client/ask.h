// Gets a user name and password from a file, the management interface or the console.
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "control/core/control.h"

struct asked_login {
    char username[256]; // empty while unknown
    char password[2048];
    bool complete; // the password is known too, though it may be empty
};

// Takes whatever two lines of text give. Returns 0, or -E2BIG after logging.
int login_parse(struct asked_login *login, const char *text);
void login_forget(struct asked_login *login);

struct ask {
    struct control *control;
    struct asked_login *login; // only what it lacks is asked for
    const char *type;          // "Auth", "HTTP Proxy" or "SOCKS Proxy"
    // A question whose answer goes into the password, or NULL. With `state` it is the server's
    // (CRV1), and takes the password's place; without, it is static-challenge.
    const char *challenge, *state;
    bool echo;
    bool concat;        // static-challenge: the answer just follows the password
    bool username_only; // the password is a fixed one that means none
    void (*done)(void *arg, bool answered); // called from the event loop; a failure is logged
    void *arg;
};

// `ask` and what it points to must last until it is done or cancelled.
void ask_start(struct ask *ask);
void ask_cancel(struct ask *ask); // also accepts one that is all zeros
