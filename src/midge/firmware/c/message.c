#include "message.h"

#include <string.h>

enum { HEADER_BYTES = 5, CRC_BYTES = 4, MAX_RUN_BYTES = 255 };

_Static_assert(sizeof(message_status) == 64 && sizeof(message_frame_row) == 168, "a payload's struct has padding");

/* The table holds the CRC of each value of four bits. */
#define CRC_BIT(crc) ((crc) >> 1 ^ ((crc) & 1 ? 0xEDB88320u : 0))
#define CRC_NIBBLE(value) CRC_BIT(CRC_BIT(CRC_BIT(CRC_BIT(value))))
#define CRC_ROW(first) CRC_NIBBLE(first), CRC_NIBBLE(first + 1), CRC_NIBBLE(first + 2), CRC_NIBBLE(first + 3)
static const uint32_t crc_table[16] = {CRC_ROW(0u), CRC_ROW(4u), CRC_ROW(8u), CRC_ROW(12u)};

static uint32_t compute_crc32(const uint8_t *bytes, int count) {
    uint32_t crc = 0xFFFFFFFF;
    for (int i = 0; i < count; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ crc_table[crc & 15];
        crc = crc >> 4 ^ crc_table[crc & 15];
    }
    return ~crc;
}

int message_write(const message *m, uint8_t wire[MESSAGE_WIRE_BYTES]) {
    uint8_t decoded[HEADER_BYTES + MESSAGE_PAYLOAD_BYTES + CRC_BYTES] = {
        MESSAGE_VERSION << 4 | m->kind, m->sequence, m->sequence >> 8, m->time_ms, m->time_ms >> 8};
    int count = HEADER_BYTES + m->payload_bytes, run_index = 0, length = 1;
    memcpy(decoded + HEADER_BYTES, m->payload, m->payload_bytes);
    uint32_t crc = compute_crc32(decoded, count);
    for (int i = 0; i < CRC_BYTES; i++) decoded[count++] = crc >> 8 * i;
    for (int i = 0; i < count; i++) {
        if (decoded[i]) wire[length++] = decoded[i];
        if (!decoded[i] || length - run_index == MAX_RUN_BYTES) {
            wire[run_index] = length - run_index;
            run_index = length++;
        }
    }
    wire[run_index] = length - run_index;
    wire[length++] = 0;
    return length;
}

/* Decodes `count` bytes in place. Returns the decoded count, or -1 if they are not valid COBS. */
static int decode_cobs(uint8_t *bytes, int count) {
    int decoded_count = 0;
    for (int index = 0, run; index < count; index += run) {
        run = bytes[index];
        if (index + run > count) return -1;
        for (int i = 1; i < run; i++) bytes[decoded_count++] = bytes[index + i];
        if (run < MAX_RUN_BYTES && index + run < count) bytes[decoded_count++] = 0;
    }
    return decoded_count;
}

int message_read(message_reader *reader, uint8_t byte, message *m) {
    uint8_t *bytes = reader->wire;
    int encoded_count = reader->count;
    if (byte) {
        if (encoded_count < MESSAGE_WIRE_BYTES) bytes[reader->count++] = byte;
        return 0;
    }
    reader->count = 0;
    if (!encoded_count) return 0;
    int checked_count = decode_cobs(bytes, encoded_count) - CRC_BYTES, payload_bytes = checked_count - HEADER_BYTES;
    if (payload_bytes < 0 || payload_bytes > MESSAGE_PAYLOAD_BYTES) return -1;
    uint32_t crc = 0;
    for (int i = 0; i < CRC_BYTES; i++) crc |= (uint32_t)bytes[checked_count + i] << 8 * i;
    if (crc != compute_crc32(bytes, checked_count) || bytes[0] >> 4 != MESSAGE_VERSION) return -1;
    *m = (message){.kind = bytes[0] & 15,
                   .sequence = bytes[1] | bytes[2] << 8,
                   .time_ms = bytes[3] | bytes[4] << 8,
                   .payload_bytes = payload_bytes};
    memcpy(m->payload, bytes + HEADER_BYTES, payload_bytes);
    return encoded_count + 1;
}
