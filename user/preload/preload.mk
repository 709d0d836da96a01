# SPDX-License-Identifier: LGPL-2.1-or-later
# It is loaded into programs that have no sanitizer's runtime, so it is built without any.

PRELOAD := $(B)/libfamfs-preload.so
PRELOAD_OBJECTS := $(call objects,$(wildcard user/preload/*.c))

all: $(PRELOAD)
$(PRELOAD) $(PRELOAD_OBJECTS): SAN_FLAGS := -fvisibility=hidden
$(PRELOAD): private LDLIBS := -shared -Wl,-z,now -Wl,-z,nodelete
$(PRELOAD): $(PRELOAD_OBJECTS)
	$(LINK)
