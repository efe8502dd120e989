// Times the ciphers alone, on one core, over bursts that stay in its cache.
#include "dataplane/channel/speed.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "dataplane/channel/key_state.h"

#define SIZE_LIMIT 9000
#define SIZES_MAX 16
#define MEASURE_NS 60000000

static const char usage[] =
    "Usage: penstockctl speed [--json] [--cipher NAME] [--size BYTES]...\n"
    "Shows how fast one core runs each cipher. PENSTOCK_ISA=SSE, AVX, AVX2 or VAES in the\n"
    "environment narrows the instruction set.\n";

struct speed_request {
    bool json;
    int cipher; // -1 for all
    unsigned size_count;
    uint32_t sizes[SIZES_MAX];
};

struct trial {
    struct crypto *crypto;
    bool aead;
    union secret keys[2]; // to encrypt, and to decrypt
    struct aead_op aead_ops[KEY_BATCH];
    struct cbc_op cbc_ops[KEY_BATCH];
};

static int set_up(struct trial *trial, enum cipher cipher, uint32_t size, uint8_t *buffers)
{
    static const uint8_t secret[HMAC_SIZE_MAX] = {1};
    unsigned block = cipher_table[cipher].block_size;
    size_t stride = (size + CHANNEL_HEADROOM + CHANNEL_TAILROOM + CACHE_LINE) & -CACHE_LINE;

    trial->aead = cipher_table[cipher].aead;
    for (unsigned i = 0; i < KEY_BATCH; i++) {
        uint8_t *data = buffers + i * stride;

        trial->aead_ops[i] = (struct aead_op){
            .key = &trial->keys[0].aead,
            .data = data + CACHE_LINE,
            .tag = data,
            .length = size,
            .aad_length = 8,
            .cipher = cipher,
        };
        trial->cbc_ops[i].data = data;
        trial->cbc_ops[i].text_length = (size + PACKET_ID_SIZE + block) & -block;
    }
    if (trial->aead) {
        aead_key_init(trial->crypto, &trial->keys[0].aead, cipher, secret);
        return 0;
    }

    int error = 0;

    for (int i = 0; i < 2 && error == 0; i++)
        error = cbc_key_init(trial->crypto, &trial->keys[i].cbc, cipher, DIGEST_SHA256, secret,
                             secret, i);
    return error;
}

// Returns whether the cipher took the burst.
static bool run_burst(struct trial *trial, bool decrypt)
{
    if (trial->aead) {
        (decrypt ? aead_decrypt : aead_encrypt)(trial->crypto, trial->aead_ops, KEY_BATCH);
        return trial->aead_ops[0].sound;
    }
    for (unsigned i = 0; i < KEY_BATCH; i++)
        trial->cbc_ops[i].key = &trial->keys[decrypt].cbc;
    (decrypt ? cbc_decrypt : cbc_encrypt)(trial->crypto, trial->cbc_ops, KEY_BATCH);
    return trial->cbc_ops[0].sound;
}

// Gives packets a second, encrypting and decrypting.
static int measure(struct crypto *crypto, enum cipher cipher, uint32_t size, double rates[2])
{
    static alignas(CACHE_LINE) uint8_t buffers[KEY_BATCH * (SIZE_LIMIT + 256)];
    struct trial trial = {.crypto = crypto};
    uint64_t spent[2] = {0}, bursts = 0, now = clock_ns();
    int error = set_up(&trial, cipher, size, buffers);

    for (; error == 0 && spent[0] + spent[1] < MEASURE_NS; bursts++) {
        for (int decrypt = 0; decrypt < 2; decrypt++) {
            uint64_t before = now;

            if (!run_burst(&trial, decrypt))
                error = -EBADMSG;
            now = clock_ns();
            spent[decrypt] += now - before;
        }
    }
    for (int i = 0; i < 2; i++) {
        rates[i] = 1e9 * KEY_BATCH * (double)bursts / (double)spent[i];
        if (!trial.aead)
            cbc_key_destroy(&trial.keys[i].cbc);
    }
    return error;
}

static int report(struct crypto *crypto, const struct speed_request *request)
{
    const char *isa = crypto_isa_name(crypto_get_isa());
    const char *comma = "";

    if (request->json)
        printf("{\"instruction_set\": \"%s\", \"results\": [", isa);
    else
        printf("Instruction set: %s. One core; CBC includes HMAC-SHA256.\n\n%-18s %5s %21s %21s\n",
               isa, "Cipher", "Bytes", "Encrypt: Mpps  Gbit/s", "Decrypt: Mpps  Gbit/s");
    for (int cipher = CIPHER_NONE + 1; cipher < CIPHER_COUNT; cipher++) {
        if (request->cipher >= 0 && cipher != request->cipher)
            continue;
        for (unsigned i = 0; i < request->size_count; i++, comma = ",") {
            const char *name = cipher_table[cipher].name;
            uint32_t size = request->sizes[i];
            double rates[2];
            int error = measure(crypto, cipher, size, rates);

            if (error < 0) {
                fprintf(stderr, "%s failed: %s\n", name, strerror(-error));
                return 1;
            }
            if (request->json)
                printf("%s\n  {\"cipher\": \"%s\", \"size\": %u, \"encrypt_pps\": %.0f, "
                       "\"decrypt_pps\": %.0f}",
                       comma, name, size, rates[0], rates[1]);
            else
                printf("%-18s %5u %13.2f %7.2f %13.2f %7.2f\n", name, size, rates[0] / 1e6,
                       rates[0] * size * 8 / 1e9, rates[1] / 1e6, rates[1] * size * 8 / 1e9);
        }
    }
    if (request->json)
        printf("\n]}\n");
    return 0;
}

static bool add_size(struct speed_request *request, const char *text)
{
    char *end;
    unsigned long size = strtoul(text, &end, 10);

    if (*end || size == 0 || size > SIZE_LIMIT || request->size_count == SIZES_MAX) {
        fprintf(stderr, "--size takes 1 to %d bytes, at most %d times\n", SIZE_LIMIT, SIZES_MAX);
        return false;
    }
    request->sizes[request->size_count++] = size;
    return true;
}

// Returns an exit status, or -1 to go on.
static int parse(struct speed_request *request, int argc, char **argv)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"cipher", required_argument, NULL, 'c'},
        {"size", required_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    int option;

    while ((option = getopt_long(argc, argv, "", options, NULL)) != -1 && option != '?') {
        if (option == 'h')
            return fputs(usage, stdout) < 0;
        request->json |= option == 'j';
        if (option == 's' && !add_size(request, optarg))
            return 2;
        if (option == 'c')
            request->cipher = cipher_by_name(optarg);
        if (option == 'c' && request->cipher <= CIPHER_NONE) {
            fprintf(stderr, "There is no cipher called %s\n", optarg);
            return 2;
        }
    }
    if (option == -1 && optind == argc)
        return -1;
    fputs(usage, stderr);
    return 2;
}

int speed_main(int argc, char **argv)
{
    struct speed_request request = {.cipher = -1, .sizes = {64, 256, 576, 1420, 8900}};
    int status = parse(&request, argc, argv);

    if (status >= 0)
        return status;
    if (request.size_count == 0)
        request.size_count = 5;

    int error = crypto_init();
    struct crypto *crypto = error < 0 ? NULL : crypto_new();

    if (!crypto) {
        fprintf(stderr, "%s\n", crypto_explain(error));
        return 1;
    }
    status = report(crypto, &request);
    crypto_free(crypto);
    return status;
}
