/* Fuzzes the decoder with changed, lost and added bytes. Prints the accepted and rejected counts. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "message.h"

static message sent, received;
static message_reader reader;
static int accepted_count, rejected_count;

static void feed_byte(uint8_t byte) {
    int length = message_read(&reader, byte, &received);
    rejected_count += length < 0;
    accepted_count += length > 0;
    assert(length <= 0 || !memcmp(&received, &sent, sizeof sent));
}

int main(void) {
    srand(7);
    for (int iteration = 0; iteration < 20000; iteration++) {
        uint8_t wire[MESSAGE_WIRE_BYTES];
        int zero_period = 1 + rand() % 600, fault_period = 1 + rand() % 1000;
        feed_byte(0);
        sent = (message){rand() % 16, rand(), rand(), rand() % (MESSAGE_PAYLOAD_BYTES + 1)};
        for (int i = 0; i < sent.payload_bytes; i++) sent.payload[i] = rand() % zero_period ? rand() | 1 : 0;
        for (int i = 0, length = message_write(&sent, wire); i < length; i++) {
            if (rand() % fault_period) feed_byte(wire[i]);
            else for (int noise = rand() % 8 ? rand() % 3 : 400; noise; noise--) feed_byte(rand());
        }
    }
    printf("%d %d\n", accepted_count, rejected_count);
}
