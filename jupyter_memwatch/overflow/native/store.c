/* Puts files behind addresses, and keeps the list of those addresses.
 *
 * glibc unmaps memory without telling us. So /proc/self/maps is the truth, and between surveys the list may
 * have addresses that are ours no more.
 */
#include "overflow.h"

#include <pthread.h>

#define MOST_RANGES 65536
#define MOST_MAPPINGS 50000 /* Linux allows 65,530 by default, and the program needs some */

typedef struct {
  size_t count;
  struct {
    Range range;
    File *file;
  } items[MOST_RANGES];
} List;

atomic_bool has_stored;

static List lists[2], *stored = lists;
static size_t mapping_count;
static pthread_mutex_t tidying = PTHREAD_MUTEX_INITIALIZER; /* taken before the other lock */
static pthread_rwlock_t lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

void lock_shared(void) { pthread_rwlock_rdlock(&lock); }
void lock_exclusive(void) { pthread_rwlock_wrlock(&lock); }
void unlock(void) { pthread_rwlock_unlock(&lock); }

static size_t first_ending_after(uintptr_t address) {
  size_t low = 0, high = stored->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (stored->items[middle].range.end > address) high = middle;
    else low = middle + 1;
  }
  return low;
}

/* Find the first part of a range that may be in a file. */
bool find_stored(Range within, Range *found) {
  size_t index = first_ending_after(within.start);
  if (index == stored->count || !overlap(stored->items[index].range, within) || !size_of(within))
    return false;
  *found = common(stored->items[index].range, within);
  return true;
}

static void shift(size_t from, size_t to) {
  memmove(stored->items + to, stored->items + from, (stored->count - from) * sizeof *stored->items);
  stored->count += to - from;
}

static void count_bytes(const File *file, int64_t change) {
  if (file->descriptor >= 0) self->overflow += change;
}

void forget_stored(Range range) {
  for (Range part; stored->count < MOST_RANGES - 1 && find_stored(range, &part);) {
    size_t index = first_ending_after(part.start);
    Range whole = stored->items[index].range;
    count_bytes(stored->items[index].file, -size_of(part));
    shift(index, index + 1);
    stored->items[index].range = (Range){whole.start, part.start};
    stored->items[index + 1].range = (Range){part.end, whole.end};
    if (part.end == whole.end) shift(index + 2, index + 1);
    if (part.start == whole.start) shift(index + 1, index);
  }
}

static void note_stored(Range range, File *file) {
  forget_stored(range);
  size_t index = first_ending_after(range.start);
  if (index && stored->items[index - 1].file == file && stored->items[index - 1].range.end == range.start) {
    stored->items[index - 1].range.end = range.end;
  } else {
    shift(index, index + 1);
    stored->items[index].range = range, stored->items[index].file = file;
    mapping_count += 2;
  }
  count_bytes(file, size_of(range));
  if (self->other_files < 0) self->other_files = read_resident().files;
  has_stored = true;
}

/* Copy the list for Python. Return its length, which may be more than `most`. */
EXPORT size_t memwatch_ranges(Range *ranges, size_t most) {
  lock_shared();
  size_t count = stored->count;
  for (size_t index = 0; index < MIN(count, most); index++) ranges[index] = stored->items[index].range;
  unlock();
  return count;
}

static bool store(Range range, Content content) {
  for (Range part = {0, range.start}; part.end < range.end;) {
    part = (Range){part.end, MIN(range.end, part.end - part.end % WINDOW + WINDOW)};
    bool may_map = !forks_under_way && MAX(mapping_count, stored->count) < MOST_MAPPINGS;
    File *file = may_map ? writable_file(part.start) : NULL;
    if (!file) return false;
    file->held += size_of(part);
    if (!fill_file(file, part, content) || (content == AS_WRITTEN && was_disturbed())) return false;
    void *address = (void *)part.start;
    int flags = MAP_SHARED | MAP_FIXED;
    if (mmap(address, size_of(part), READ_WRITE, flags, file->descriptor, part.start % WINDOW) != address)
      return false;
    note_stored(part, file);
    file->mapped += size_of(part);
  }
  return true;
}

static bool note_outcome(bool is_stored) {
  if (!forks_under_way) family->is_disk_full = !is_stored;
  return is_stored;
}

/* Store pages that nobody has written yet. Those of a block that was just freed are used again. */
bool store_blank(Range range, bool must_be_zero) {
  return note_outcome(store(range, must_be_zero ? ZEROS : ANYTHING));
}

/* Store pages with their contents. No other thread may be running. */
bool store_written(Range range) {
  bool is_stored = store(range, AS_WRITTEN);
  return (is_stored || !was_disturbed()) && note_outcome(is_stored);
}

static void list_mapping(const Mapping *mapping, void *context) {
  List *list = context;
  File *file = file_of(mapping);
  mapping_count++;
  if (!file || list->count == MOST_RANGES) return;
  /* Linux shows a mapping again if it has grown since the last line. */
  uintptr_t start = MAX(mapping->range.start, list->count ? list->items[list->count - 1].range.end : 0);
  if (start >= mapping->range.end) return;
  list->items[list->count].range = (Range){start, mapping->range.end};
  list->items[list->count++].file = file;
}

/* Bring the list and the figure up to date. */
bool survey_store(void) {
  List *fresh = stored == lists ? lists + 1 : lists;
  fresh->count = mapping_count = 0;
  if (!each_mapping(list_mapping, fresh) || fresh->count == MOST_RANGES) return false;
  stored = fresh;
  int64_t total = 0;
  EACH_FILE (file) file->mapped = 0;
  for (size_t index = 0; index < stored->count; index++)
    stored->items[index].file->mapped += size_of(stored->items[index].range);
  EACH_FILE (file) total += file->descriptor >= 0 ? file->mapped : 0;
  self->overflow = total;
  if (!stored->count) self->other_files = -1;
  return true;
}

static size_t list_gaps(const File *file, Range *gaps) {
  size_t count = 0;
  uintptr_t from = 0;
  for (size_t index = 0; index < stored->count; index++) {
    if (stored->items[index].file != file) continue;
    Range range = stored->items[index].range;
    gaps[count++] = (Range){from, range.start % WINDOW};
    from = range.start % WINDOW + (range.end - range.start);
  }
  gaps[count++] = (Range){from, WINDOW};
  return count;
}

/* Dropping gigabytes takes long, and the mover can't wait. So let go of the lock, and keep the file from use.
 */
static void punch_gaps(File *file) {
  static Range gaps[MOST_RANGES];
  size_t count = list_gaps(file, gaps);
  file->held = file->mapped, file->is_being_tidied = true;
  unlock();
  for (size_t index = 0; index < count; index++) punch_file(file, gaps[index].start, size_of(gaps[index]));
  lock_exclusive();
  file->is_being_tidied = false;
}

/* Give the disk back what is no longer mapped. */
void tidy_store(void) {
  pthread_mutex_lock(&tidying);
  lock_exclusive();
  end_lending();
  if (survey_store()) {
    EACH_FILE (file) {
      if (file->held != file->mapped && !file->is_lent && is_open(file)) punch_gaps(file);
      if (file->mapped || forks_under_way) continue;
      if (is_open(file)) close_descriptor(file->descriptor);
      drop_witness(file);
      file->is_used = false;
    }
    bool is_any_left = false;
    EACH_FILE (file) is_any_left = true;
    has_stored = is_any_left;
  }
  unlock();
  pthread_mutex_unlock(&tidying);
}

/* In a child. Another of the parent's threads may have been changing the list, with the lock. */
void inherit_store(void) {
  lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  tidying = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  if (!has_stored) return;
  self->other_files = 0;
  survey_store();
}
