#include "supervisor/inspect/walk.h"

#include <string.h>

#define MAX_DEPTH 48
#define RULE_EFFORT 4                   // against 1 for an element of a set
#define MAX_EFFORT (4096 * RULE_EFFORT) // a fraction of a millisecond

enum answer {
    NO,
    MAYBE,
    YES,
};

struct registers {
    uint8_t value[REGISTER_BYTES], unknown[REGISTER_BYTES], varying[REGISTER_BYTES];
    const char *source; // describes the latest varying load
};

// A chain that is being walked.
struct passage {
    struct outcome outcome;
    struct finding carried; // the first obstacle on any way to the next rule
    bool limited;
};

// A rule that is being tried.
struct rule_attempt {
    const struct rule *rule;
    struct registers registers;
    const char *effect; // what it has done so far that each packet needs
    const char *varies; // why only some of the flow's packets get this far
    bool may_miss, limited, counted, logged, assigned;
};

static struct outcome walk_chain(struct walk *walk, struct chain *chain, bool limited);

static void keep_first(struct finding *first, struct finding next)
{
    if (!first->rule && next.what)
        *first = next;
}

static void note(const char **first, const char *what)
{
    if (!*first)
        *first = what;
}

static bool any_set(const uint8_t *bytes, size_t size)
{
    uint8_t any = 0;

    for (size_t i = 0; i < size; i++)
        any |= bytes[i];
    return any;
}

static const char *variation(const struct registers *registers, size_t from, size_t size)
{
    return any_set(registers->varying + from, size) ? registers->source : NULL;
}

static void compute(struct registers *registers, const struct facts *facts, const struct step *step)
{
    uint8_t *value = registers->value + step->to, *unknown = registers->unknown + step->to;
    uint8_t *varying = registers->varying + step->to;
    size_t size = step->size;

    if (step->kind == STEP_LOAD) {
        memcpy(value, (const uint8_t *)&facts->value + step->from, size);
        memcpy(unknown, (const uint8_t *)&facts->unknown + step->from, size);
        memcpy(varying, (const uint8_t *)&facts->varying + step->from, size);
        if (step->what && any_set(varying, size))
            registers->source = step->what;
    } else if (step->kind == STEP_CONSTANT) {
        memcpy(value, step->a, size);
        memset(unknown, 0, size);
        memset(varying, 0, size);
    } else if (step->kind == STEP_MASK) {
        for (size_t i = 0; i < size; i++) {
            unknown[i] = registers->unknown[step->from + i] & step->a[i];
            varying[i] = registers->varying[step->from + i] & step->a[i];
            value[i] = ((registers->value[step->from + i] & step->a[i]) ^ step->b[i]) & ~unknown[i];
        }
    } else {
        memset(varying, variation(registers, step->from, step->from_size) ? 0xff : 0, size);
        memset(unknown, 0xff, size);
        memset(value, 0, size);
    }
    for (; size % 4; size++)
        value[size] = unknown[size] = varying[size] = 0;
}

static enum answer is_between(const struct registers *registers, size_t from, size_t size,
                              const uint8_t *low, const uint8_t *high)
{
    const uint8_t *least = registers->value + from, *unknown = registers->unknown + from;
    uint8_t most[REGISTER_BYTES];
    bool common = true; // the bounds agree so far, so whatever is between them does too

    for (size_t i = 0; i < size; i++) {
        common = common && low[i] == high[i];
        if (common && (low[i] & ~unknown[i]) != least[i])
            return NO;
        most[i] = least[i] | unknown[i];
    }
    if (memcmp(most, low, size) < 0 || memcmp(least, high, size) > 0)
        return NO;
    return memcmp(least, low, size) >= 0 && memcmp(most, high, size) <= 0 ? YES : MAYBE;
}

static enum answer is_element(const struct registers *registers, const struct step *step,
                              const struct element *element)
{
    const struct set *set = step->set;
    enum answer answer = set->expires ? MAYBE : YES;

    for (size_t i = 0, at = 0; i < set->part_count && answer != NO; at += set->parts[i++]) {
        enum answer part = is_between(registers, step->from + at, set->parts[i],
                                      element->bounds + at, element->bounds + set->key_size + at);

        answer = part < answer ? part : answer;
    }
    return answer;
}

static enum answer is_member(const struct registers *registers, const struct step *step)
{
    enum answer answer = step->set->incomplete ? MAYBE : NO;

    if (step->set->otherwise)
        return step->set->expires ? MAYBE : YES;
    for (const struct element *element = step->set->elements; element && answer != YES;
         element = element->next) {
        enum answer this = is_element(registers, step, element);

        answer = this > answer ? this : answer;
    }
    return answer;
}

// Some packets may go on to the next rule from here.
static void miss(struct passage *passage, struct rule_attempt *attempt)
{
    attempt->may_miss = true;
    keep_first(&passage->carried, (struct finding){attempt->rule, attempt->effect});
}

static void touch_set(struct rule_attempt *attempt, const struct set *set)
{
    attempt->counted |= set->counts;
    if (set->meters)
        note(&attempt->effect, "uses a set with limits or quotas");
}

static enum answer test(struct rule_attempt *attempt, const struct step *step)
{
    const struct registers *registers = &attempt->registers;
    enum answer answer;

    switch (step->kind) {
    case STEP_RANGE:
        answer = is_between(registers, step->from, step->size, step->a, step->b);
        break;
    case STEP_LOOKUP:
        answer = is_member(registers, step);
        if (answer != NO)
            touch_set(attempt, step->set);
        if (answer != NO && step->set->meters)
            return MAYBE;
        break;
    case STEP_NEVER:
        return NO;
    default:
        attempt->limited |= step->kind == STEP_LIMIT;
        if (step->kind != STEP_STEADY)
            note(&attempt->varies, step->what);
        return MAYBE;
    }
    if (answer == MAYBE)
        note(&attempt->varies, variation(registers, step->from, step->size));
    return step->invert ? YES - answer : answer;
}

static void assign(const struct walk *walk, struct passage *passage, struct rule_attempt *attempt,
                   const struct step *step)
{
    const struct facts *facts = &walk->facts;
    uint8_t assigns = step->assigns;
    bool matters = true;

    if (step->kind == STEP_REWRITE) {
        // nft widens a write to whole 16-bit words, so the hop limit comes with the protocol.
        unsigned end = step->to + step->size, hops = facts->ipv4 ? 8 : 6;

        if (end <= (facts->ipv4 ? 2 : 4))
            assigns = ASSIGNS_TOS;
        else if (step->to < hops || end > hops + 2)
            note(&attempt->effect, "rewrites packets");
        matters = facts->outgoing;
    }
    if (facts->forwarded && (step->kind == STEP_REWRITE || assigns & (ASSIGNS_TOS | ASSIGNS_HOPS)))
        note(&attempt->effect, "rewrites packets");
    if (assigns & ASSIGNS_TOS && facts->tos_passed)
        note(&attempt->effect, "sets the TOS, and passtos is on");
    if (matters)
        note(&attempt->effect, variation(&attempt->registers, step->from, step->size));
    if (walk->unsampled)
        note(&attempt->effect, "changes packets as they leave the device");
    attempt->assigned = true;
    passage->outcome.assigns |= assigns;
}

// Takes the packets that match to their verdict. Returns whether any come back for the next rule.
// `before` is the first obstacle on the way to this rule.
static bool follow(struct walk *walk, struct passage *passage, const struct rule_attempt *attempt,
                   struct verdict verdict, struct finding before)
{
    struct finding here = {attempt->rule, attempt->effect};
    bool comes_back = verdict.kind == VERDICT_CONTINUE || verdict.kind == VERDICT_JUMP;
    struct outcome next = {.returns = true};

    if (verdict.kind == VERDICT_JUMP || verdict.kind == VERDICT_GOTO) {
        walk->gave_up |= walk->depth >= MAX_DEPTH;
        next =
            walk->depth < MAX_DEPTH
                ? walk_chain(walk, verdict.chain, attempt->limited)
                : (struct outcome){true, true, true, .accepted = {attempt->rule, "jumps too deep"}};
    } else if (verdict.kind == VERDICT_ACCEPT || verdict.kind == VERDICT_DROP) {
        next = (struct outcome){.accepts = verdict.kind == VERDICT_ACCEPT, .acts = true};
        if (verdict.kind == VERDICT_DROP && walk->unsampled)
            next = (struct outcome){true, false, true,
                                    .accepted = {attempt->rule, "drops at a device's egress"}};
    }
    next.acts |= attempt->assigned || attempt->effect;
    if (attempt->varies &&
        (next.acts || !comes_back || (verdict.kind == VERDICT_CONTINUE && !attempt->logged))) {
        note(&here.what, attempt->varies);
        keep_first(&passage->carried, here);
    }
    if (verdict.kind == VERDICT_CONTINUE && attempt->counted && !attempt->logged &&
        !attempt->assigned)
        note(&here.what, "counts packets");
    keep_first(&before, here);

    passage->outcome.acts |= next.acts;
    passage->outcome.assigns |= next.assigns;
    if (next.accepts) {
        passage->outcome.accepts = true;
        keep_first(&passage->outcome.accepted, before);
        keep_first(&passage->outcome.accepted, next.accepted);
    }
    if (next.returns) {
        struct finding *onward = comes_back ? &passage->carried : &passage->outcome.returned;

        passage->outcome.returns |= !comes_back;
        keep_first(onward, before);
        keep_first(onward, next.returned);
    }
    return comes_back && next.returns;
}

// Returns whether the element lets the rule go on.
static bool follow_element(struct walk *walk, struct passage *passage, struct rule_attempt *attempt,
                           const struct set *set, const struct element *element,
                           struct finding before)
{
    touch_set(attempt, set);
    if (element->verdict.kind == VERDICT_CONTINUE)
        return true;
    attempt->may_miss |= follow(walk, passage, attempt, element->verdict, before);
    return false;
}

// Returns whether the rule may go on.
static bool follow_map(struct walk *walk, struct passage *passage, struct rule_attempt *attempt,
                       const struct step *step, struct finding before)
{
    const struct set *set = step->set;
    const struct element *element;
    enum answer answer = NO;
    bool goes_on = false;

    for (element = set->elements; element && answer != YES; element = element->next) {
        answer = is_element(&attempt->registers, step, element);
        if (answer == MAYBE)
            note(&attempt->varies, variation(&attempt->registers, step->from, step->size));
        if (answer != NO)
            goes_on |= follow_element(walk, passage, attempt, set, element, before);
    }
    if (answer != YES && set->otherwise) {
        goes_on |= follow_element(walk, passage, attempt, set, set->otherwise, before);
        answer = set->expires ? MAYBE : YES;
    }
    if (answer != YES || set->meters)
        miss(passage, attempt);
    return goes_on;
}

// Returns whether any packet goes on to the next rule.
static bool try_rule(struct walk *walk, struct passage *passage, const struct rule *rule)
{
    struct rule_attempt attempt = {rule, .limited = passage->limited};
    struct finding before = passage->carried;
    struct verdict verdict = {VERDICT_CONTINUE};

    memset(attempt.registers.unknown, 0xff, REGISTER_BYTES);
    memset(attempt.registers.varying, 0xff, REGISTER_BYTES);
    attempt.registers.source = "depends on what differs between packets";
    for (unsigned i = 0; i < rule->step_count && verdict.kind == VERDICT_CONTINUE; i++) {
        const struct step *step = &rule->steps[i];

        if (step->kind == STEP_LOOKUP || step->kind == STEP_VERDICT_MAP)
            walk->effort += step->set->element_count;
        if (step->kind <= STEP_DERIVE) {
            compute(&attempt.registers, &walk->facts, step);
        } else if (step->kind <= STEP_LIMIT) {
            enum answer answer = test(&attempt, step);

            passage->outcome.acts |= attempt.effect || attempt.assigned;
            if (attempt.assigned)
                note(&attempt.effect, attempt.varies);
            if (answer != YES)
                miss(passage, &attempt);
            if (answer == NO)
                return true;
        } else if (step->kind == STEP_COUNT) {
            attempt.counted = true;
        } else if (step->kind == STEP_LOG) {
            attempt.logged = true;
            if (!attempt.limited)
                note(&attempt.effect, "logs without a limit");
        } else if (step->kind == STEP_EFFECT || step->kind == STEP_OPAQUE) {
            note(&attempt.effect, step->what);
            verdict.kind = step->kind == STEP_OPAQUE ? VERDICT_ACCEPT : VERDICT_CONTINUE;
        } else if (step->kind == STEP_ASSIGN || step->kind == STEP_REWRITE) {
            assign(walk, passage, &attempt, step);
        } else if (step->kind == STEP_VERDICT) {
            verdict = step->verdict;
        } else if (!follow_map(walk, passage, &attempt, step, before)) {
            return attempt.may_miss;
        }
    }
    return follow(walk, passage, &attempt, verdict, before) || attempt.may_miss;
}

static struct outcome reach_end(struct passage *passage)
{
    passage->outcome.returns = true;
    keep_first(&passage->outcome.returned, passage->carried);
    return passage->outcome;
}

static struct outcome walk_rules(struct walk *walk, const struct rule *rule, struct passage passage)
{
    for (; rule; rule = walk->kind == WALK_SHORTLIST ? rule->next_listed : rule->next) {
        walk->effort += RULE_EFFORT;
        walk->gave_up |= walk->kind != WALK_SURVEY && walk->effort > MAX_EFFORT;
        if (walk->gave_up || !try_rule(walk, &passage, rule) || passage.outcome.accepted.rule)
            return passage.outcome;
    }
    return reach_end(&passage);
}

// To leave out a ban can at worst find an obstacle for a peer that the ban cuts off anyway.
static bool deserves_listing(struct walk *walk, struct chain *chain, const struct rule *rule,
                             bool limited)
{
    struct passage alone = {.limited = limited};

    if (!try_rule(walk, &alone, rule) || alone.carried.rule || alone.outcome.accepts ||
        alone.outcome.returns || alone.outcome.assigns)
        return true;
    chain->bans |= alone.outcome.acts;
    return false;
}

static struct outcome survey_rules(struct walk *walk, struct chain *chain, bool limited)
{
    struct passage passage = {.limited = limited};
    struct rule **link = &chain->shortlist;
    bool goes_on = true;

    for (struct rule *rule = chain->first; rule && goes_on; rule = rule->next) {
        if (!rule->listed && deserves_listing(walk, chain, rule, limited)) {
            rule->listed = true;
            rule->next_listed = *link;
            *link = rule;
        }
        if (rule->listed) {
            link = &rule->next_listed;
            goes_on = try_rule(walk, &passage, rule);
        }
    }
    passage.outcome.acts |= chain->bans;
    return goes_on ? reach_end(&passage) : passage.outcome;
}

static struct outcome walk_chain(struct walk *walk, struct chain *chain, bool limited)
{
    if (chain->known[limited].walk != walk->number) {
        walk->depth++;
        chain->known[limited].outcome =
            walk->kind == WALK_SURVEY
                ? survey_rules(walk, chain, limited)
                : walk_rules(walk, walk->kind == WALK_SHORTLIST ? chain->shortlist : chain->first,
                             (struct passage){.outcome.acts = chain->bans, .limited = limited});
        chain->known[limited].walk = walk->number;
        walk->depth--;
    }
    return chain->known[limited].outcome;
}

struct finding walk_from(struct walk *walk, struct ruleset *rules, struct chain *chain,
                         const struct rule *policy)
{
    struct outcome outcome, last;

    walk->number = ++rules->walks;
    outcome = walk_chain(walk, chain, false);
    walk->assigns |= outcome.assigns;
    if (!outcome.returns)
        return outcome.accepted;
    last = walk_rules(walk, policy, (struct passage){0});
    walk->assigns |= last.assigns;
    if (last.accepts || last.returns) {
        keep_first(&outcome.accepted, outcome.returned);
        keep_first(&outcome.accepted, last.accepted);
    }
    return outcome.accepted;
}
