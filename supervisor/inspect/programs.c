#include "supervisor/inspect/programs.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <bpf/bpf.h>
#include <linux/magic.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_hook.h>

#include "common/util.h"
#include "kernel/netlink.h"

// Debian 12's headers are older than these.
#define ATTACH_TCX_INGRESS 46
#define ATTACH_TCX_EGRESS 47
#define ATTACH_NETFILTER 45
#define PROGRAM_NETFILTER 32
#define LINK_NETFILTER 10
#define HOOK_TYPE_BPF 2

struct netfilter_link {
    uint32_t type, id, program, unused;
    uint32_t family, hook;
};

struct netfilter_hooks {
    bool has_program, has_ebtables;
};

// Returns the first program's id, 0 for none, or a negative errno.
static int64_t first_program(int target, int attach_type, uint32_t flags)
{
    uint32_t id = 0, count = 1;

    if (bpf_prog_query(target, attach_type, flags, NULL, &id, &count) == 0 || errno == ENOSPC)
        return id;
    return errno == EINVAL || errno == ENOSYS ? 0 : -errno; // this kernel has no such programs
}

void programs_on_device(const struct inspected_device *device, enum inspected_direction direction,
                        char reason[INSPECT_REASON_SIZE])
{
    bool in = direction == INSPECT_IN;
    int64_t id =
        first_program((int)device->ifindex, in ? ATTACH_TCX_INGRESS : ATTACH_TCX_EGRESS, 0);

    reason[0] = '\0';
    if (id > 0)
        snprintf(reason, INSPECT_REASON_SIZE, "%.15s has tcx program %u on its %s", device->name,
                 (unsigned)id, in ? "ingress" : "egress");
    else if (id < 0)
        snprintf(reason, INSPECT_REASON_SIZE, "the tcx programs of %.15s cannot be read: %s",
                 device->name, strerror((int)-id));
}

static int open_cgroup(const char *group)
{
    // `ip netns exec` hides the first two behind a /sys of its own.
    static const char *const mounts[] = {"/sys/fs/cgroup", "/sys/fs/cgroup/unified",
                                         "/proc/1/root/sys/fs/cgroup",
                                         "/proc/1/root/sys/fs/cgroup/unified"};

    for (size_t i = 0; i < ARRAY_SIZE(mounts); i++) {
        char path[PATH_MAX + 64];
        struct statfs about;
        int fd;

        snprintf(path, sizeof(path), "%s%s", mounts[i], group);
        fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
        if (fd >= 0 && fstatfs(fd, &about) == 0 && about.f_type == CGROUP2_SUPER_MAGIC)
            return fd;
        if (fd >= 0)
            close(fd);
    }
    return -1;
}

// For a cgroup that is out of sight: whether the kernel is known to hold no program for any.
static bool has_no_cgroup_programs(void)
{
    uint32_t id = 0;

    while (bpf_prog_get_next_id(id, &id) == 0) {
        struct bpf_prog_info info = {0};
        uint32_t size = sizeof(info);
        int fd = bpf_prog_get_fd_by_id(id);
        bool other = fd < 0 ? errno == ENOENT
                            : bpf_obj_get_info_by_fd(fd, &info, &size) == 0 &&
                                  info.type != BPF_PROG_TYPE_CGROUP_SKB;

        if (fd >= 0)
            close(fd);
        if (!other)
            return false;
    }
    return errno == ENOENT;
}

// systemd attaches such programs only to a unit, or a slice, that filters or counts its packets.
void programs_on_cgroup(char reason[INSPECT_REASON_SIZE])
{
    FILE *groups = fopen("/proc/self/cgroup", "re");
    int64_t id = groups || errno == ENOENT ? 0 : -errno;
    char line[PATH_MAX];
    bool member = false;

    // The line is there once anybody has mounted cgroup2.
    while (groups && !member && fgets(line, sizeof(line), groups))
        member = strncmp(line, "0::", 3) == 0;
    if (groups)
        fclose(groups);
    if (member) {
        int fd;

        line[strcspn(line, "\n")] = '\0';
        fd = open_cgroup(line + 3);
        id = fd < 0 ? -ENOENT : first_program(fd, BPF_CGROUP_INET_INGRESS, BPF_F_QUERY_EFFECTIVE);
        if (!id)
            id = first_program(fd, BPF_CGROUP_INET_EGRESS, BPF_F_QUERY_EFFECTIVE);
        if (fd >= 0)
            close(fd);
        else if (has_no_cgroup_programs())
            id = 0;
    }
    reason[0] = '\0';
    if (id > 0)
        snprintf(reason, INSPECT_REASON_SIZE,
                 "BPF program %u filters or counts the packets of cgroup %.90s", (unsigned)id,
                 line + 3);
    else if (id < 0)
        snprintf(reason, INSPECT_REASON_SIZE,
                 "the BPF programs of the daemon's cgroup cannot be read: %s", strerror((int)-id));
}

static void read_hook(const struct nlmsghdr *message, void *context)
{
    const struct nlattr *fields[NFNLA_HOOK_MAX + 1], *info[NFNLA_HOOK_INFO_MAX + 1];
    struct netfilter_hooks *hooks = context;
    const char *function;

    netlink_parse(message, sizeof(struct nfgenmsg), fields, ARRAY_SIZE(fields));
    netlink_parse_nested(fields[NFNLA_HOOK_CHAIN_INFO], info, ARRAY_SIZE(info));
    function = netlink_get_string(fields[NFNLA_HOOK_FUNCTION_NAME]);
    hooks->has_program |= ntohl(netlink_get_u32(info[NFNLA_HOOK_INFO_TYPE])) == HOOK_TYPE_BPF;
    hooks->has_ebtables |= !*function || strncmp(function, "ebt_", 4) == 0;
}

static bool is_on_the_way(uint32_t hook, bool forwarded)
{
    return forwarded ? hook != NF_INET_LOCAL_IN && hook != NF_INET_LOCAL_OUT
                     : hook != NF_INET_FORWARD;
}

// Returns false if the kernel does not list them.
static bool list_hooks(uint8_t family, bool forwarded, struct netfilter_hooks *hooks)
{
    static bool unlisted; // each request would run modprobe again
    struct netlink *netlink = unlisted ? NULL : netlink_open(NETLINK_NETFILTER);
    struct nfgenmsg header = {.nfgen_family = family};
    int error = netlink ? 0 : -ENOENT;

    for (uint32_t hook = 0; hook < NF_INET_NUMHOOKS && !error; hook++) {
        if (!is_on_the_way(hook, forwarded))
            continue;
        mnl_attr_put_u32(netlink_begin(netlink, NFNL_SUBSYS_HOOK << 8 | NFNL_MSG_HOOK_GET,
                                       NLM_F_DUMP, &header, sizeof(header)),
                         NFNLA_HOOK_HOOKNUM, htonl(hook));
        error = netlink_request(netlink, read_hook, hooks);
    }
    unlisted |= error == -EINVAL;
    netlink_close(netlink);
    return !error;
}

bool programs_may_include_ebtables(void)
{
    struct netfilter_hooks hooks = {0};

    return !list_hooks(NFPROTO_BRIDGE, false, &hooks) || hooks.has_ebtables;
}

// They came with Linux 6.4, and no other sign tells of them.
static bool may_have_netfilter_programs(void)
{
    static const struct bpf_insn accept[] = {{BPF_ALU64 | BPF_MOV | BPF_K, .imm = NF_ACCEPT},
                                             {BPF_JMP | BPF_EXIT}};
    static bool asked, may;

    if (!asked) {
        LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = ATTACH_NETFILTER);
        int fd = bpf_prog_load(PROGRAM_NETFILTER, NULL, "", accept, ARRAY_SIZE(accept), &options);

        asked = true;
        may = fd != -EINVAL && fd != -ENOSYS;
        if (fd >= 0)
            close(fd);
    }
    return may;
}

// This needs CAP_SYS_ADMIN, and finds the links of every network namespace. Returns 1, 0 or -1.
static int has_netfilter_link(uint8_t family, bool forwarded)
{
    bool found = false;

    for (uint32_t id = 0; !found;) {
        struct netfilter_link link = {0};
        uint32_t size = sizeof(link);
        int fd;

        if (bpf_link_get_next_id(id, &id) != 0)
            return errno != ENOENT && may_have_netfilter_programs() ? -1 : 0;
        fd = bpf_link_get_fd_by_id(id);
        if (fd < 0)
            continue;
        found = bpf_obj_get_info_by_fd(fd, &link, &size) == 0 && link.type == LINK_NETFILTER &&
                link.family == family && is_on_the_way(link.hook, forwarded);
        close(fd);
    }
    return 1;
}

void programs_on_netfilter(bool ipv4, bool forwarded, char reason[INSPECT_REASON_SIZE])
{
    uint8_t family = ipv4 ? NFPROTO_IPV4 : NFPROTO_IPV6;
    struct netfilter_hooks hooks = {0};
    int found = list_hooks(family, forwarded, &hooks) ? hooks.has_program
                                                      : has_netfilter_link(family, forwarded);

    snprintf(reason, INSPECT_REASON_SIZE, "%s",
             found > 0   ? "a BPF program is linked to a netfilter hook (see `bpftool net`)"
             : found < 0 ? "netfilter's BPF programs cannot be read without the module "
                           "nfnetlink_hook or CAP_SYS_ADMIN"
                         : "");
}
