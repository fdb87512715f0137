/* A kernel and its workers post their sizes in shared memory, and hold the sum to one budget. */
#include "overflow.h"

#include <sys/shm.h>

#define SIGNATURE ((int64_t)0x6d656d7761746368 + (int64_t)sizeof(Family))
#define SILENCE (3000 * MILLISECOND) /* after which a member has become another program */

Family *family;
Member *self;

static Figure shared_with_forks;

/* A System V segment needs no file and no descriptor, and goes with the last process that has it. */
void *new_segment(size_t size, int *id) {
  *id = shmget(IPC_PRIVATE, size, 0600);
  void *segment = shmat(*id, NULL, 0);
  shmctl(*id, IPC_RMID, NULL);
  return segment == (void *)-1 ? NULL : segment;
}

static bool has_ended(const Member *member) { return getsid((pid_t)member->pid) < 0 && errno == ESRCH; }

static void take_a_place(void) {
  static Member unlisted; /* a member too many still holds its own size to the budget */
  int64_t pid = getpid();
  self = &unlisted;
  for (int64_t index = 0; index < (int64_t)COUNT(family->members) && self == &unlisted; index++) {
    Member *member = &family->members[index];
    int64_t holder = member->pid, count = family->member_count;
    bool is_free = !holder || (index && (holder == pid || has_ended(member)));
    if (!is_free || !atomic_compare_exchange_strong(&member->pid, &holder, pid)) continue;
    self = member;
    while (count <= index && !atomic_compare_exchange_weak(&family->member_count, &count, index + 1)) {
    }
  }
  self->ram = self->overflow = self->ram_peak = self->overflow_peak = self->need_peak = 0;
  self->other_files = -1;
}

/* Return the family's id, or -1. */
int found_family(void) {
  int id;
  Family *founded = new_segment(sizeof *founded, &id);
  if (!founded) return -1;
  founded->signature = SIGNATURE;
  founded->budget = -1;
  family = founded;
  take_a_place();
  return id;
}

/* The id may have outlived its kernel, and mean another program's segment by now. */
bool join_family(int id) {
  struct shmid_ds status;
  if (shmctl(id, IPC_STAT, &status) || status.shm_segsz != sizeof *family ||
      status.shm_perm.cuid != geteuid())
    return false;
  Family *found = shmat(id, NULL, 0);
  if (found == (void *)-1 || found->signature != SIGNATURE) return false;
  family = found;
  take_a_place();
  return true;
}

void join_as_fork(void) {
  take_a_place();
  shared_with_forks = read_resident().anonymous;
}

static void raise_to(Figure *peak, int64_t size) {
  if (size > *peak) *peak = size;
}

/* Post this process's size, drop the members that have ended, and return that of the whole family. */
int64_t family_ram(void) {
  int64_t anonymous = read_resident().anonymous, time = now();
  int64_t total = self->ram = MAX(0, anonymous - shared_with_forks);
  self->seen_at = time;
  raise_to(&self->ram_peak, anonymous);
  raise_to(&self->overflow_peak, self->overflow);
  raise_to(&self->need_peak, anonymous + self->overflow);
  for (Member *other = family->members; other < family->members + family->member_count; other++) {
    if (other == self || !other->seen_at) continue;
    if (time - other->seen_at >= SILENCE || has_ended(other)) other->seen_at = 0;
    else total += other->ram;
  }
  return total;
}

/* Learn how much this process still shares with its forks. */
void review_family(void) {
  bool is_alone = true;
  for (Member *other = family->members; other < family->members + family->member_count; other++)
    is_alone &= other == self || !other->seen_at;
  char text[2048];
  if (is_alone) {
    shared_with_forks = 0;
  } else if (2 * (family_ram() + shared_with_forks) > family->budget /* the walk is too dear to make idly */
             && read_text("/proc/self/smaps_rollup", text, sizeof text)) {
    int64_t own_share = read_kilobytes(text, "\nPss_Anon:");
    if (own_share >= 0) shared_with_forks = read_kilobytes(text, "\nAnonymous:") - own_share;
  }
}
