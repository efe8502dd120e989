// What the daemon asks a management client, and the commands that answer.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base64.h"
#include "control/management/management.h"
#include "control/management/management_internal.h"

// The versions from which a management client knows these.
#define KNOWS_USERNAME_ONLY 4
#define KNOWS_PASSWORD_LINES 5

static void secret_free(char *secret)
{
    if (secret)
        explicit_bzero(secret, strlen(secret));
    free(secret);
}

static void question_free(struct management_question *question)
{
    free(question->prompt);
    free(question->username);
    secret_free(question->password);
    free(question);
}

static bool wants_username_only(const struct management *management,
                                const struct management_question *question)
{
    return question->needs_no_password &&
           management->settings.client_version >= KNOWS_USERNAME_ONLY;
}

void management_prompt(struct management *management)
{
    const struct management_question *question = TAILQ_FIRST(&management->questions);
    int version = management->settings.client_version;

    // The form of a request for a signature depends on the client that is there to read it.
    if (question && question->kind == QUESTION_SIGNATURE)
        management_notify(management, "%s:%.*s", version > 1 ? "PK_SIGN" : "RSA_SIGN",
                          (int)strcspn(question->prompt, version > 2 ? "" : ","), question->prompt);
    else if (question && wants_username_only(management, question))
        management_notify(management, "PASSWORD:Need '%s' username", question->type);
    else if (question)
        management_notify(management, "%s", question->prompt);
}

__attribute__((format(printf, 3, 4))) static bool
ask(struct management *management, const struct management_question *model, const char *format, ...)
{
    struct management_question *question = malloc(sizeof(*question));
    va_list arguments;

    if (!question)
        return false;
    *question = *model;
    va_start(arguments, format);

    int length = vasprintf(&question->prompt, format, arguments);

    va_end(arguments);
    if (length < 0) {
        free(question);
        return false;
    }
    TAILQ_INSERT_TAIL(&management->questions, question, link);
    if (question == TAILQ_FIRST(&management->questions))
        management_prompt(management);
    return true;
}

static struct management_question *open_question(struct management *management,
                                                 enum question_kind kind)
{
    struct management_question *question = TAILQ_FIRST(&management->questions);

    return question && question->kind == kind ? question : NULL;
}

// Before its callback, which may ask or cancel others.
static void close_question(struct management *management, struct management_question *question)
{
    TAILQ_REMOVE(&management->questions, question, link);
    management_prompt(management);
}

void management_cancel(struct management *management, const void *arg)
{
    struct management_question *next = management ? TAILQ_FIRST(&management->questions) : NULL;
    bool was_open = next && next->arg == arg;

    for (struct management_question *question; (question = next);) {
        next = TAILQ_NEXT(question, link);
        if (question->arg == arg) {
            TAILQ_REMOVE(&management->questions, question, link);
            question_free(question);
        }
    }
    if (was_open)
        management_prompt(management);
}

bool management_ask_hold(struct management *management, unsigned seconds, void (*done)(void *arg),
                         void *arg)
{
    struct management_question question = {.kind = QUESTION_HOLD, .done.hold = done, .arg = arg};

    if (!management)
        return false;

    bool hold = management->settings.hold && !management->released_early;

    management->released_early = false;
    management->has_held = true;
    if (hold)
        log_notice("Need hold release from management interface, waiting...");
    return hold && ask(management, &question, "HOLD:Waiting for hold release:%u", seconds);
}

void answer_hold(struct management *management, const char *const *words)
{
    struct management_question *question = open_question(management, QUESTION_HOLD);

    if (!words[1]) {
        management_reply(management, "SUCCESS: hold=%d", management->settings.hold);
    } else if (strcmp(words[1], "on") == 0 || strcmp(words[1], "off") == 0) {
        management->settings.hold = words[1][1] == 'n';
        management_reply(management, "SUCCESS: hold flag set to %s",
                         management->settings.hold ? "ON" : "OFF");
    } else if (strcmp(words[1], "release") != 0) {
        management_reply(management, "ERROR: bad hold command parameter");
    } else {
        management_reply(management, "SUCCESS: hold release succeeded");
        // The socket opens a moment before the daemon first asks.
        management->released_early = !management->has_held;
        if (question) {
            close_question(management, question);
            question->done.hold(question->arg);
            question_free(question);
        }
    }
}

bool management_ask_password(struct management *management, const char *type, unsigned flags,
                             const char *challenge,
                             void (*done)(void *arg, const char *username, const char *password),
                             void *arg)
{
    struct management_question question = {.kind = QUESTION_PASSWORD,
                                           .with_username = flags & ASK_USERNAME,
                                           .needs_no_password = flags & ASK_NO_PASSWORD,
                                           .done.password = done,
                                           .arg = arg};
    const char *parts = question.with_username ? "username/password" : "password";

    if (!management || !management_config(management)->management.query_passwords)
        return false;
    snprintf(question.type, sizeof(question.type), "%s", type);
    if (!challenge)
        return ask(management, &question, "PASSWORD:Need '%s' %s", question.type, parts);
    return ask(management, &question, "PASSWORD:Need '%s' %s SC:%u,%s", question.type, parts,
               flags & (ASK_ECHO | ASK_CONCAT), challenge);
}

// Replies, and returns NULL, unless the open question is the one that `words` names.
static struct management_question *named_question(struct management *management,
                                                  enum question_kind kind, const char *noun,
                                                  const char *const *words)
{
    struct management_question *question = open_question(management, kind);

    if (!question || (strcmp(noun, "username") == 0 && !question->with_username)) {
        management_reply(management, "ERROR: no %s is currently needed at this time", noun);
        return NULL;
    }
    if (strcmp(words[1], question->type) != 0) {
        management_reply(management, "ERROR: %s of type '%s' entered, but we need one of type '%s'",
                         noun, words[1], question->type);
        return NULL;
    }
    management_reply(management, "SUCCESS: '%s' %s entered, but not yet verified", words[1], noun);
    return question;
}

static void take_login_part(struct management *management, const char *const *words)
{
    struct management_question *question =
        named_question(management, QUESTION_PASSWORD, words[0], words);

    if (!question)
        return;

    char **field = strcmp(words[0], "username") == 0 ? &question->username : &question->password;

    secret_free(*field);
    *field = strdup(words[2]);
    if ((!question->password && !wants_username_only(management, question)) ||
        (question->with_username && (!question->username || !question->username[0])))
        return;
    close_question(management, question);
    question->done.password(question->arg, question->username ? question->username : "",
                            question->password ? question->password : "");
    question_free(question);
}

static void take_password_lines(struct management *management, const char *text)
{
    char password[CONFIG_MAX_LINE];
    int size = base64_decode((uint8_t *)password, sizeof(password) - 1, text, strlen(text));

    if (size < 0 || memchr(password, '\0', (size_t)size)) {
        management_reply(management, "ERROR: the password is not text in base64, or is too long");
    } else {
        password[size] = '\0';
        take_login_part(management, (const char *[]){"password", management->block_type, password});
    }
    explicit_bzero(password, sizeof(password));
}

void answer_password(struct management *management, const char *const *words)
{
    if (words[2]) {
        take_login_part(management, words);
    } else if (management->settings.client_version < KNOWS_PASSWORD_LINES) {
        management_reply(management, "ERROR: the 'password' command requires 2 parameters");
    } else {
        snprintf(management->block_type, sizeof(management->block_type), "%s", words[1]);
        management->block_done = take_password_lines;
    }
}

const char *management_protocol_name(const struct config_link *link)
{
    static const char *const names[][3] = {
        [TRANSPORT_UDP] = {"udp", "udp4", "udp6"},
        [TRANSPORT_TCP_SERVER] = {"tcp-server", "tcp4-server", "tcp6-server"},
        [TRANSPORT_TCP_CLIENT] = {"tcp-client", "tcp4-client", "tcp6-client"},
    };

    return names[link->transport][link->family == AF_INET ? 1 : link->family == AF_INET6 ? 2 : 0];
}

bool management_ask_remote(struct management *management, const struct config_link *link,
                           void (*done)(void *arg, unsigned skip, const char *host, uint16_t port),
                           void *arg)
{
    struct management_question question = {
        .kind = QUESTION_REMOTE, .done.remote = done, .arg = arg};

    return management && management_config(management)->management.query_remote && link->remote &&
           ask(management, &question, "REMOTE:%s,%u,%s", link->remote, link->remote_port,
               management_protocol_name(link));
}

static bool read_address(const char *const *words, uint64_t *port)
{
    return words[2] && words[2][0] && words[3] && management_number(words[3], UINT16_MAX, port) &&
           *port > 0;
}

void answer_remote(struct management *management, const char *const *words)
{
    struct management_question *question = open_question(management, QUESTION_REMOTE);
    bool modify = strcmp(words[1], "MOD") == 0, skip = strcmp(words[1], "SKIP") == 0;
    uint64_t port = 0, count = skip;

    if (!management_supports(management, !management_config(management)->server.enabled, "remote"))
        return;
    if (!question || (modify && !read_address(words, &port)) ||
        (skip && words[2] && (!management_number(words[2], INT32_MAX, &count) || count == 0)) ||
        (!modify && !skip && strcmp(words[1], "ACCEPT") != 0)) {
        management_reply(management, "ERROR: remote command failed");
        return;
    }
    management_reply(management, "SUCCESS: remote command succeeded");
    close_question(management, question);
    question->done.remote(question->arg, (unsigned)count, modify ? words[2] : NULL, (uint16_t)port);
    question_free(question);
}

bool management_ask_proxy(struct management *management, unsigned index,
                          const struct config_link *link,
                          void (*done)(void *arg, const struct config_proxy *proxy), void *arg)
{
    struct management_question question = {.kind = QUESTION_PROXY,
                                           .tcp = link->transport == TRANSPORT_TCP_CLIENT,
                                           .done.proxy = done,
                                           .arg = arg};

    return management && management_config(management)->management.query_proxy && link->remote &&
           ask(management, &question, "PROXY:%u,%s,%s", index + 1,
               link->transport == TRANSPORT_UDP ? "UDP" : "TCP", link->remote);
}

void answer_proxy(struct management *management, const char *const *words)
{
    struct management_question *question = open_question(management, QUESTION_PROXY);
    bool http = strcmp(words[1], "HTTP") == 0, socks = strcmp(words[1], "SOCKS") == 0;
    struct config_proxy proxy = {.http_version = "1.0"};
    uint64_t port = 0;

    if (!management_supports(management, !management_config(management)->server.enabled, "proxy"))
        return;
    if (!question || (http && !question->tcp) ||
        (http || socks ? !read_address(words, &port) : strcmp(words[1], "NONE") != 0)) {
        management_reply(management, "ERROR: proxy command failed");
        return;
    }
    if (http || socks) {
        proxy.kind = http ? PROXY_HTTP : PROXY_SOCKS;
        proxy.host = words[2];
        proxy.port = (uint16_t)port;
    }
    if (http)
        proxy.auth =
            words[4] && strcmp(words[4], "nct") == 0 ? PROXY_AUTH_AUTO_NCT : PROXY_AUTH_AUTO;
    management_reply(management, "SUCCESS: proxy command succeeded");
    close_question(management, question);
    question->done.proxy(question->arg, &proxy);
    question_free(question);
}

bool management_ask_string(struct management *management, const char *name, const char *message,
                           void (*done)(void *arg, const char *text), void *arg)
{
    struct management_question question = {.kind = QUESTION_STRING, .done.text = done, .arg = arg};

    snprintf(question.type, sizeof(question.type), "%s", name);
    return management &&
           ask(management, &question, "NEED-STR:Need '%s' input MSG:%s", name, message);
}

bool management_ask_certificate(struct management *management,
                                void (*done)(void *arg, const char *text), void *arg)
{
    struct management_question question = {
        .kind = QUESTION_CERTIFICATE, .type = "certificate", .done.text = done, .arg = arg};
    const char *hint = management ? management_config(management)->management.external_cert : NULL;

    return hint && ask(management, &question, "NEED-CERTIFICATE:%s", hint);
}

bool management_ask_signature(struct management *management, const char *data, const char *scheme,
                              void (*done)(void *arg, const char *text), void *arg)
{
    struct management_question question = {
        .kind = QUESTION_SIGNATURE, .type = "pk-sig", .done.text = done, .arg = arg};

    return management && ask(management, &question, "%s,%s", data, scheme);
}

static void give_text(struct management *management, struct management_question *question,
                      const char *text)
{
    close_question(management, question);
    question->done.text(question->arg, text);
    question_free(question);
}

void answer_string(struct management *management, const char *const *words)
{
    struct management_question *question =
        named_question(management, QUESTION_STRING, "needstr-string", words);

    if (question)
        give_text(management, question, words[2]);
}

static void take_block(struct management *management, const char *text)
{
    struct management_question *question = TAILQ_FIRST(&management->questions);

    // It may have been cancelled while the lines came.
    if (!question ||
        (question->kind != QUESTION_SIGNATURE && question->kind != QUESTION_CERTIFICATE)) {
        management_reply(management, "ERROR: the answer is no longer needed");
        return;
    }
    management_reply(management, "SUCCESS: %s command succeeded", question->type);
    give_text(management, question, text);
}

void answer_block(struct management *management, const char *const *words)
{
    bool certificate = strcmp(words[0], "certificate") == 0;

    if (open_question(management, certificate ? QUESTION_CERTIFICATE : QUESTION_SIGNATURE))
        management->block_done = take_block;
    else
        management_reply(management, "ERROR: The %s command is not currently available", words[0]);
}
