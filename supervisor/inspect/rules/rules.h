// One model for nftables, iptables, ebtables and tc filters. A rule is a short program over
// registers, as in nftables. The model keeps only what tells whether a rule can match a flow, and
// whether it treats all of that flow's packets alike.
#pragma once

#include <net/if.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define REGISTER_BYTES 64
#define OPERAND_BYTES 16
#define MAX_STEPS 160
#define MAX_SET_PARTS 16

// What a rule can load, in the form in which nftables loads it.
struct fields {
    uint8_t link[18], network[48], transport[20];
    uint8_t in_index[4], out_index[4], in_name[IFNAMSIZ], out_name[IFNAMSIZ];
    uint8_t ethertype[2], family[1], protocol[1], packet_type[1], tos[1], hops[1];
    uint8_t tcp_option[1];         // whether one is there
    uint8_t priority[4];           // which forwarding takes from IPv4's TOS
    uint8_t state[4], xt_state[4]; // conntrack's, in the bits of nftables and of xt_conntrack
    uint8_t zero[OPERAND_BYTES];
    uint8_t steady[REGISTER_BYTES];  // anything else that is the same for all of a flow's packets
    uint8_t varying[REGISTER_BYTES]; // anything that is not
};

#define FIELD(name) offsetof(struct fields, name)
#define TCP_FLAGS_AT 13 // in `transport`

enum verdict_kind {
    VERDICT_CONTINUE,
    VERDICT_ACCEPT,
    VERDICT_DROP,
    VERDICT_RETURN,
    VERDICT_JUMP,
    VERDICT_GOTO,
};

struct verdict {
    enum verdict_kind kind;
    struct chain *chain;
};

struct element {
    struct element *next;
    struct verdict verdict;
    uint8_t bounds[]; // the lowest key, then the highest
};

struct set {
    struct element *elements;
    struct element *otherwise;    // matches if no other does; it has no bounds
    uint8_t parts[MAX_SET_PARTS]; // sizes of the key's parts, each with bounds of its own
    uint8_t part_count, key_size;
    unsigned element_count;
    bool incomplete; // it may hold more than `elements`
    bool expires;    // it may hold less
    bool counts;     // elements have counters
    bool meters;     // elements have limits or quotas
};

enum step_kind {
    // These fill `size` bytes of the registers at `to`.
    STEP_LOAD,     // from the fields at `from`
    STEP_CONSTANT, // with `a`
    STEP_MASK,     // with the registers at `from`, and `a`, exclusive-or `b`
    STEP_DERIVE,   // with some function of `from_size` bytes of the registers at `from`
    // These may end the rule. The first two read `size` bytes of the registers at `from`.
    STEP_RANGE,  // from `a` to `b`
    STEP_LOOKUP, // in `set`
    STEP_NEVER,
    STEP_STEADY,  // a test that all of a flow's packets pass, or none
    STEP_VARYING, // any other test
    STEP_LIMIT,   // the same, and it lets only a few through
    // These act.
    STEP_COUNT,
    STEP_LOG,
    STEP_EFFECT,  // something that has to happen for each packet
    STEP_OPAQUE,  // the same, and it may decide the packet's fate
    STEP_ASSIGN,  // sets something that a sample shows to `size` bytes of the registers at `from`
    STEP_REWRITE, // writes them to the network header at `to`
    STEP_VERDICT,
    STEP_VERDICT_MAP, // reads as STEP_LOOKUP does
};

// For STEP_ASSIGN.
#define ASSIGNS_MARK 1
#define ASSIGNS_TOS 2
#define ASSIGNS_TRACKING 4 // the connection may never count as established
#define ASSIGNS_HOPS 8

struct step {
    uint8_t kind, size, from_size, assigns;
    bool invert;
    uint16_t from, to;
    const char *what; // completes "the rule ...", where this step can be an obstacle
    union {
        struct {
            uint8_t a[OPERAND_BYTES], b[OPERAND_BYTES];
        };
        const struct set *set;
        struct verdict verdict;
    };
};

struct rule {
    struct rule *next, *next_listed;
    const struct chain *chain;
    uint64_t handle; // or 0
    uint32_t number; // from 1; 0 for a policy
    unsigned step_count;
    bool listed; // in its chain's shortlist
    struct step steps[];
};

struct finding {
    const struct rule *rule; // NULL for none
    const char *what;
};

// The ways in which a flow may leave a chain, and the first obstacle on each. A way that drops all
// of the flow needs none, since the sample is dropped too.
struct outcome {
    bool accepts, returns;
    bool acts;       // it may do more than log
    uint8_t assigns; // the ASSIGNS_* of the rules that may match
    struct finding accepted, returned;
};

struct chain {
    const char *label; // for an operator
    struct rule *first, *last;
    struct rule *shortlist; // those that surveys have found to do more than drop some peers
    bool bans;              // one of the others may do that
    struct {
        uint64_t walk;
        struct outcome outcome;
    } known[2]; // the walker's notes: without and with a limit before the jump here
};

// Where the kernel enters a chain.
struct hook {
    struct hook *next;
    struct chain *chain;
    const struct rule *policy; // NULL accepts
    uint8_t family, number;    // NFPROTO_*, and one of that family's hooks
    bool before_conntrack;
    const char **devices; // for ingress and egress; ends with NULL; NULL for all
};

// All zeros is an empty one.
struct ruleset {
    struct hook *hooks;
    int error; // a negative errno, if it could not be read to the end
    uint64_t walks;
    struct allocation *allocations;
};

struct rule_draft {
    unsigned count;
    struct step steps[MAX_STEPS];
};

extern const char not_understood[];

// These return zeroed memory that lives until ruleset_clear(), or NULL after setting `error`.
void *ruleset_allocate(struct ruleset *rules, size_t size);
char *ruleset_print(struct ruleset *rules, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
struct hook *ruleset_add_hook(struct ruleset *rules, struct chain *chain, uint8_t family,
                              uint8_t number);
struct element *ruleset_add_element(struct ruleset *rules, struct set *set, const void *low,
                                    const void *high);
// Both leave `draft` empty.
struct rule *ruleset_add_rule(struct ruleset *rules, struct chain *chain, struct rule_draft *draft);
struct rule *ruleset_make_policy(struct ruleset *rules, struct chain *chain,
                                 struct rule_draft *draft);
void ruleset_clear(struct ruleset *rules);

// A step that reaches outside the registers or fields, or does not fit, becomes STEP_OPAQUE.
void draft_add(struct rule_draft *draft, struct step step);
void draft_note(struct rule_draft *draft, enum step_kind kind, const char *what);
void draft_verdict(struct rule_draft *draft, enum verdict_kind kind, struct chain *chain);
// Tests of one field. `mask` may be NULL.
void draft_equal(struct rule_draft *draft, size_t field, size_t size, const void *value,
                 const void *mask, bool invert);
void draft_range(struct rule_draft *draft, size_t field, size_t size, const void *low,
                 const void *high, bool invert);
void draft_depends(struct rule_draft *draft, size_t field, const char *what);
