/* The stub of every firmware header that the STM32 app includes. stm32.py reads it through cffi. */
#ifndef MIDGE_HOST_STM32_H
#define MIDGE_HOST_STM32_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A function pointer that Python assigns. It is weak because every source file defines it. */
#define STUB __attribute__((weak))

void midge_start(void);
void midge_step(void);

#define NO_DMA_CCM_SAFE_ZERO_INIT

typedef uint32_t TickType_t;
typedef long BaseType_t;
#define T2M(ticks) (ticks)
#define M2T(ms) (ms)
#define xTaskGetTickCountFromISR xTaskGetTickCount
enum { CONFIG_APP_PRIORITY = 0, CRTP_RX_TASK_PRI = 2 };
STUB TickType_t (*xTaskGetTickCount)(void);
STUB void (*vTaskPrioritySet)(void *, int);
STUB void (*vTaskDelayUntil)(TickType_t *, TickType_t);

enum { modeDisable, modeAbs, modeVelocity, COMMANDER_PRIORITY_CRTP = 2 };
typedef struct { int unused; } state_t;
typedef struct {
    struct { int x, y, z, yaw; } mode;
    struct { float x, y, z; } velocity;
    struct { float yaw; } attitude;
} setpoint_t;
STUB void (*commanderSetSetpoint)(setpoint_t *, int);
STUB void (*commanderGetSetpoint)(setpoint_t *, const state_t *);
STUB void (*commanderRelaxPriority)(void);
STUB bool (*supervisorCanFly)(void);
STUB bool (*supervisorCanArm)(void);
STUB bool (*supervisorRequestArming)(bool);

enum { APPCHANNEL_MTU = 30, LED_BLUE_L = 0, LED_GREEN_R = 3 };
STUB bool (*crtpIsConnected)(void);
STUB int (*crtpGetFreeTxQueuePackets)(void);
STUB size_t (*appchannelReceiveDataPacket)(void *, size_t, int);
STUB int (*appchannelSendDataPacket)(void *, size_t);
STUB void (*uart1Init)(uint32_t);
STUB void (*uart1SendData)(uint32_t, uint8_t *);
STUB void (*uart1SetRxCallback)(void (*)(uint8_t, BaseType_t *));
STUB void (*ledSet)(int, bool);

typedef uint16_t logVarId_t;
STUB logVarId_t (*logGetVarId)(const char *, const char *);
STUB float (*logGetFloat)(logVarId_t);

enum { PARAM_UINT8 = 1, PARAM_UINT16, PARAM_UINT32, PARAM_INT32, PARAM_FLOAT, PARAM_RONLY = 64 };
enum { LOG_UINT8 = PARAM_UINT8, LOG_UINT16 = PARAM_UINT16 };
typedef struct { int type; const char *name; void *address; } table_entry;
extern const table_entry parameters_midge[], parameters_midgeDeck[], parameters_midgePc[], variables_midge[];
#define PARAM_GROUP_START(group) const table_entry parameters_##group[] = {
#define PARAM_ADD(type, name, address) {type, #name, address},
#define PARAM_GROUP_STOP(group) {0, NULL, NULL}};
#define LOG_GROUP_START(group) const table_entry variables_##group[] = {
#define LOG_ADD PARAM_ADD
#define LOG_GROUP_STOP PARAM_GROUP_STOP

#endif
