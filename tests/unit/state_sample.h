// Loads the frozen samples in state/samples/.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include <cmocka.h>
#include <protobuf-c/protobuf-c.h>

#include "state/codec.h"

#define NEWEST_SAMPLE 2
#define SAMPLE_MAX_SIZE 65536

#define ASSERT_VIEW(data, size, text)                  \
    do {                                               \
        assert_int_equal(size, sizeof(text) - 1);      \
        assert_memory_equal(data, text, sizeof(text)); \
    } while (0)

// Each byte is one more than the last.
#define ASSERT_RISING(member, first)            \
    for (size_t i = 0; i < sizeof(member); i++) \
    assert_int_equal(((const uint8_t *)&(member))[i], (uint8_t)((first) + i))

static struct codec_memory sample_memory;

static inline int sample_free(void **state)
{
    codec_wipe(&sample_memory);
    return 0;
}

static inline void assert_every_field_is_set(const ProtobufCMessage *message)
{
    assert_int_equal(message->n_unknown_fields, 0);
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *quantifier = (const char *)message + field->quantifier_offset;
        const void *value = (const char *)message + field->offset;
        bool is_message = field->type == PROTOBUF_C_TYPE_MESSAGE;
        bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;

        if (is_repeated  ? !*(const size_t *)quantifier
            : is_message ? !*(void *const *)value
                         : !*(const protobuf_c_boolean *)quantifier)
            fail_msg("the newest sample lacks %s.%s", message->descriptor->name, field->name);
        if (is_message)
            assert_every_field_is_set(is_repeated ? **(ProtobufCMessage * *const *)value
                                                  : *(ProtobufCMessage *const *)value);
    }
}

static inline struct codec_bytes sample_read(int version, const struct codec_format *format)
{
    void *data = codec_allocate(&sample_memory, 1, SAMPLE_MAX_SIZE);
    char path[4096];
    size_t size;
    FILE *file;

    snprintf(path, sizeof(path), SAMPLES "/%d/%s.bin", version, format->message->short_name);
    file = fopen(path, "re");
    assert_non_null(file);
    size = fread(data, 1, SAMPLE_MAX_SIZE, file);
    assert_true(feof(file));
    fclose(file);
    return (struct codec_bytes){data, size};
}

// The newest must also set every field of the schema, and be just what this version would write.
static inline void *sample_load(int version, const struct codec_format *format, size_t size)
{
    struct codec_bytes sample = sample_read(version, format), again;
    void *object = codec_allocate(&sample_memory, 1, size);
    ProtobufCMessage *message;

    assert_int_equal(codec_decode(&sample_memory, format, object, sample), 0);
    if (version < NEWEST_SAMPLE)
        return object;
    message = protobuf_c_message_unpack(format->message, NULL, sample.size, sample.data);
    assert_every_field_is_set(message);
    protobuf_c_message_free_unpacked(message, NULL);
    assert_int_equal(codec_encode(&sample_memory, format, object, &again), 0);
    assert_int_equal(again.size, sample.size);
    assert_memory_equal(again.data, sample.data, sample.size);
    return object;
}
