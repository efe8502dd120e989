// Ports that DPDK drives, bonds of two, and their gateways.
#include "common/messages/msg_dataplane.h"
#include "config/parser.h"

// Without its arguments, and for a PCI address without the usual domain.
static bool is_same_device(const char *a, const char *b)
{
    a += strncmp(a, "0000:", 5) == 0 ? 5 : 0;
    b += strncmp(b, "0000:", 5) == 0 ? 5 : 0;
    return strcspn(a, ",") == strcspn(b, ",") && strncasecmp(a, b, strcspn(a, ",")) == 0;
}

static bool has_device(const struct config_dpdk_port *port, const char *device)
{
    for (unsigned i = 0; i < PORT_DEVICES; i++)
        if (port->devices[i] != NULL && is_same_device(port->devices[i], device))
            return true;
    return false;
}

static struct config_dpdk_port *find_port(struct parser *parser, const char *name)
{
    struct config_dataplane *dataplane = &parser->config->dataplane;

    for (unsigned i = 0; i < dataplane->dpdk_ports.count; i++)
        if (strcmp(dataplane->dpdk_ports.items[i].name, name) == 0)
            return &dataplane->dpdk_ports.items[i];
    return NULL;
}

static void check_device(struct parser *parser, const struct config_dpdk_port *port,
                         const char *device)
{
    const struct config_dataplane *dataplane = &parser->config->dataplane;
    bool taken = has_device(port, device);
    struct ip_prefix address;

    for (unsigned i = 0; i < dataplane->dpdk_ports.count; i++)
        taken |= has_device(&dataplane->dpdk_ports.items[i], device);
    if (device[0] == '\0' || strlen(device) >= PORT_DEVICE_SIZE)
        parser_error(parser, "the device's name is empty or too long");
    else if (taken)
        parser_error(parser, "the device %s is named twice", device);
    else if (prefix_parse(&address, device) == 0)
        parser_error(parser, "'%s' is an address, where a device such as 0000:3b:00.0 is due",
                     device);
    else if (strncmp(device, "net_bonding", 11) == 0 || strncmp(device, "eth_bond", 8) == 0)
        parser_error(parser,
                     "DPDK's bonding driver is not supported; write "
                     "'dpdk-bond %s active-backup|lacp DEVICE DEVICE'",
                     port->name);
}

// `first` is the argument that names the first device.
static void add(struct parser *parser, const struct line *line, enum bond_kind bond, unsigned first)
{
    struct config_dataplane *dataplane = &parser->config->dataplane;
    struct config_dpdk_port port = {line->args[0], .bond = bond};
    unsigned count = bond_device_count(bond);
    struct ip_prefix address;

    if (parse_interface(parser, port.name) && find_port(parser, port.name) != NULL)
        parser_error(parser, "an earlier port has this name");
    for (unsigned i = 0; i < count; i++) {
        check_device(parser, &port, line->args[first + i]);
        port.devices[i] = line->args[first + i];
    }
    for (unsigned i = first + count; i < line->count; i++)
        if (bond != BOND_NONE && strchr(line->args[i], '/') == NULL &&
            ip_parse(&address.addr, line->args[i]) < 0)
            parser_error(parser, "a bond has two devices, and '%s' is not an address",
                         line->args[i]);
        else if (parse_prefix(parser, line->args[i], &address))
            STORE_APPEND(parser->store, port.addresses, address);
    if (dataplane->dpdk_ports.count == MAX_PORTS)
        parser_error(parser, "there can be at most %d", MAX_PORTS);
    else
        STORE_APPEND(parser->store, dataplane->dpdk_ports, port);
}

static void add_port(struct parser *parser, const struct line *line)
{
    add(parser, line, BOND_NONE, 1);
}

static void add_bond(struct parser *parser, const struct line *line)
{
    const char *mode = line->args[1];
    int choice = word_is(mode, "802.3ad") ? 1 : parse_choice(parser, mode, "active-backup|lacp");

    add(parser, line, choice == 1 ? BOND_LACP : BOND_ACTIVE_BACKUP, 2);
}

static bool is_unicast(const struct ip_addr *addr)
{
    uint8_t first = ip_bytes(addr)[0];

    return ip_is_v4(addr) ? first != 0 && first != 127 && first < 224 : first != 0 && first != 0xff;
}

static void check_gateway(struct parser *parser, const struct config_dpdk_port *port,
                          const struct ip_addr *gateway)
{
    static const struct ip_prefix link_local = {{{0xfe, 0x80}}, 10};
    bool has_family = false, expected = prefix_contains(&link_local, gateway);

    for (unsigned i = 0; i < port->addresses.count; i++) {
        const struct ip_prefix *own = &port->addresses.items[i];

        if (ip_family(&own->addr) != ip_family(gateway))
            continue;
        if (ip_equal(&own->addr, gateway))
            parser_error(parser, "%s is the port's own address", ip_text(gateway).text);
        has_family = true;
        expected |= prefix_contains(own, gateway) || own->length == 8 * ip_size(gateway);
    }
    if (!has_family)
        parser_error(parser, "the line of %s gives it no IPv%d address", port->name,
                     ip_is_v4(gateway) ? 4 : 6);
    else if (!expected)
        parser_warn(parser, "%s is in no network of %s, and is taken to be on its link",
                    ip_text(gateway).text, port->name);
}

static void add_gateway(struct parser *parser, struct config_dpdk_port *port, const char *text)
{
    const char *zone = strchr(text, '%');
    char bare[64];
    struct ip_addr gateway;

    // As `ip neighbour` and ping write a link-local one.
    if (zone != NULL && strcmp(zone + 1, port->name) == 0 && zone - text < (int)sizeof(bare)) {
        *(char *)mempcpy(bare, text, (size_t)(zone - text)) = '\0';
        text = bare;
    }
    if (ip_parse(&gateway, text) < 0 || !is_unicast(&gateway)) {
        parser_error(parser, "'%s' is not a router's address, such as 192.0.2.254 or fe80::1",
                     text);
    } else if (ip_is_set(&port->gateways[!ip_is_v4(&gateway)])) {
        parser_error(parser, "%s has an IPv%d gateway already", port->name,
                     ip_is_v4(&gateway) ? 4 : 6);
    } else {
        check_gateway(parser, port, &gateway);
        port->gateways[!ip_is_v4(&gateway)] = gateway;
    }
}

static void add_gateways(struct parser *parser, const struct line *line)
{
    struct config_dpdk_port *port = find_port(parser, line->args[0]);

    if (port == NULL)
        parser_error(parser, "no earlier dpdk-port or dpdk-bond is named '%s'", line->args[0]);
    for (unsigned i = 1; port != NULL && i < line->count; i++)
        add_gateway(parser, port, line->args[i]);
}

const struct directive dpdk_directives[] = {
    {"dpdk-port", "NAME DEVICE [ADDRESS/BITS] ...", 0, CALL(add_port),
     "Drive a PCI or virtual device with DPDK, mirrored as interface NAME."},
    {"dpdk-bond", "NAME active-backup|lacp DEVICE DEVICE [ADDRESS/BITS] ...", 0, CALL(add_bond),
     "Drive two devices as one such port."},
    {"dpdk-gateway", "NAME GATEWAY [GATEWAY]", 0, CALL(add_gateways),
     "The router of that port, for IPv4, IPv6 or both."},
    {0},
};
