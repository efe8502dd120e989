// The TUN or TAP device and its addresses.
#include "config/parser.h"

static void set_dev_type(struct parser *parser, const struct line *line)
{
    if (parse_choice(parser, line->args[0], line->directive->syntax) >= 0)
        parser->draft.dev_type = line->args[0];
}

static void set_dev(struct parser *parser, const struct line *line)
{
    if (!parse_interface(parser, line->args[0]))
        return;
    parser->config->tunnel.dev = line->args[0];
    if (word_is(line->args[0], "tun") || word_is(line->args[0], "tap"))
        parser->config->tunnel.dev = word_is(line->args[0], "tun") ? "tun" : "tap";
}

static void set_dev_node(struct parser *parser, const struct line *line)
{
    if (strncmp(line->args[0], "unix:", strlen("unix:")) == 0)
        parser_error(parser, "refused: 'unix:' would run a program in place of a device, which "
                             "Penstock does not do; use a TUN or TAP device");
    else
        parser->config->tunnel.dev_node = line->args[0];
}

static void set_ifconfig(struct parser *parser, const struct line *line)
{
    struct ip_addr local, second;

    if (!parse_ipv4_or_name(parser, line->args[0], &local) ||
        !parse_ipv4_or_name(parser, line->args[1], &second))
        return;
    parser->config->tunnel.ifconfig_local = local;
    parser->config->tunnel.ifconfig_remote_netmask = second;
}

static void set_ifconfig_ipv6(struct parser *parser, const struct line *line)
{
    struct ip_addr remote = {{0}};
    struct ip_prefix local;

    if (!parse_ipv6_prefix(parser, line->args[0], &local) ||
        (line->count > 1 && !parse_ipv6(parser, line->args[1], &remote)))
        return;
    if (local.length < 64) {
        parser_error(parser, "the prefix must be /64 or longer");
        return;
    }
    parser->config->tunnel.ifconfig_ipv6_local = local;
    parser->config->tunnel.ifconfig_ipv6_remote = remote;
}

static void set_lladdr(struct parser *parser, const struct line *line)
{
    struct config_tunnel *tunnel = &parser->config->tunnel;
    uint8_t mac[MAC_SIZE];

    // No device can have a group's address.
    if (!parse_hex_bytes(line->args[0], mac, MAC_SIZE) || (mac[0] & 1)) {
        parser_error(parser, "'%s' is not a MAC address such as 02:00:00:00:00:01", line->args[0]);
        return;
    }
    memcpy(tunnel->lladdr, mac, MAC_SIZE);
    tunnel->has_lladdr = true;
}

static void add_client_nat(struct parser *parser, const struct line *line)
{
    int kind = parse_choice(parser, line->args[0], "snat|dnat");
    struct ip_addr network, alias;
    struct config_nat rule;
    unsigned length = 0;

    if (kind < 0 || !parse_ipv4(parser, line->args[1], &network) ||
        !parse_netmask(parser, line->args[2], &length) ||
        !parse_ipv4(parser, line->args[3], &alias))
        return;
    rule = (struct config_nat){kind == 1, ip_to_v4(&network), netmask_of(length), ip_to_v4(&alias)};
    if (parser->config->tunnel.client_nat.count == CONFIG_MAX_NAT_RULES)
        parser_error(parser, "there can be at most %d", CONFIG_MAX_NAT_RULES);
    else
        STORE_APPEND(parser->store, parser->config->tunnel.client_nat, rule);
}

const struct directive tunnel_directives[] = {
    {"dev", "NAME", 0, CALL(set_dev),
     "The device: tun (the default) or tap for the first free one, or a name."},
    {"dev-type", "tun|tap|null", 0, CALL(set_dev_type),
     "Its kind, where the name does not start with tun or tap."},
    {"dev-node", "PATH", 0, CALL(set_dev_node), "Open this in place of /dev/net/tun."},
    {"topology", "net30|p2p|subnet", PUSHED, CHOICE(tunnel.topology, TOPOLOGY_NET30),
     "How a TUN is addressed. Default net30."},
    {"ifconfig", "LOCAL REMOTE|NETMASK", PUSHED, CALL(set_ifconfig), "The device's IPv4 address."},
    {"ifconfig-ipv6", "ADDRESS/BITS [REMOTE]", PUSHED, CALL(set_ifconfig_ipv6),
     "The device's IPv6 address."},
    {"ifconfig-noexec", "", PUSHED, FLAG(tunnel.ifconfig_noexec),
     "Leave setting the addresses to a script."},
    {"ifconfig-nowarn", "", PUSHED, FLAG(tunnel.ifconfig_nowarn),
     "Do not warn when the peer's addresses disagree."},
    {"lladdr", "MAC", PUSHED, CALL(set_lladdr), "A TAP device's MAC address."},
    {"txqueuelen", "PACKETS", 0, NUMBER(tunnel.txqueuelen, 0, INT_MAX),
     "The length of the device's queue."},
    {"persist-tun", "", PUSHED, FLAG(tunnel.persist_tun),
     "Keep the device and routes through a restart."},
    {"persist-key", "", PUSHED, FLAG(tunnel.persist_key),
     "Do not read the files of keys and certificates again at a restart."},
    {"block-ipv6", "", PUSHED | ROUTING, FLAG(tunnel.block_ipv6),
     "Answer inner IPv6 with \"no route to host\"."},
    {"allow-recursive-routing", "", 0, FLAG(tunnel.allow_recursive_routing),
     "Carry even packets for the peer's outer address and port."},
    {"client-nat", "snat|dnat NETWORK NETMASK ALIAS", PUSHED | ROUTING, CALL(add_client_nat),
     "Translate one IPv4 network to another, without state."},
    {"vlan-tagging", "", SERVER_ONLY, FLAG(tunnel.vlan_tagging),
     "Act as an 802.1Q switch between the TAP and the clients."},
    {"vlan-accept", "all|tagged|untagged", SERVER_ONLY, CHOICE(tunnel.vlan_accept, VLAN_FRAMES_ALL),
     "Which frames to take from the TAP."},
    {"vlan-pvid", "ID", SERVER_ONLY | PER_CLIENT, NUMBER(tunnel.vlan_pvid, 1, 4094),
     "The VLAN of untagged frames, or of one client. Default 1."},
    {0},
};
