/* Stops every other thread, since a write between a page's copy and its remapping would be lost.
 *
 * Only SIGSTOP reaches threads that block all signals, as ZeroMQ's do. It would stop the sender too, so a
 * helper process that shares our memory sends it, and does the work. The calling thread waits for the
 * helper as after vfork, where it can't be stopped. So the process as a whole never is, and no shell or
 * other parent takes it for suspended.
 */
#include "overflow.h"

#include <dirent.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>

#define PATIENCE (10000 * MILLISECOND) /* for a thread in a long write, or under a debugger */

static pid_t process, caller;
static void (*paused_work)(void);
static bool was_done;
static struct {
  pid_t thread;
  int status; /* a descriptor */
  int64_t switches;
} sample; /* one of the stopped threads */

static char state_of(const char *thread) {
  char path[320], text[128];
  snprintf(path, sizeof path, "/proc/%d/task/%s/stat", process, thread);
  if (!read_text(path, text, sizeof text)) return errno == ESRCH || access(path, F_OK) ? 'X' : '?';
  const char *after_name = strrchr(text, ')');
  return after_name ? after_name[2] : '?';
}

/* Signal each thread that still runs. Return how many there were, or -1 if they can't be listed. */
static int stop_running_threads(void) {
  _Alignas(struct dirent64) char entries[4096];
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/task", process);
  int folder = open_for_reading(path), running = 0;
  long length;
  while ((length = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0) {
    for (char *at = entries; at < entries + length; at += ((struct dirent64 *)at)->d_reclen) {
      const char *name = ((struct dirent64 *)at)->d_name;
      pid_t thread = atoi(name);
      if (!thread || thread == caller) continue;
      char state = state_of(name);
      if (state == 'T') sample.thread = thread;
      if (state == 'T' || state == 'Z' || state == 'X') continue;
      syscall(SYS_tgkill, process, thread, SIGSTOP);
      running++;
    }
  }
  close_descriptor(folder);
  return length ? -1 : running;
}

/* Return how often the sample has gone to sleep, or -1 if it is not stopped. */
static int64_t switches_if_stopped(void) {
  char status[8192];
  read_start(sample.status, status, sizeof status);
  return strstr(status, "\nState:\tT") ? read_number(status, "\nvoluntary_ctxt_switches:") : -1;
}

/* Tell whether a SIGCONT from outside, as after a job's suspension, has let the threads run on. */
bool was_disturbed(void) {
  return sample.thread && (sample.switches < 0 || switches_if_stopped() != sample.switches);
}

static void work_undisturbed(void) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/task/%d/status", process, sample.thread);
  sample.status = open_for_reading(path);
  sample.switches = switches_if_stopped();
  /* The count is of use only if no thread ran between the last listing and its reading. */
  if ((was_done = !stop_running_threads())) paused_work();
  close_descriptor(sample.status);
}

static int help(void *unused) {
  (void)unused;
  int64_t began = now();
  int running;
  while ((running = stop_running_threads()) > 0 && now() - began < PATIENCE) nap((now() - began) / 8);
  if (!running) work_undisturbed();
  syscall(SYS_tgkill, process, process, SIGCONT);
  return 0;
}

/* Return whether `work` was run. It may write only to this library's own variables. */
bool run_while_paused(void (*work)(void)) {
  static _Alignas(16) char stack[256 << 10];
  process = getpid(), caller = (pid_t)syscall(SYS_gettid), paused_work = work, was_done = false,
  sample.thread = 0;
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  /* As its exit signal, SIGCONT resumes us even if it is killed, and hides it from the program's own wait().
   */
  pid_t helper = clone(help, stack + sizeof stack, CLONE_VM | CLONE_FILES | CLONE_VFORK | SIGCONT, NULL);
  if (helper > 0) syscall(SYS_wait4, helper, NULL, __WALL, NULL);
  sigprocmask(SIG_SETMASK, &before, NULL);
  return was_done;
}
