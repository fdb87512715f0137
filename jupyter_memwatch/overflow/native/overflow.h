/* Overflow changes what stands behind a process's pages, and never their addresses or contents.
 *
 *   hooks.c    what libraries call in place of malloc, mmap, mremap and madvise
 *   admit.c    puts a large new block in a file, or refuses it for the guard
 *   blocks.c   glibc's layout of such a block
 *   mover.c    moves written pages to files, whichever allocator has them
 *   watcher.c  the thread that calls the mover when RAM passes the budget
 *   chores.c   what can wait a moment
 *   store.c    puts files behind addresses, and keeps the list of those
 *   files.c    the files themselves
 *   fork.c     keeps a parent's writes and its child's apart
 *   family.c   the budget, which a kernel and its workers share
 *   pause.c    stops every other thread for a moment
 *   patch.c    leads every library to the hooks
 *   start.c    the entry points, for a kernel and for its workers
 *   proc.c     reads /proc
 *
 * Much of this runs inside malloc, or while other threads are stopped with any lock in their hands. So it
 * allocates nothing, and uses syscall() where glibc's wrapper would let the thread be cancelled.
 */
#pragma once
#define _GNU_SOURCE

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORT __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof *(array))
#define MIB ((int64_t)1 << 20)
#define MILLISECOND ((int64_t)1000000)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

/* From this size, glibc always maps a block on its own. */
#define LARGE (32 * MIB)

typedef struct {
  uintptr_t start, end;
} Range;

extern uintptr_t page_size;
static inline uintptr_t page_floor(uintptr_t address) { return address & -page_size; }
static inline uintptr_t page_ceiling(uintptr_t address) { return page_floor(address + page_size - 1); }
static inline int64_t size_of(Range range) { return (int64_t)(range.end - range.start); }
static inline bool overlap(Range one, Range other) { return one.start < other.end && other.start < one.end; }
static inline Range common(Range one, Range other) {
  return (Range){MAX(one.start, other.start), MIN(one.end, other.end)};
}

/* family.c. The two structures are mirrored in family.py. */

typedef _Atomic int64_t Figure;

typedef struct {
  Figure pid, seen_at;
  Figure ram;         /* anonymous memory, with what forks share split between them */
  Figure overflow;    /* in its own files */
  Figure other_files; /* resident pages of all other files; -1 while it maps none of ours */
  Figure ram_peak, overflow_peak, need_peak; /* since Python zeroed them; the last is of both together */
} Member;

typedef struct {
  Figure signature;
  Figure budget;       /* of RAM; -1 while nothing may go to disk */
  Figure is_rescue;    /* the guard's budget, for which a request is not enough: the pages must be written */
  Figure refuse_above; /* the guard's size, or 0 */
  Figure refused;      /* the size of the last request that was refused */
  Figure is_disk_full;
  Figure is_stuck; /* a member is past the budget, and can move no more */
  Figure member_count;
  Figure kept_free;     /* on the disk of the folder */
  Figure folder_serial; /* changes with the folder */
  char folder[4096];
  Member members[256]; /* the first is the kernel */
} Family;

extern Family *family;
extern Member *self;
void *new_segment(size_t size, int *id);
int found_family(void);
bool join_family(int id);
void join_as_fork(void);
int64_t family_ram(void);
void review_family(void);

/* proc.c */

typedef struct {
  Range range;
  int protection;
  bool is_shared;
  uint64_t offset, device, inode;
  const char *name;
} Mapping;

typedef struct {
  int64_t anonymous, files;
} Resident;

enum { PRESENT_BIT = 63, FILE_BIT = 61, EXCLUSIVE_BIT = 56 }; /* of an entry in the page map */

int64_t now(void);
void nap(int64_t nanoseconds);
int open_for_reading(const char *path);
void close_descriptor(int descriptor);
bool read_text(const char *path, char *text, size_t size);
bool read_start(int descriptor, char *text, size_t size);
int64_t read_number(const char *text, const char *label);
int64_t read_kilobytes(const char *text, const char *label);
Resident read_resident(void);
void close_statm(void);
bool each_mapping(void (*visit)(const Mapping *, void *), void *context);
bool is_anonymous(const Mapping *mapping);
size_t read_page_map(int page_map, Range range, uint64_t *entries);
bool write_zeros(Range range);

/* files.c. These need the lock. */

#define WINDOW ((uintptr_t)1 << 36)

typedef struct {
  bool is_used, is_being_tidied;
  bool is_lent;           /* a fork may be reading it, so it must not change */
  int descriptor;         /* -1 for a parent's file */
  uint64_t own_inode;     /* as fstat gives it */
  uint64_t device, inode; /* as the maps give them, which differs on overlayfs and btrfs */
  uintptr_t window;
  int64_t folder_serial;
  void *witness; /* while it is lent: a segment that each fork keeps attached until it execs or exits */
  int witness_id;
  int64_t held, mapped; /* the first is the larger once there is room to give back */
} File;

typedef enum { ANYTHING, ZEROS, AS_WRITTEN } Content;

extern File files[1024], *files_end;
#define EACH_FILE(file)                              \
  for (File *file = files; file < files_end; file++) \
    if (file->is_used)

File *file_of(const Mapping *mapping);
bool is_open(const File *file);
File *writable_file(uintptr_t address);
bool fill_file(const File *file, Range range, Content content);
bool punch_file(const File *file, uintptr_t offset, int64_t size);

/* store.c. `find_stored` needs the lock, and those after it need it exclusively. */

extern atomic_bool has_stored;
void lock_shared(void);
void lock_exclusive(void);
void unlock(void);
void tidy_store(void);
void inherit_store(void);
bool find_stored(Range within, Range *found);
bool store_blank(Range range, bool must_be_zero);
bool store_written(Range range);
void forget_stored(Range range);
bool survey_store(void);

/* fork.c */

extern atomic_int forks_under_way;
void prepare_for_forks(void);
void end_lending(void);
void drop_witness(File *file);

/* pause.c. This needs the lock exclusively. */

bool run_while_paused(void (*work)(void));
bool was_disturbed(void);

/* mover.c */

extern atomic_bool has_pinned_pages, has_moved;
extern bool may_tune_malloc;
bool move_to_disk(int64_t wanted, int64_t least);

/* watcher.c and chores.c */

EXPORT void memwatch_watch(void);
bool is_watched(void);
void watch_after_fork(void);
void do_chores(void);

/* admit.c and blocks.c */

#define LEAST ((size_t)MIB / 8)    /* smaller requests are left to the mover */
#define LEAST_PLACED ((size_t)MIB) /* a block in a file of its own takes two mappings */

enum { IS_MAPPED = 2, IS_IN_A_THREADS_HEAP = 4 }; /* bits of the size word, just before a block */

typedef struct {
  size_t size, alignment;
  bool must_be_zero;
  const void *caller;
} Request;

/* The volatile hides from the compiler that this reads outside the block. */
static inline uintptr_t word_before(const void *volatile block, int words) {
  return ((const uintptr_t *)block)[-words];
}
static inline uintptr_t size_word(const void *block) { return word_before(block, 1); }

void *admit(void *block, Request request);
bool is_past(int64_t limit, size_t more);
bool guard_refuses(Request request, size_t more);
bool places_blocks(void);
bool place(Range range, bool must_be_zero);
char *map_on_disk(size_t size, size_t in_ram, bool must_be_zero);
void note_given_back(size_t size);
void observe_header(void);
bool is_block_header(const uintptr_t *page);
void *forge_block(Request request);

/* hooks.c and patch.c */

typedef struct {
  const char *name;
  void (*function)(void);
} Hook;

const char *install_hooks(void);
const char *patch_libraries(const Hook *hooks, size_t count);
