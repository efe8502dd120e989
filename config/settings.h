// What a configuration says, topic by topic. Helper directives (server, server-ipv6, server-bridge,
// keepalive, client, tcp-nodelay, compat-mode) are already expanded, and OpenVPN 2.6's defaults are
// filled in. A field is named after its directive. Times are in seconds. A string is NULL, and a
// number 0, where the directive is absent and has no default, unless a comment says otherwise.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/address.h"
#include "common/cipher.h"
#include "common/wire.h"

#define CONFIG_LIST(type) \
    struct {              \
        type *items;      \
        unsigned count;   \
    }

struct config_strings {
    const char **items;
    unsigned count;
};

// The contents of a file or of an inline block, as UTF-8 with LF line ends unless it is binary.
struct config_blob {
    const uint8_t *data; // NULL if the directive is absent; followed by a NUL beyond `size`
    size_t size;
    const char *path;  // as written, or "[[INLINE]]"
    const char *where; // to start a message with: "server.conf:12: key keys/server.key"
};

// A script or plugin with its arguments, already split. `argv` ends with NULL.
struct config_command {
    const char **argv; // NULL if the directive is absent
    unsigned argc;
    const char *where;
};

// ---- The outer link ----

enum config_key_direction {
    KEY_DIRECTION_NONE = -1,
    KEY_DIRECTION_NORMAL = 0,
    KEY_DIRECTION_INVERSE = 1,
};

enum config_transport {
    TRANSPORT_UDP,
    TRANSPORT_TCP_SERVER,
    TRANSPORT_TCP_CLIENT,
};

// What the size in `mssfix` or `fragment` includes.
enum config_size_kind {
    SIZE_PAYLOAD, // the OpenVPN packet without outer IP and UDP or TCP headers
    SIZE_MTU,     // those headers too
    SIZE_FIXED,   // mssfix only: the inner IP packet
};

enum config_proxy_kind {
    PROXY_NONE,
    PROXY_HTTP,
    PROXY_SOCKS,
};

enum config_proxy_auth {
    PROXY_AUTH_NONE,
    PROXY_AUTH_BASIC,    // send the credentials at once
    PROXY_AUTH_AUTO,     // wait for the proxy to name a method
    PROXY_AUTH_AUTO_NCT, // the same, but never in clear text
};

struct config_proxy {
    enum config_proxy_kind kind;
    const char *host;
    uint16_t port;
    enum config_proxy_auth auth;
    struct config_blob credentials; // two lines; absent with `auth` set means ask the user
    const char *http_version;       // "1.0"
    const char *http_agent;
    struct config_strings http_headers; // whole lines, without the line end
};

// One way to reach the peer: a `remote` line or a <connection> block. Or one `local` of a server.
struct config_link {
    enum config_transport transport;
    int family;         // AF_UNSPEC, or AF_INET or AF_INET6 from a proto that ends in 4 or 6
    const char *remote; // a name or a numeric address
    uint16_t remote_port;
    const char *local;
    uint16_t local_port;
    bool bind; // false with nobind, and wherever OpenVPN 2.6 does not bind unasked
    bool ipv6_only;
    bool may_float;
    int connect_retry, connect_retry_max_wait; // 1, 300
    int connect_timeout;                       // 120; also server-poll-timeout
    int explicit_exit_notify;                  // always 0 over TCP
    int tun_mtu;                               // 1500; worked out from link-mtu if that is given
    int tun_mtu_extra;                         // 32 on TAP
    int tun_mtu_max;                           // at least 1600 and tun_mtu: the IV_MTU to announce
    int occ_mtu;                               // the tun-mtu to put in the options string
    int mssfix;                                // 0 for none; the default is filled in
    enum config_size_kind mssfix_kind;
    int fragment;
    enum config_size_kind fragment_kind;
    int max_packet_size; // 1250
    int mtu_disc;        // IP_PMTUDISC_*, or -1 to leave the socket alone
    struct config_proxy proxy;
    struct config_blob tls_auth, tls_crypt, tls_crypt_v2; // only a server adds v2 to another
    bool tls_crypt_v2_force_cookie;
    enum config_key_direction key_direction; // for tls-auth and for secret
};

#define CONFIG_FOREVER 1000000000

// What applies to every link.
struct config_socket {
    int sndbuf, rcvbuf;
    uint32_t mark;
    const char *bind_dev;
    bool multihome;
    bool same_interface; // multihome same-interface
    bool passtos;
    bool mtu_test;
    int shaper; // bytes a second
};

struct config_timers {
    int ping;
    int ping_restart, ping_exit; // at most one is set; a UDP client that pulls starts with 120
    bool ping_timer_rem;
    int inactive;
    uint64_t inactive_bytes;
    int session_timeout;
};

// ---- The tunnel ----

enum config_topology {
    TOPOLOGY_NET30,
    TOPOLOGY_P2P,
    TOPOLOGY_SUBNET,
};

struct config_nat {
    bool destination;                 // dnat, not snat
    uint32_t network, netmask, alias; // host order
};

enum config_vlan_accept {
    VLAN_FRAMES_ALL,
    VLAN_FRAMES_TAGGED,
    VLAN_FRAMES_UNTAGGED,
};

struct config_tunnel {
    const char *dev; // as written; "tun" and "tap" mean the first free number
    bool tap;
    bool null_device; // dev null: no device at all
    const char *dev_node;
    enum config_topology topology;
    bool topology_assumed; // a server that gives out IPv4 addresses on TUN has no `topology` line
    // The second address is the netmask on TAP and with topology subnet, else the other end.
    struct ip_addr ifconfig_local, ifconfig_remote_netmask;
    struct ip_prefix ifconfig_ipv6_local; // with its host bits
    struct ip_addr ifconfig_ipv6_remote;
    bool ifconfig_noexec, ifconfig_nowarn;
    bool has_lladdr;
    uint8_t lladdr[MAC_SIZE];
    int txqueuelen;
    bool persist_tun, persist_key;
    bool block_ipv6;
    bool allow_recursive_routing;
    CONFIG_LIST(struct config_nat) client_nat;
    bool vlan_tagging;
    enum config_vlan_accept vlan_accept;
    int vlan_pvid; // 1; also per client
};

enum config_address_kind {
    ADDRESS_DEFAULT, // left out
    ADDRESS_IP,
    ADDRESS_NAME, // to be resolved when the route is added
    ADDRESS_VPN_GATEWAY,
    ADDRESS_NET_GATEWAY,
    ADDRESS_REMOTE_HOST,
    ADDRESS_DHCP, // route-gateway only
};

struct config_address {
    enum config_address_kind kind;
    struct ip_addr ip;
    const char *name;
};

struct config_route {
    bool ipv6;
    struct config_address network;
    unsigned length;
    struct config_address gateway;
    int metric; // -1 if left out: route-metric then applies
    int table;  // route-table as it stood at that line, or -1 for the last one
};

enum config_redirect {
    REDIRECT_ENABLED = 1 << 0, // either directive was given: keep the server's address reachable
    REDIRECT_IPV4 = 1 << 1,    // take over the default route (never with redirect-private)
    REDIRECT_IPV6 = 1 << 2,    // the four IPv6 routes that do this are already in the list
    REDIRECT_DEF1 = 1 << 3,
    REDIRECT_LOCAL = 1 << 4,
    REDIRECT_AUTOLOCAL = 1 << 5,
    REDIRECT_BLOCK_LOCAL = 1 << 6,
};

struct config_routes {
    CONFIG_LIST(struct config_route) list; // both families, in the order given
    struct config_address gateway;
    struct ip_addr ipv6_gateway;
    int metric;
    int table; // 0 for the main one
    int delay;
    bool noexec;
    unsigned redirect; // enum config_redirect
};

// ---- Cryptography ----

enum config_name_check {
    NAME_CHECK_NONE,
    NAME_CHECK_SUBJECT,
    NAME_CHECK_NAME,
    NAME_CHECK_NAME_PREFIX,
};

enum config_cert_role {
    CERT_ROLE_ANY,
    CERT_ROLE_CLIENT,
    CERT_ROLE_SERVER,
};

enum config_client_cert {
    CLIENT_CERT_REQUIRE,
    CLIENT_CERT_OPTIONAL,
    CLIENT_CERT_NONE,
};

struct config_fingerprint {
    uint8_t bytes[32]; // the first 20 for SHA-1
};

struct config_pkcs11 {
    struct config_strings providers;
    const char *id;
    bool id_management;
    int pin_cache; // -1 for ever
    bool protected_authentication;
};

struct config_tls {
    bool server, client;                          // neither in static-key mode
    struct config_blob ca, cert, extra_certs, dh; // `dh none` leaves dh absent
    struct config_blob key;
    struct config_blob pkcs12; // DER, even when it was inline
    struct config_blob askpass_file;
    // These two paths are read again while running, and are valid outside any chroot.
    const char *capath;
    const char *crl_path;         // NULL if the list is inline
    bool crl_is_directory;        // crl-verify DIR dir
    struct config_blob crl;       // inline, or the file as it was at load time
    int version_min, version_max; // as on the wire: 0x0303 (the default minimum); 0 for no limit
    const char *cipher_list, *ciphersuites; // as written: IANA or OpenSSL names
    const char *groups;
    const char *cert_profile; // "legacy", "insecure", "preferred" or "suiteb"; NULL if not given
    struct config_strings providers;
    struct config_pkcs11 pkcs11;

    enum config_client_cert verify_client_cert;
    bool remote_cert_ku_required; // the extension must be there; remote-cert-tls sets this and eku
    CONFIG_LIST(unsigned) remote_cert_ku; // if any: all the bits of one of these must be set
    const char *remote_cert_eku;          // an OID or OpenSSL's long name
    enum config_cert_role ns_cert_type;
    enum config_name_check verify_name_kind;
    const char *verify_name;
    struct config_strings username_fields; // "CN" by default; an entry may start with "ext:"
    struct config_strings x509_track;      // an entry may start with "+"
    CONFIG_LIST(struct config_fingerprint) fingerprints; // peer-fingerprint or verify-hash
    int fingerprint_depth;                               // 0 for the peer, 1 for verify-hash
    enum digest fingerprint_digest;
    bool fingerprint_only; // there is no CA, and a matching fingerprint is enough

    int timeout;         // 2
    int hand_window;     // 60
    int tran_window;     // 3600
    int reneg_sec;       // 3600
    int reneg_sec_min;   // -1 if not given: a server then takes 90% of reneg_sec
    int64_t reneg_bytes; // -1 if not given: 64 MB then applies to a cipher with 64-bit blocks
    int64_t reneg_packets;
    bool exit_on_failure; // tls-exit
    bool single_session;
    int crypt_v2_max_age; // in days
    bool push_peer_info;
    bool disable_occ;
    const char *exporter_label; // keying-material-exporter
    int exporter_length;
    bool force_key_export; // force-tls-key-material-export
};

enum config_allow_compression {
    ALLOW_COMPRESSION_NO,   // only framings that never compress
    ALLOW_COMPRESSION_ASYM, // decompress, but never compress
    ALLOW_COMPRESSION_YES,
};

enum config_protocol_flag {
    PROTOCOL_TLS_EKM = 1 << 0, // also from key-derivation
    PROTOCOL_CC_EXIT = 1 << 1,
    PROTOCOL_DYN_TLS_CRYPT = 1 << 2,
    PROTOCOL_AEAD_EPOCH = 1 << 3,
};

struct config_data {
    CONFIG_LIST(enum cipher) ciphers; // data-ciphers, without the unavailable optional ones
    const char *ciphers_text;         // the same, for IV_CIPHERS
    // `cipher`, or data-ciphers-fallback, for the options string and for static-key mode.
    // BF-CBC if neither is given, as in OpenVPN; it is then never used for traffic.
    enum cipher cipher;
    bool has_fallback;  // `cipher` may be used with a peer that does not negotiate
    bool cipher_pushed; // `cipher` came from the server; the caller checks it against `ciphers`
    enum digest auth;   // SHA1
    struct config_blob secret;
    enum wire_framing framing;
    enum config_allow_compression allow_compression;
    bool compress_migrate;
    const char *replay_persist;
    int replay_window; // in packets, or 0
    bool mute_replay_warnings;
    uint32_t peer_id;        // pushed; WIRE_PEER_ID_NONE otherwise
    unsigned protocol_flags; // pushed; enum config_protocol_flag
};

// ---- Roles ----

struct config_rate {
    int count, seconds;
};

struct config_server {
    bool enabled; // mode server
    // The IPv4 pool, ends included. Under net30 it is cut into blocks of four from `pool_start`.
    struct ip_addr pool_start, pool_end, pool_netmask;
    struct ip_prefix pool_ipv6; // the first address to hand out, and the network's length
    const char *pool_persist;
    int pool_persist_seconds; // 600; 0 means read only
    bool tcp_nodelay;
    struct config_strings push;    // in order, with what the helper directives add
    const char *client_config_dir; // valid outside any chroot
    bool ccd_exclusive;
    bool client_to_client;
    bool duplicate_cn;
    bool opt_verify;
    int max_clients;           // 1024
    int max_routes_per_client; // 256
    int tcp_queue_limit;       // or 0
    struct config_rate connect_freq;
    struct config_rate connect_freq_initial; // 100 in 10
    int stale_routes_age;
    const char *port_share_host, *port_share_dir;
    uint16_t port_share_port;
    struct ip_prefix push_constraint; // ifconfig-push-constraint, or the `server` network
    int export_table;                 // export-routes, or 0
    CONFIG_LIST(struct ip_prefix) export_addresses; // single hosts
};

// Set only in a client's own copy: from its file, client-connect or the management interface.
// These sources also change that copy's push list, timers, compression, shaper and vlan_pvid.
// The addresses that ifconfig-push and ifconfig-ipv6-push may give by name.
enum config_push_address {
    PUSH_LOCAL,
    PUSH_REMOTE_NETMASK,
    PUSH_ALIAS,
    PUSH_IPV6_LOCAL,
    PUSH_IPV6_REMOTE,
    PUSH_ADDRESS_COUNT,
};

struct config_instance {
    const char *names[PUSH_ADDRESS_COUNT]; // where not NULL, the address is unset until looked up
    bool disable;
    const char *username;                                   // override-username
    struct ip_addr ifconfig_local, ifconfig_remote_netmask; // ifconfig-push
    struct ip_addr ifconfig_alias; // if set, what the client is told in place of ifconfig_local
    struct ip_prefix ifconfig_ipv6_local;
    struct ip_addr ifconfig_ipv6_remote;   // defaults to the server's address
    bool no_ifconfig, no_ifconfig_ipv6;    // push-remove named them: do not push the address
    CONFIG_LIST(struct ip_prefix) iroutes; // both families, host bits cleared
};

enum config_filter_action {
    FILTER_ACCEPT,
    FILTER_IGNORE,
    FILTER_REJECT,
};

struct config_pull_filter {
    enum config_filter_action action;
    const char *text;
};

#define CONFIG_MAX_DNS_ADDRESSES 8

struct config_dns_server {
    int priority;
    bool pushed;
    unsigned address_count;
    struct endpoint addresses[CONFIG_MAX_DNS_ADDRESSES]; // port 0 if none was given
    struct config_strings domains;
    const char *dnssec, *transport, *sni;
};

struct config_client {
    bool pull;
    bool route_nopull;
    bool allow_pull_fqdn;
    CONFIG_LIST(struct config_pull_filter) pull_filters;
    bool remote_random; // the caller shuffles the connections
    bool remote_random_hostname;
    bool preresolve;
    int resolv_retry;      // CONFIG_FOREVER by default
    int connect_retry_max; // 0 for no limit
    bool persist_local_ip, persist_remote_ip;
    int push_continuation;                 // pushed: 2 means that more is coming
    struct config_strings foreign_options; // foreign_option_N for scripts: "dhcp-option DNS ..."
    struct config_strings dns_search;
    CONFIG_LIST(struct config_dns_server) dns_servers; // lowest priority number first
    struct config_strings echo;                        // for the management interface
};

enum config_auth_retry {
    AUTH_RETRY_NONE,
    AUTH_RETRY_NOINTERACT,
    AUTH_RETRY_INTERACT,
};

struct config_login {
    // A client's side.
    bool auth_user_pass;
    struct config_blob credentials; // user and password lines; ask for whatever is missing
    bool username_only;
    bool auth_nocache;
    enum config_auth_retry auth_retry;
    const char *static_challenge;
    bool static_challenge_echo, static_challenge_concat;
    const char *auth_token;      // pushed; on a server, set for one client
    const char *auth_token_user; // pushed; already decoded

    // A server's side.
    bool auth_user_pass_optional;
    bool username_as_common_name;
    bool gen_token;
    int token_lifetime;
    int token_renewal; // reneg-sec by default
    bool token_external_auth;
    struct config_blob token_secret;
};

// ---- The host ----

struct config_variable {
    const char *name, *value;
};

enum config_script {
    SCRIPT_UP,
    SCRIPT_DOWN,
    SCRIPT_ROUTE_UP,
    SCRIPT_ROUTE_PRE_DOWN,
    SCRIPT_IPCHANGE,
    SCRIPT_TLS_VERIFY,
    SCRIPT_TLS_CRYPT_V2_VERIFY,
    SCRIPT_AUTH_USER_PASS_VERIFY,
    SCRIPT_CLIENT_CRRESPONSE,
    SCRIPT_CLIENT_CONNECT,
    SCRIPT_CLIENT_DISCONNECT,
    SCRIPT_LEARN_ADDRESS,
    SCRIPT_COUNT,
};

enum config_dns_updown {
    DNS_UPDOWN_DEFAULT, // Penstock applies name servers, unless there is an `up` script
    DNS_UPDOWN_DISABLE,
    DNS_UPDOWN_FORCE,
    DNS_UPDOWN_COMMAND,
};

struct config_hooks {
    int script_security; // 1
    int script_parallel; // 1
    struct config_command scripts[SCRIPT_COUNT];
    enum config_dns_updown dns_updown;
    struct config_command dns_command; // with DNS_UPDOWN_COMMAND
    bool password_via_file;
    CONFIG_LIST(struct config_command) plugins;
    CONFIG_LIST(struct config_variable) setenv; // also UV_*, IV_GUI_VER and IV_SSO for peer-info
    bool down_pre, up_delay, up_restart;
    const char *tmp_dir;         // as seen inside any chroot; $TMPDIR or /tmp by default
    const char *tls_export_cert; // likewise
};

struct config_management {
    const char *address; // NULL for no interface; a host, "tunnel", or the socket's path
    bool unix_socket;
    uint16_t port;
    bool ask_password;           // the password file was "stdin"
    struct config_blob password; // its first line
    const char *client_user, *client_group;
    int log_cache;    // 250
    bool connect_out; // management-client
    bool client_auth, hold, signal, up_down, forget_disconnect;
    bool query_passwords, query_proxy, query_remote;
    bool external_key;
    struct config_strings external_key_flags;
    const char *external_cert;
};

struct config_process {
    const char *config_file; // the first `config`, as written
    const char *directory;   // absolute: the result of `cd`, which relative paths start from
    const char *chroot;      // absolute
    const char *user, *group;
    const char *setcon;
    bool daemon;
    bool syslog;             // also with `daemon`, unless there is a log file
    const char *syslog_name; // "openvpn" by default, for filters that look for it
    const char *log;
    bool log_append;
    int verb; // 1
    int mute;
    bool suppress_timestamps, machine_readable_output, errors_to_stderr;
    const char *writepid;
    const char *status;
    int status_seconds; // 60
    int status_version; // 1
    int nice;
    bool mlock;
    int remap_usr1; // SIGHUP, SIGTERM or 0
};

enum config_dataplane_mode {
    DATAPLANE_AUTO,
    DATAPLANE_XDP,
    DATAPLANE_SOCKET,
};

struct config_dpdk_port {
    const char *name;
    const char *devices[2];                  // the second for a bond
    unsigned bond;                           // enum bond_kind
    CONFIG_LIST(struct ip_prefix) addresses; // with their host bits
    struct ip_addr gateways[2];              // IPv4's and IPv6's
};

struct config_bypass {
    const char *interface;
    struct ip_prefix prefix;
};

struct config_dataplane {
    enum config_dataplane_mode mode;
    CONFIG_LIST(int) cores;
    CONFIG_LIST(struct config_dpdk_port) dpdk_ports;
    CONFIG_LIST(struct config_bypass) bypass;
    CONFIG_LIST(const char *) flow_offload; // interfaces, each once
    struct endpoint metrics;                // port 0 for none
};

// A run that does one job and exits.
enum config_tool_kind {
    TOOL_NONE,
    TOOL_HELP,
    TOOL_VERSION,
    TOOL_GENKEY,
    TOOL_SHOW_CIPHERS,
    TOOL_SHOW_DIGESTS,
    TOOL_SHOW_TLS,
    TOOL_SHOW_GROUPS,
    TOOL_SHOW_ENGINES,
    TOOL_SHOW_GATEWAY,
    TOOL_SHOW_PKCS11_IDS,
    TOOL_TEST_CRYPTO,
    TOOL_MKTUN,
    TOOL_RMTUN,
};

struct config_tool {
    enum config_tool_kind kind;
    struct config_strings arguments;
};
