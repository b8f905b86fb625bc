#include "reprise/status.h"

const char *rp_version(void) { return REPRISE_VERSION; }
