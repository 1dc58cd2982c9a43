# Builds crazyflie-firmware with midge's app. README.md gives the commands.
CRAZYFLIE_BASE ?= ../..
OOT := $(CURDIR)
OOT_CONFIG := $(OOT)/app-config

ifeq ($(wildcard $(CRAZYFLIE_BASE)/tools/make/oot.mk),)
$(error CRAZYFLIE_BASE must be a clone of crazyflie-firmware, got "$(CRAZYFLIE_BASE)". See README.md)
endif

include $(CRAZYFLIE_BASE)/tools/make/oot.mk

# Kbuild reuses its saved link command, so a copy of this directory would link the original's objects.
.PHONY: remove-link-command
all: remove-link-command
remove-link-command:
	@rm -f $(OOT)/build/.firmware.cmd
