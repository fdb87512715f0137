/* The entry points. A kernel loads this library and starts it. Its workers get it through LD_PRELOAD. */
#include "overflow.h"

#include <dlfcn.h>

static int family_id = -1;
static const char *obstacle;

/* Hook this process, with no budget yet. Return the family's id, or -1; `memwatch_obstacle` then says why. */
EXPORT int memwatch_start(void) {
  page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
  bool is_hooked = family;
  if (!family || self != family->members) family_id = found_family(); /* a worker can be a kernel too */
  if (family_id >= 0 && !is_hooked) obstacle = install_hooks();
  return obstacle ? -1 : family_id;
}

EXPORT const char *memwatch_obstacle(void) { return obstacle; }

/* Only Python is hooked, so that any other command runs exactly as it would. */
__attribute__((constructor)) static void join_if_asked(void) {
  const char *id = getenv("MEMWATCH_FAMILY");
  page_size = (uintptr_t)sysconf(_SC_PAGESIZE);
  if (!id || !dlsym(RTLD_DEFAULT, "Py_Initialize") || !join_family(atoi(id)) || (obstacle = install_hooks()))
    return;
  memwatch_watch();
}

/* Make the figures exact, as Python needs them at the end of a statement. */
EXPORT void memwatch_settle(void) {
  lock_exclusive();
  survey_store();
  unlock();
  family_ram();
}
