// The runs that do one job and exit: --help, --version, --show-* and --mktun.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <libgen.h>
#include <net/if.h>
#include <openssl/ec.h>
#include <openssl/ssl.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/if_tun.h>

#include "common/util.h"
#include "config/directive.h"
#include "config/store.h"
#include "config/tools.h"

static int show_help(void)
{
    printf("Usage: penstock FILE\n"
           "       penstock --DIRECTIVE [ARGUMENT ...] ...\n\n"
           "Penstock reads OpenVPN's configuration files. Any directive can be an option too.\n");
    for (const struct directive_table *table = directive_tables; table->rows != NULL; table++) {
        if (table->rows->action.status != STATUS_IMPLEMENTED)
            continue;
        printf("\n%s:\n", table->title);
        for (const struct directive *row = table->rows; row->name != NULL; row++)
            printf("  --%s%s%s\n        %s\n", row->name, row->syntax[0] != '\0' ? " " : "",
                   row->syntax, row->summary);
    }
    return 0;
}

static int show_version(void)
{
    // Front ends pick their flags by the OpenVPN version on the first line.
    printf(
        "Penstock %s, compatible with OpenVPN 2.6.14 [SSL (OpenSSL)]%s [LZ4] [AEAD] [AF_XDP] [DPDK]\n"
        "library versions: %s\n",
        PENSTOCK_VERSION, PENSTOCK_LZO ? " [LZO]" : "", OpenSSL_version(OPENSSL_VERSION));
    return 0;
}

static int show_ciphers(void)
{
    printf("Ciphers for data-ciphers and cipher:\n\n");
    for (int i = CIPHER_NONE + 1; i < CIPHER_COUNT; i++)
        printf("%s  (%d bit key%s)\n", cipher_table[i].name, cipher_table[i].key_size * 8,
               cipher_table[i].aead ? ", TLS client/server mode only"
               : i == CIPHER_BF_CBC ? ", weak; needs 'providers legacy default'"
                                    : "");
    return 0;
}

static int show_digests(void)
{
    printf("Digests for auth:\n\n");
    for (int i = DIGEST_NONE + 1; i < DIGEST_COUNT; i++)
        printf("%s %d bit digest size\n", digest_table[i].name, digest_table[i].size * 8);
    return 0;
}

static int show_tls(void)
{
    SSL_CTX *context = SSL_CTX_new(TLS_method());
    STACK_OF(SSL_CIPHER) * suites;

    if (context == NULL ||
        !SSL_CTX_set_cipher_list(context, "DEFAULT:!EXP:!LOW:!MEDIUM:!DSS:!PSK:!SRP:!kRSA")) {
        log_error("cannot start OpenSSL");
        SSL_CTX_free(context);
        return 1;
    }
    printf("Cipher suites for tls-ciphersuites (TLS 1.3) and tls-cipher, best first:\n\n");
    suites = SSL_CTX_get_ciphers(context);
    for (int i = 0; i < sk_SSL_CIPHER_num(suites); i++)
        printf("%-32s %s\n", SSL_CIPHER_get_name(sk_SSL_CIPHER_value(suites, i)),
               SSL_CIPHER_get_version(sk_SSL_CIPHER_value(suites, i)));
    SSL_CTX_free(context);
    return 0;
}

static int show_groups(void)
{
    EC_builtin_curve curves[256];
    size_t count = EC_get_builtin_curves(curves, ARRAY_SIZE(curves));

    printf("Curves for tls-groups and ecdh-curve:\n\nX25519\nX448\n");
    for (size_t i = 0; i < count && i < ARRAY_SIZE(curves); i++)
        printf("%s\n", OBJ_nid2sn(curves[i].nid));
    return 0;
}

static int show_engines(void)
{
    puts("Penstock uses no OpenSSL engine.");
    return 0;
}

// The ciphers are the dataplane's. It times them by encrypting, decrypting and checking each tag.
static int test_crypto(void)
{
    char *const argv[] = {"penstock", "--speed", "--size=1", "--size=577", "--size=1500", NULL};
    char self[PATH_MAX] = "", path[PATH_MAX + 32];

    if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0) {
        snprintf(path, sizeof(path), "%s/penstock-dataplane", dirname(self));
        execv(path, argv);
    }
    execv(PENSTOCK_LIBEXEC "/penstock-dataplane", argv);
    log_error("cannot run penstock-dataplane: %s", strerror(errno));
    return 1;
}

static int set_owner(int fd, const struct config_process *process)
{
    const struct passwd *user = process->user != NULL ? getpwnam(process->user) : NULL;
    const struct group *group = process->group != NULL ? getgrnam(process->group) : NULL;

    if ((process->user != NULL && user == NULL) || (process->group != NULL && group == NULL)) {
        log_error("there is no such user or group");
        return -EINVAL;
    }
    if ((user != NULL && ioctl(fd, TUNSETOWNER, (unsigned long)user->pw_uid) < 0) ||
        (group != NULL && ioctl(fd, TUNSETGROUP, (unsigned long)group->gr_gid) < 0))
        return -errno;
    return 0;
}

// A new device gets several queues. One that exists already may have been made with only one.
static int attach_device(int fd, const struct config_tunnel *tunnel, struct ifreq *request)
{
    bool numbered = strcmp(tunnel->dev, "tun") == 0 || strcmp(tunnel->dev, "tap") == 0;

    snprintf(request->ifr_name, IFNAMSIZ, "%s%s", tunnel->dev, numbered ? "%d" : "");
    request->ifr_flags = (short)((tunnel->tap ? IFF_TAP : IFF_TUN) | IFF_NO_PI | IFF_MULTI_QUEUE);
    if (ioctl(fd, TUNSETIFF, request) == 0)
        return 0;
    request->ifr_flags &= ~IFF_MULTI_QUEUE;
    return ioctl(fd, TUNSETIFF, request) == 0 ? 0 : -errno;
}

static int set_persistence(const struct config *config, bool lasting)
{
    const struct config_tunnel *tunnel = &config->tunnel;
    int fd = open(tunnel->dev_node != NULL ? tunnel->dev_node : "/dev/net/tun", O_RDWR | O_CLOEXEC);
    struct ifreq request = {0};
    int error = fd < 0 ? -errno : attach_device(fd, tunnel, &request);

    if (error == 0 && lasting)
        error = set_owner(fd, &config->process);
    if (error == 0 && ioctl(fd, TUNSETPERSIST, (unsigned long)lasting) < 0)
        error = -errno;
    if (fd >= 0)
        close(fd);
    if (error < 0)
        log_error("cannot %s %s: %s", lasting ? "make" : "remove", tunnel->dev, strerror(-error));
    else
        printf("%s %s\n", lasting ? "Made" : "Removed", request.ifr_name);
    return error < 0;
}

int config_run_tool(const struct config *config)
{
    switch (config->tool.kind) {
    case TOOL_VERSION:
        return show_version();
    case TOOL_GENKEY:
        return tool_genkey(config);
    case TOOL_SHOW_CIPHERS:
        return show_ciphers();
    case TOOL_SHOW_DIGESTS:
        return show_digests();
    case TOOL_SHOW_TLS:
        return show_tls();
    case TOOL_SHOW_GROUPS:
        return show_groups();
    case TOOL_SHOW_ENGINES:
        return show_engines();
    case TOOL_SHOW_GATEWAY:
        return tool_show_gateway(config);
    case TOOL_TEST_CRYPTO:
        return test_crypto();
    case TOOL_MKTUN:
    case TOOL_RMTUN:
        return set_persistence(config, config->tool.kind == TOOL_MKTUN);
    default:
        // As with OpenVPN, a run with no arguments at all is a mistake.
        return show_help() || config->store->arguments.count == 0;
    }
}
