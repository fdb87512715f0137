/* Keeps a parent's writes and its child's apart.
 *
 * Before a fork the files become snapshots, which both map privately. What either then writes is in RAM
 * again, and the mover treats it like any other page.
 */
#include "overflow.h"

#include <pthread.h>
#include <sys/resource.h>
#include <sys/shm.h>

/* This stands in for holding the lock across the fork, which would deadlock with jemalloc's own handler. */
atomic_int forks_under_way;

static bool is_all_private, is_safe;

void drop_witness(File *file) {
  if (file->witness) shmdt(file->witness);
  file->witness = NULL;
}

/* Take back the files that no fork can see any more. */
void end_lending(void) {
  struct shmid_ds status;
  EACH_FILE (file) {
    if (forks_under_way || file->descriptor < 0 || !file->witness) continue;
    if (shmctl(file->witness_id, IPC_STAT, &status) || status.shm_nattch > 1) continue;
    drop_witness(file);
    file->is_lent = false;
  }
}

/* Private pages count against RLIMIT_DATA, though these take no more RAM than they did. */
static bool widen_data_limit(int64_t size) {
  struct rlimit limit;
  char status[4096];
  if (getrlimit(RLIMIT_DATA, &limit) || limit.rlim_cur == RLIM_INFINITY) return true;
  read_text("/proc/self/status", status, sizeof status);
  if ((rlim_t)(read_kilobytes(status, "\nVmData:") + size + LARGE) > limit.rlim_max) return false;
  limit.rlim_cur = MIN(limit.rlim_cur + (rlim_t)size, limit.rlim_max);
  return !setrlimit(RLIMIT_DATA, &limit);
}

static void make_private(const Mapping *mapping, void *unused) {
  (void)unused;
  File *file = mapping->is_shared ? file_of(mapping) : NULL;
  if (!file) return;
  size_t size = mapping->range.end - mapping->range.start;
  /* In two steps, since a MAP_FIXED that fails can leave a hole. */
  int descriptor = is_open(file) ? file->descriptor : -1;
  void *copy =
      mmap(NULL, size, mapping->protection, MAP_PRIVATE | MAP_NORESERVE, descriptor, (off_t)mapping->offset);
  void *address = (void *)mapping->range.start;
  if (copy == MAP_FAILED || mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, address) != address)
    is_all_private = false;
}

static void make_all_private(void) { is_all_private &= each_mapping(make_private, NULL); }

static void add_shared(const Mapping *mapping, void *total) {
  if (mapping->is_shared && file_of(mapping)) *(int64_t *)total += size_of(mapping->range);
}

/* Map every file privately, so that it is a snapshot for parent and child. Return whether that worked. */
static bool lend_files(void) {
  int64_t shared = 0;
  EACH_FILE (file) {
    if (!file->is_lent)
      file->witness = new_segment(1, &file->witness_id); /* with none, it is lent for good */
    file->is_lent = true;
  }
  if (!has_stored || (each_mapping(add_shared, &shared) && !shared)) return true;
  if (!widen_data_limit(shared)) return false;
  is_all_private = true;
  /* No write can be lost here. The pause only keeps another thread from unmapping what we have just read. */
  if (!run_while_paused(make_all_private)) make_all_private();
  return is_all_private;
}

static void before_fork(void) {
  int saved = errno;
  lock_exclusive();
  forks_under_way++;
  is_safe = lend_files();
  unlock();
  errno = saved;
}

static void in_parent(void) { forks_under_way--; }

static void in_child(void) {
  static const char message[] =
      "jupyter-memwatch: this child process was ended, since it could not get its own view of the memory in "
      "overflow. A hard RLIMIT_DATA or strict overcommit does that. Use subprocess.run, or the spawn "
      "method.\n";
  if (!is_safe) syscall(SYS_write, STDERR_FILENO, message, sizeof message - 1), _exit(127);
  int saved = errno;
  forks_under_way = 0;
  close_statm();
  join_as_fork();
  EACH_FILE (file) {
    if (is_open(file)) close_descriptor(file->descriptor);
    file->descriptor = -1;
  }
  inherit_store();
  watch_after_fork();
  errno = saved;
}

void prepare_for_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }
