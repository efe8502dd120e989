// A login under way: what its steps share.
#pragma once

#include "control/server/server.h"

enum outcome {
    STEP_PASSED,
    STEP_WAITING, // the step is run again by login_continue()
    STEP_FAILED,  // the instance has been retired, and the login is gone
};

// Of the script, plugin or management client that the current step has asked.
enum answer {
    ANSWER_UNASKED,
    ANSWER_AWAITED,
    ANSWER_YES,
    ANSWER_NO,
};

struct login {
    uint32_t attempt;
    bool is_first;
    unsigned step;

    enum answer answer;
    char *text; // that came with the answer
    struct hook_call *call, *challenge_call;

    bool by_token;         // which stands in for the checks on a password
    bool asks_management;  // the answer is to come from there
    char *from_management; // directives, applied after those of client-connect

    unsigned name;  // the enum config_push_address that is being looked up
    uint64_t names; // names_digest() at that time
};

// Both dismiss the client and return STEP_FAILED. The second is for what may have passed by the
// next try: AUTH_FAILED alone would make the client give up.
enum outcome login_refuse(struct instance *instance, enum end_reason why, const char *message);
enum outcome login_put_off(struct instance *instance, enum end_reason why, const char *text);
// Puts it off, because a reload has changed the scripts since its checks began.
enum outcome login_start_again(struct instance *instance);

// The `done` of a hook that a step has asked; `instance` is the struct instance.
void login_take_answer(void *instance, bool accepted, const char *text);
// Notes the call that will answer. NULL fails the login.
enum outcome login_await(struct instance *instance, struct hook_call *call);

// ---- names.c: steps ----

enum outcome names_resolve(struct instance *instance);
// For the variables of client-connect, which may yet give an address that needs no name.
enum outcome names_preview(struct instance *instance);

// ---- passwords.c: steps ----

enum outcome passwords_check_token(struct instance *instance);
enum outcome passwords_ask_hooks(struct instance *instance);
enum outcome passwords_ask_management(struct instance *instance);
