#include "discovery/apart.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

void run_apart(void **test) {
  fflush(NULL);
  pid_t child = fork();
  if (!child) {
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    ((void (*)(void))(*test))();
    exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}
