/* Each function of the list FUNCTIONS succeeds and does nothing, unless a mock defines it. */
#include "cuda/base/libraries.h"

#define SUCCEED(name, suffix, ...)                                                                 \
    __attribute__((weak)) int name##_default(void) __asm__(#name suffix);                          \
    int name##_default(void) {                                                                     \
        return 0;                                                                                  \
    }

FUNCTIONS(SUCCEED)
