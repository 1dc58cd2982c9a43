#include "mem.h"

#include "bsp/bsp.h"
#include "bsp/flash/hyperflash.h"
#include "bsp/fs.h"
#include "bsp/fs/readfs.h"
#include "bsp/ram.h"
#include "bsp/ram/hyperram.h"

enum { CHUNK_BYTES = 1024 };

static struct pi_device flash, file_system, ram;

void midge_require(int condition, const char *failure) {
    if (condition) return;
    printf("midge: %s\n", failure);
    pmsis_exit(-1);
}

void mem_init(void) {
    /* The devices keep pointers to these. */
    static struct pi_hyperflash_conf flash_config;
    static struct pi_readfs_conf file_system_config;
    static struct pi_hyperram_conf ram_config;
    pi_hyperflash_conf_init(&flash_config);
    pi_readfs_conf_init(&file_system_config);
    pi_hyperram_conf_init(&ram_config);
    file_system_config.fs.flash = &flash;
    pi_open_from_conf(&flash, &flash_config);
    pi_open_from_conf(&file_system, &file_system_config);
    pi_open_from_conf(&ram, &ram_config);
    midge_require(!pi_flash_open(&flash), "cannot open the HyperFlash");
    midge_require(!pi_fs_mount(&file_system), "cannot mount the flash's file system");
    midge_require(!pi_ram_open(&ram), "cannot open the HyperRAM");
}

struct pi_device *get_ram_ptr(void) { return &ram; }

void *ram_malloc(size_t size) {
    uint32_t address;
    midge_require(!pi_ram_alloc(&ram, &address, size), "the HyperRAM is full");
    return (void *)address;
}

void ram_free(void *address, size_t size) { pi_ram_free(&ram, (uint32_t)address, size); }

void ram_read(void *l2, void *address, size_t size) { pi_ram_read(&ram, (uint32_t)address, l2, size); }

void ram_write(void *address, void *l2, size_t size) { pi_ram_write(&ram, (uint32_t)address, l2, size); }

size_t load_file_to_ram(const void *address, const char *name) {
    pi_fs_file_t *file = pi_fs_open(&file_system, name, PI_FS_FLAGS_READ);
    if (!file) printf("%s: ", name);
    midge_require(file != NULL, "the file is not in flash; add it to READFS_FILES");
    void *chunk = pi_l2_malloc(CHUNK_BYTES);
    midge_require(chunk != NULL, "L2 has no room to load a file");
    size_t size = file->size;
    for (size_t offset = 0; offset < size; offset += CHUNK_BYTES) {
        size_t count = size - offset < CHUNK_BYTES ? size - offset : CHUNK_BYTES;
        midge_require(pi_fs_read(file, chunk, count) == (int32_t)count, "cannot read a file from flash");
        ram_write((uint8_t *)address + offset, chunk, count);
    }
    pi_l2_free(chunk, CHUNK_BYTES);
    pi_fs_close(file);
    return size;
}
