/* Moves written pages to files, in place. It needs to know nothing of who allocated them. */
#include "overflow.h"

#include <malloc.h>

#define PIECE (2 * (uintptr_t)MIB)
#define BATCH (32 * PIECE)      /* one read of the page map */
#define LEAST_MAPPING (MIB / 4) /* smaller ones may be special, as a page that is wiped at a fork is */
#define LEAST_LEAVING (PIECE / 32)
#define LONGEST_PAUSE (250 * MILLISECOND)

extern const char __ehdr_start[] __attribute__((visibility("hidden"))),
    _end[] __attribute__((visibility("hidden")));

/* A device reads and writes such pages directly, and would go on with the old ones. */
atomic_bool has_pinned_pages;
atomic_bool has_moved;
bool may_tune_malloc; /* the user has not */

static uintptr_t hand; /* where the last move ended, as on a clock */
static struct {
  int64_t wanted, least, moved, deadline;
  Range within;
  uintptr_t least_share; /* a piece is moved if one page in so many would leave RAM */
  int page_map;
  bool has_failed, may_find_more;
} job;

static bool is_over(void) {
  return job.moved >= job.wanted || job.has_failed || (job.moved >= job.least && now() > job.deadline);
}

static bool is_present(uint64_t entry) { return entry >> PRESENT_BIT & 1; }

static bool would_leave_ram(uint64_t entry) {
  return is_present(entry) && !(entry >> FILE_BIT & 1) && (entry >> EXCLUSIVE_BIT & 1);
}

static void move_piece(Range piece, const uint64_t *entries) {
  hand = piece.end;
  self->seen_at = now(); /* or on a slow disk the family would take us for gone */
  /* Blank ends, as of a thread's stack, would only fill the disk with zeros. */
  while (piece.start < piece.end && !is_present(*entries)) piece.start += page_size, entries++;
  while (piece.start < piece.end && !is_present(entries[(piece.end - piece.start) / page_size - 1]))
    piece.end -= page_size;
  uintptr_t pages = (piece.end - piece.start) / page_size, leaving = 0;
  for (uintptr_t page = 0; page < pages; page++) leaving += would_leave_ram(entries[page]);
  Range own_image = {(uintptr_t)__ehdr_start, (uintptr_t)_end};
  if (leaving * page_size < LEAST_LEAVING || leaving * job.least_share < pages || overlap(piece, own_image))
    return;
  Range run = {piece.start, piece.start};
  for (uintptr_t page = 0; page <= pages && !job.has_failed; page++, run.end += page_size) {
    /* With its first page left as it is, glibc can't mremap a block, even in a realloc that we don't see. */
    bool is_anonymous = page < pages && is_present(entries[page]) && !(entries[page] >> FILE_BIT & 1);
    if (page < pages && !(is_anonymous && is_block_header((const uintptr_t *)run.end))) continue;
    job.has_failed = run.start < run.end && !store_written(run);
    run.start = run.end + page_size;
  }
  if (!job.has_failed) job.moved += (int64_t)(leaving * page_size);
}

static void move_from(const Mapping *mapping, void *unused) {
  static uint64_t entries[BATCH / 4096];
  (void)unused;
  bool is_snapshot = !mapping->is_shared && file_of(mapping);
  bool is_movable =
      is_snapshot || (is_anonymous(mapping) && !has_pinned_pages && size_of(mapping->range) >= LEAST_MAPPING);
  if (!is_movable || mapping->protection != READ_WRITE) return;
  Range whole = common(mapping->range, job.within);
  for (Range batch = {0, whole.start}; batch.end < whole.end && !is_over();) {
    batch = (Range){batch.end, MIN(whole.end, (batch.end & -PIECE) + BATCH)};
    if (read_page_map(job.page_map, batch, entries) * page_size != batch.end - batch.start) return;
    for (Range piece = {0, batch.start}; piece.end < batch.end && !is_over();) {
      piece = (Range){piece.end, MIN(batch.end, (piece.end & -PIECE) + PIECE)};
      move_piece(piece, entries + (piece.start - batch.start) / page_size);
    }
  }
}

static void find_device(const Mapping *mapping, void *found) {
  static const char *const devices[] = {
      "/dev/nvidia",          "/dev/kfd", "/dev/dri/", "/dev/dxg", "/dev/accel", "/dev/infiniband/",
      "anon_inode:[io_uring]"};
  for (size_t index = 0; index < COUNT(devices); index++)
    *(bool *)found |= !strncmp(mapping->name, devices[index], strlen(devices[index]));
}

/* A GPU's driver doesn't say which pages it has pinned, so its presence has to do. */
static bool may_have_pinned_pages(const char *status) {
  bool has_device = false;
  if (!each_mapping(find_device, &has_device) || has_device) return true;
  return read_kilobytes(status, "\nVmPin:") > 0;
}

static void move_some(void) {
  static const uintptr_t shares[] = {2, 32}; /* full pieces first, which cost the least disk */
  char status[4096];
  read_text("/proc/self/status", status, sizeof status);
  self->ram_peak = MAX(self->ram_peak, read_kilobytes(status, "\nRssAnon:")); /* it is at its highest now */
  has_pinned_pages = may_have_pinned_pages(status);
  if (has_stored) survey_store();
  job.page_map = open_for_reading("/proc/self/pagemap");
  job.deadline = now() + LONGEST_PAUSE;
  for (size_t round = 0; round < COUNT(shares); round++) {
    Range halves[] = {{hand, UINTPTR_MAX}, {0, hand}};
    job.least_share = shares[round];
    for (size_t half = 0; half < COUNT(halves) && !is_over(); half++) {
      job.within = halves[half];
      each_mapping(move_from, NULL);
    }
  }
  close_descriptor(job.page_map);
  job.may_find_more = job.has_failed ? was_disturbed() : is_over();
}

/* Take `wanted` bytes out of RAM, or what one pause allows, but no fewer than `least`. Return whether
 * another try could take more. */
bool move_to_disk(int64_t wanted, int64_t least) {
  /* Then a thread's heap never shrinks, after which calloc would count on zeros that a file doesn't give. */
  mallopt(M_TRIM_THRESHOLD, (int)(2 * LARGE));
  if (family->is_disk_full) tidy_store();
  lock_exclusive();
  job.wanted = wanted, job.least = least, job.moved = 0, job.has_failed = false,
  job.may_find_more = forks_under_way;
  end_lending();
  if (!job.may_find_more) run_while_paused(move_some);
  bool may_find_more = job.may_find_more;
  unlock();
  /* In the heap, freed blocks are used again and mappings merge. If it can't be moved, only new ones can. */
  if (may_tune_malloc) mallopt(M_MMAP_THRESHOLD, (int)(has_pinned_pages ? MIB : LARGE));
  has_moved = true;
  return may_find_more;
}
