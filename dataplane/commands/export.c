// Giving up every peer in an upgrade.
#include "common/messages/msg_export.h"
#include "dataplane/channel/channel.h"
#include "dataplane/commands/commands.h"

#define PEERS_A_MESSAGE 256

static struct exported_peer describe(const struct peer_record *record)
{
    const struct peer *peer = &record->draft;
    struct exported_peer exported = {peer->ref, peer->settings.remote, peer->settings.local,
                                     record->send_serial};

    for (unsigned i = 0; i < 2; i++) {
        struct channel_usage sent, received;

        if (!peer->keys[i])
            continue;
        channel_key_usage(peer->keys[i], &sent, &received);
        exported.keys[i] = (struct exported_key){record->keys[i].given.key.serial, sent.position,
                                                 received.position, sent.blocks};
    }
    return exported;
}

void export_all(void)
{
    struct exported_peer batch[PEERS_A_MESSAGE];

    ipc_send(dataplane.supervisor, MSG_EXPORT_BEGUN, NULL, 0);
    for (uint32_t slot = 0; slot < dataplane.slots_used;) {
        size_t count = 0;

        for (; slot < dataplane.slots_used && count < PEERS_A_MESSAGE; slot++)
            if (record_in_slot(slot))
                batch[count++] = describe(record_in_slot(slot));
        ipc_send(dataplane.supervisor, MSG_EXPORT_PEERS, batch, count * sizeof(*batch));
    }
    streams_export();
    ipc_send(dataplane.supervisor, MSG_EXPORT_DONE, NULL, 0);
}
