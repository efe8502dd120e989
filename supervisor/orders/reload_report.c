#include "supervisor/orders/reload_report.h"

#include <stdio.h>

#include "supervisor/supervisor.h"

static void add_change(void *changes, char sign, const char *text)
{
    json_array_append_new(changes, json_pack("{ss#so}", "sign", &sign, 1, "text", json_text(text)));
}

// Its line may have moved, so only what follows the place counts.
static const char *without_place(const char *message)
{
    const char *rest = strstr(message, ": ");

    return rest ? rest : message;
}

static json_t *new_warnings(const struct config *old, const struct config *new)
{
    json_t *known = json_object(), *warnings = json_array();

    for (unsigned i = 0; i < old->messages.count; i++)
        json_object_set_new_nocheck(known, without_place(old->messages.items[i].text), json_true());
    for (unsigned i = 0; i < new->messages.count; i++) {
        const struct config_message *message = &new->messages.items[i];

        if (message->level == LEVEL_WARNING &&
            !json_object_get(known, without_place(message->text)))
            json_array_append_new(warnings, json_text(message->text));
    }
    json_decref(known);
    return warnings;
}

json_t *reload_report_new(const struct config *old, const struct config *new)
{
    json_t *changes = json_array();

    if (config_each_change(old, new, add_change, changes) < 0) {
        json_decref(changes);
        return NULL;
    }
    return json_pack("{sosos{}}", "changes", changes, "warnings", new_warnings(old, new), "peers");
}

// Peers go by their slots, so control cannot make the report grow without bound.
void reload_report_add(json_t *report, const struct supervisor *supervisor,
                       const struct msg_reload_effect *effect)
{
    const struct peers *peers = &supervisor->peers;
    const struct kept_peer *peer =
        effect->slot < peers->max_peers ? peers->slots[effect->slot] : NULL;
    json_t *all = json_object_get(report, "peers"), *entry, *effects;
    char key[16];

    if (!peer || effect->effect >= EFFECT_COUNT)
        return;
    snprintf(key, sizeof(key), "%u", effect->slot);
    if (!json_object_get(all, key))
        json_object_set_new(all, key,
                            json_pack("{sosssi}", "name", json_text(peer->state.record.common_name),
                                      "address", endpoint_text(&peer->state.peer.remote).text,
                                      "effects", 0));
    entry = json_object_get(all, key);
    effects = json_object_get(entry, "effects");
    json_integer_set(effects, json_integer_value(effects) | 1 << effect->effect);
}
