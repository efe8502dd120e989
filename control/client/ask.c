#include "control/client/ask.h"

#include <errno.h>
#include <stdio.h>

#include "common/base64.h"
#include "control/core/requests.h"
#include "control/management/management.h"

#define CHALLENGE_PART_MAX 720 // two of these, in base64, still fit a password
#define NO_PASSWORD "[[BLANK]]"

static bool copy_text(char *to, size_t size, const char *text, size_t length)
{
    if (length >= size) {
        log_error("A user name or password is longer than %zu bytes", size - 1);
        return false;
    }
    *(char *)mempcpy(to, text, length) = '\0';
    return true;
}

int login_parse(struct asked_login *login, const char *text)
{
    const char *second = text + strcspn(text, "\r\n");

    second += *second == '\r';
    second += *second == '\n';
    if (!copy_text(login->username, sizeof(login->username), text, strcspn(text, "\r\n")) ||
        !copy_text(login->password, sizeof(login->password), second, strcspn(second, "\r\n")))
        return -E2BIG;
    login->complete = login->username[0] && login->password[0];
    return 0;
}

void login_forget(struct asked_login *login)
{
    explicit_bzero(login, sizeof(*login));
}

static void finish(struct ask *ask, bool answered)
{
    ask->login->complete = answered;
    if (!answered)
        login_forget(ask->login);
    ask->done(ask->arg, answered);
}

static bool got_answer(struct ask *ask, const char *answer)
{
    if (answer)
        return true;
    log_error("Cannot ask for the %s user name and password: there is no terminal. Put them in a "
              "file, or use management-query-passwords",
              ask->type);
    finish(ask, false);
    return false;
}

static void take_response(void *arg, const char *answer)
{
    struct ask *ask = arg;
    char *password = ask->login->password;
    char encoded[2][BASE64_TEXT_SIZE(CHALLENGE_PART_MAX)];

    if (!got_answer(ask, answer))
        return;
    if (strlen(answer) > CHALLENGE_PART_MAX || strlen(password) > CHALLENGE_PART_MAX) {
        log_error("A password or response is longer than %d bytes", CHALLENGE_PART_MAX);
        finish(ask, false);
        return;
    }
    if (ask->state) {
        snprintf(password, sizeof(ask->login->password), "CRV1::%s::%s", ask->state, answer);
    } else if (ask->concat) {
        memcpy(password + strlen(password), answer, strlen(answer) + 1);
    } else {
        base64_encode(encoded[0], password, strlen(password));
        base64_encode(encoded[1], answer, strlen(answer));
        snprintf(password, sizeof(ask->login->password), "SCRV1:%s:%s", encoded[0], encoded[1]);
        explicit_bzero(encoded, sizeof(encoded));
    }
    finish(ask, true);
}

static void prompt_response(struct ask *ask)
{
    char question[512];

    snprintf(question, sizeof(question), "CHALLENGE: %s", ask->challenge);
    // A server wrote this, and it is going to a terminal.
    for (char *at = question; *at; at++) {
        if (*at < ' ' || *at > '~')
            *at = '?';
    }
    request_prompt(ask->control, question, ask->echo, take_response, ask);
}

static void take_password(void *arg, const char *answer)
{
    struct ask *ask = arg;
    struct asked_login *login = ask->login;

    if (!got_answer(ask, answer))
        return;
    if (!copy_text(login->password, sizeof(login->password), answer, strlen(answer)))
        finish(ask, false);
    else if (ask->challenge)
        prompt_response(ask);
    else
        finish(ask, true);
}

static void prompt(struct ask *ask, const char *what, bool echo,
                   void (*take)(void *arg, const char *answer))
{
    char question[64];

    snprintf(question, sizeof(question), "Enter %s %s:", ask->type, what);
    request_prompt(ask->control, question, echo, take, ask);
}

static void take_username(void *arg, const char *answer)
{
    struct ask *ask = arg;
    struct asked_login *login = ask->login;

    if (!got_answer(ask, answer))
        return;
    if (!answer[0])
        log_error("The %s user name is empty", ask->type);
    if (!answer[0] || !copy_text(login->username, sizeof(login->username), answer, strlen(answer)))
        finish(ask, false);
    else if (ask->username_only)
        take_password(ask, NO_PASSWORD);
    else
        prompt(ask, "Password", false, take_password);
}

static void take_both(void *arg, const char *username, const char *password)
{
    struct ask *ask = arg;
    struct asked_login *login = ask->login;

    if (ask->username_only && !password[0])
        password = NO_PASSWORD;
    finish(ask,
           copy_text(login->username, sizeof(login->username), username, strlen(username)) &&
               copy_text(login->password, sizeof(login->password), password, strlen(password)));
}

void ask_start(struct ask *ask)
{
    const struct asked_login *login = ask->login;
    unsigned flags = ASK_USERNAME | (ask->username_only ? ASK_NO_PASSWORD : 0) |
                     (ask->echo ? ASK_ECHO : 0) | (ask->concat ? ASK_CONCAT : 0);

    ask->login->complete = false;
    // A front end has seen the server's challenge already, in the notice of the failure.
    if (management_ask_password(ask->control->management, ask->type, flags,
                                ask->state ? NULL : ask->challenge, take_both, ask))
        return;
    if (ask->state || (ask->challenge && login->username[0] && login->password[0]))
        prompt_response(ask);
    else if (login->username[0])
        prompt(ask, "Password", false, take_password);
    else
        prompt(ask, "Username", true, take_username);
}

void ask_cancel(struct ask *ask)
{
    if (!ask->control)
        return;
    request_cancel(ask->control, ask);
    management_cancel(ask->control->management, ask);
}
