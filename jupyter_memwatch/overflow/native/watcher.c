/* Two threads: one holds RAM to the budget, and one does the chores, which must never delay that. */
#include "overflow.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

#define STEP (16 * MIB)  /* the least that is worth a pause */
#define FASTEST_FILL 32  /* bytes a nanosecond */
#define NEAR (256 * MIB) /* what huge pages can fill while this thread waits for a busy core */
#define RETRY_INTERVAL (2000 * MILLISECOND)

typedef struct {
  void (*turn)(void);
  atomic_bool is_running;
} Thread;

static int64_t unmovable, retry_at; /* what the last move had to leave in RAM */

/* Huge pages fill several times faster than small ones, and would outrun the mover. */
static void withhold_huge_pages(bool should) {
  static bool are_withheld;
  if (should == are_withheld) return;
  if (should && prctl(PR_GET_THP_DISABLE, 0L, 0L, 0L, 0L)) return; /* the program's own choice stands */
  prctl(PR_SET_THP_DISABLE, (long)should, 0L, 0L, 0L);
  are_withheld = should;
}

/* However slow the disk, a pause must take out more than was written since the last. */
static void move(int64_t excess, int64_t budget, int64_t growth) {
  bool is_short = !move_to_disk(excess + MAX(STEP, budget / 16), STEP + growth);
  family_ram();
  if (is_short) unmovable = self->ram, retry_at = now() + RETRY_INTERVAL;
  family->is_stuck = is_short && family_ram() > budget && (family->is_disk_full || has_pinned_pages);
}

static void hold_to_budget(void) {
  static int64_t before;
  int64_t budget = family->budget, total = family_ram(), own = self->ram;
  unmovable = family->is_stuck && now() > retry_at ? 0 : MIN(unmovable, own);
  int64_t room = budget < 0 ? INT64_MAX : MAX(budget - total, unmovable + STEP - own);
  withhold_huge_pages(room < NEAR);
  if (room < 0) move(total - budget, budget, before ? MAX(0, own - before) : 0);
  else if (total <= budget && family->is_stuck) family->is_stuck = false;
  int64_t shortest = own == before ? 3 * MILLISECOND : MILLISECOND;
  before = self->ram;
  nap(MAX(shortest, MIN(room / FASTEST_FILL, 50 * MILLISECOND)));
}

static Thread threads[] = {{hold_to_budget, false}, {do_chores, false}};

bool is_watched(void) { return threads[0].is_running; }

/* Nobody would start a worker's threads again. */
static bool has_work(void) { return family->budget >= 0 || has_stored || self != family->members; }

static void *run(void *argument) {
  Thread *thread = argument;
  nap(5 * MILLISECOND); /* a new fork may be arranging its descriptors, and expects no other thread */
  do {
    while (has_work()) thread->turn();
    if (thread == threads) close_statm(), withhold_huge_pages(false);
    thread->is_running = false;
  } while (has_work() && !atomic_exchange(&thread->is_running, true));
  return NULL;
}

/* Start the threads, unless they are running. A kernel's end with no budget and nothing on disk. */
void memwatch_watch(void) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (Thread *thread = threads; thread < threads + COUNT(threads); thread++) {
    pthread_t handle;
    if (atomic_exchange(&thread->is_running, true)) continue;
    if (pthread_create(&handle, NULL, run, thread)) thread->is_running = false;
    else pthread_detach(handle);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void watch_after_fork(void) {
  for (size_t index = 0; index < COUNT(threads); index++) threads[index].is_running = false;
  unmovable = 0;
  if (family->budget >= 0) memwatch_watch();
  else withhold_huge_pages(false);
}
