// A yardstick: takes bursts from a port, runs AES-256-GCM over each packet, and sends them on.
//
//     cipher-alone EAL-OPTIONS -- penstock|library
//
// Clear packets on the second port are encrypted where they lie. The generator's ESP on the first
// is decrypted, and loses its headers so that the generator can check it.
#include <rte_ethdev.h>

#include "dataplane/crypto/aead.h"
#include "dataplane/crypto/engine.h"
#include "load/wire.h"

#define BUFFERS 16383
#define ESP_HEADER 16

static struct crypto *crypto;
static struct aead_key key;

static void describe(struct aead_op *op, struct rte_mbuf *frame, bool encrypt)
{
    uint8_t *ip = wire_data(frame) + ETH_HLEN, *esp = ip + SIZE_IP4;
    uint32_t length = frame->data_len - ETH_HLEN;

    op->data = encrypt ? esp : esp + ESP_HEADER;
    op->length = encrypt ? length : length - SIZE_IP4 - ESP_HEADER - AEAD_TAG;
    op->tag = op->data + op->length;
    if (encrypt)
        return;
    memcpy(op->aad, esp, 8);
    memcpy(op->nonce + 4, esp + 8, 8);
}

static void run_library(struct aead_op *ops, unsigned count, bool encrypt)
{
    const struct gcm_key_data *schedule = (const struct gcm_key_data *)&key;
    aes_gcm_enc_dec_t run = encrypt ? crypto->manager->gcm256_enc : crypto->manager->gcm256_dec;
    struct gcm_context_data context;
    uint8_t tag[AEAD_TAG];

    for (struct aead_op *op = ops; op < ops + count; op++) {
        for (unsigned at = 0; op + 1 < ops + count && at < op[1].length; at += CACHE_LINE)
            __builtin_prefetch(op[1].data + at, 1);
        run(schedule, &context, op->data, op->data, op->length, op->nonce, op->aad, op->aad_length,
            encrypt ? op->tag : tag, AEAD_TAG);
        op->sound = encrypt || memcmp(tag, op->tag, AEAD_TAG) == 0;
    }
}

static void forward(struct aead_op *ops, bool encrypt, bool library)
{
    struct rte_mbuf *frames[WIRE_BURST];
    unsigned count = rte_eth_rx_burst(encrypt, 0, frames, WIRE_BURST), kept = 0;

    for (unsigned i = 0; i < count; i++)
        __builtin_prefetch(wire_data(frames[i]), 1);
    for (unsigned i = 0; i < count; i++) {
        if (frames[i]->data_len < ETH_HLEN + 64) {
            rte_pktmbuf_free(frames[i]);
            continue;
        }
        describe(&ops[kept], frames[i], encrypt);
        frames[kept++] = frames[i];
    }
    if (library)
        run_library(ops, kept, encrypt);
    else
        (encrypt ? aead_encrypt : aead_decrypt)(crypto, ops, kept);
    for (unsigned i = 0; i < kept && !encrypt; i++) {
        rte_pktmbuf_adj(frames[i], SIZE_IP4 + ESP_HEADER);
        store_be16(ops[i].data - 2, ops[i].sound ? ETH_P_IP : 0);
    }

    unsigned sent = rte_eth_tx_burst(!encrypt, 0, frames, kept);

    rte_pktmbuf_free_bulk(frames + sent, kept - sent);
}

int main(int argc, char **argv)
{
    static const uint8_t secret[32];
    static struct aead_op ops[WIRE_BURST];
    struct wire wires[2];
    bool library = strcmp(argv[argc - 1], "library") == 0;

    if (rte_eal_init(argc, argv) < 0 || crypto_init() < 0)
        return 1;
    crypto = crypto_new();
    wire_pool = rte_pktmbuf_pool_create("frames", BUFFERS, 256, 0, RTE_MBUF_DEFAULT_BUF_SIZE, 0);
    if (!crypto || !wire_pool || wire_open(&wires[0], 0) < 0 || wire_open(&wires[1], 1) < 0)
        return 1;
    if (library)
        IMB_AES256_GCM_PRE(crypto->manager, secret, (struct gcm_key_data *)&key);
    else
        aead_key_init(crypto, &key, CIPHER_AES_256_GCM, secret);
    for (unsigned i = 0; i < WIRE_BURST; i++)
        ops[i] = (struct aead_op){.key = &key, .aad_length = 8, .cipher = CIPHER_AES_256_GCM};
    for (;;) {
        forward(ops, false, library);
        forward(ops, true, library);
    }
}
