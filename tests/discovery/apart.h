// A driver is looked for once in a process, so each machine that a test makes up needs a new one.
#ifndef TESTS_DISCOVERY_APART_H
#define TESTS_DISCOVERY_APART_H

#include "runtime/fixture.h"

// A cmocka test of a function that takes nothing, and runs in a process of its own.
#define APART(test)                                                                                \
  { #test, run_apart, .initial_state = test }
void run_apart(void **test);

#endif
