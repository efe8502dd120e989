// A server with no `topology` line is net30 here and in OpenVPN 2.6, but subnet in 2.7. The files
// that it ran with show which was meant. They are only looked at, and are no part of the record.
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config/parser.h"

#define ADVICE                                                                                    \
    "With no topology line, Penstock means net30, as OpenVPN 2.6 does and 2.7 does not: add the " \
    "line 'topology subnet' (or 'topology net30' if that is meant)"
#define BLOCK 4 // addresses for each client under net30

// Returns NULL for all but a regular file of text. Whoever needs the file will say what is wrong.
static char *read_text(struct config_store *scratch, int folder, const char *path)
{
    struct stat status;
    uint8_t *bytes;
    ssize_t size;
    int fd;

    if (fstatat(folder, path, &status, 0) < 0 || !S_ISREG(status.st_mode) ||
        status.st_size > 4 * (off_t)CONFIG_MAX_FILE_SIZE)
        return NULL;
    fd = openat(folder, path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    bytes = store_alloc(scratch, (size_t)status.st_size + 1);
    size = bytes != NULL ? read(fd, bytes, (size_t)status.st_size) : -1;
    close(fd);
    return size < 0 ? NULL : text_decode(scratch, bytes, (size_t)size);
}

static bool is_netmask(const struct ip_addr *addr)
{
    return ip_is_v4(addr) && ip_to_v4(addr) >> 24 == 0xff;
}

// OpenVPN writes a block's first address, and people write its third, which the client gets.
// `holders` has the name that was last seen in each block.
static bool fits_net30(const struct config *config, const char **holders, const char *name,
                       uint32_t address)
{
    uint32_t first = ip_to_v4(&config->server.pool_start);
    uint32_t own = ip_to_v4(&config->tunnel.ifconfig_local);
    const char *other;

    if (address < first || address > ip_to_v4(&config->server.pool_end))
        return address <= own || address / BLOCK != own / BLOCK;
    other = holders[address / BLOCK - first / BLOCK];
    holders[address / BLOCK - first / BLOCK] = name;
    return address % 2 == 0 && (other == NULL || strcmp(other, name) == 0);
}

static bool check_pool_file(struct parser *parser, struct config_store *scratch)
{
    const struct config_server *server = &parser->config->server;
    uint32_t size = ip_to_v4(&server->pool_end) - ip_to_v4(&server->pool_start);
    char *rest = read_text(scratch, AT_FDCWD, parser_path(parser, server->pool_persist)), *line;
    const char **holders = store_alloc(scratch, (size / BLOCK + 2) * sizeof(*holders));

    while (rest != NULL && holders != NULL && (line = text_next_line(&rest)) != NULL) {
        const char *name = text_trim(strsep(&line, ","));
        char *text = strsep(&line, ",");
        struct ip_addr addr;

        if (text == NULL || strchr("#;", name[0]) != NULL || ip_parse(&addr, text_trim(text)) < 0 ||
            !ip_is_v4(&addr) || fits_net30(parser->config, holders, name, ip_to_v4(&addr)))
            continue;
        return parser_error(parser, "%s gives out %s, which needs topology subnet. " ADVICE,
                            server->pool_persist, ip_text(&addr).text);
    }
    return true;
}

static bool is_subnet_push(const char *option)
{
    struct text_words words;

    return text_split(&words, option) == NULL && words.count == 2 &&
           word_is(words.words[0], "topology") && word_is(words.words[1], "subnet");
}

// One that pushes the topology too says what it means.
static bool pushes_bare_netmask(char *rest)
{
    bool found = false;

    for (char *line; rest != NULL && (line = text_next_line(&rest)) != NULL;) {
        struct text_words words;
        struct ip_addr second;
        const char *name;

        text_plain_spaces(line);
        if (text_split(&words, line) != NULL || words.count < 2)
            continue;
        name = words.words[0] + strspn(words.words[0], "-");
        if (word_is(name, "push") && is_subnet_push(words.words[1]))
            return false;
        if (word_is(name, "ifconfig-push") && words.count > 2)
            found = ip_parse(&second, words.words[2]) == 0 && is_netmask(&second);
    }
    return found;
}

static void check_client_files(struct parser *parser)
{
    DIR *folder = opendir(parser->config->server.client_config_dir);
    bool found = false;

    if (folder == NULL)
        return;
    for (const struct dirent *entry; !found && (entry = readdir(folder)) != NULL;) {
        struct config_store *scratch = store_new(NULL, SIZE_MAX);

        if (scratch == NULL)
            break;
        found = pushes_bare_netmask(read_text(scratch, dirfd(folder), entry->d_name));
        if (found)
            parser_error(
                parser,
                "the ifconfig-push in '%s' has a netmask, which needs topology subnet. " ADVICE,
                entry->d_name);
        store_release(scratch);
    }
    closedir(folder);
}

static bool check_pool(struct parser *parser)
{
    const struct config_server *server = &parser->config->server;
    struct config_store *scratch;
    bool good;

    if (!ip_is_set(&server->pool_start) || server->duplicate_cn ||
        !parser_given(parser, "ifconfig-pool-persist"))
        return true;
    scratch = store_new(NULL, SIZE_MAX);
    if (scratch == NULL)
        return true;
    good = check_pool_file(parser, scratch);
    store_release(scratch);
    return good;
}

// A daemon that runs is not stopped for this, by an upgrade or by the death of a child.
void topology_check_assumed(struct parser *parser)
{
    const struct config *config = parser->config;

    if (!config->tunnel.topology_assumed || parser->store->replaying)
        return;
    if (is_netmask(&config->tunnel.ifconfig_remote_netmask) && parser_given(parser, "ifconfig"))
        parser_error(parser, "a netmask needs topology subnet. " ADVICE);
    else if (check_pool(parser) && config->server.client_config_dir != NULL &&
             parser_given(parser, "client-config-dir"))
        check_client_files(parser);
}
