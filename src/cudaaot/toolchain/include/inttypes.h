#include "cudaaot/stdint.h"
