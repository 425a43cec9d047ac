#include "base/atomics.h"

bool ccr_gil_protected;
