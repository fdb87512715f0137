/* The work that can wait a moment: tidying the files, and the dearer figures. */
#include "overflow.h"

#include <time.h>

#define SHARE 100 /* each chore gets one part in so many of the time */
#define SHORTEST_INTERVAL (200 * MILLISECOND)
#define LONGEST_INTERVAL (2000 * MILLISECOND)

typedef struct {
  int page_map;
  int64_t resident;
} FileCount;

static void count_other_file(const Mapping *mapping, void *context) {
  FileCount *count = context;
  uint64_t entries[4096];
  bool is_shared_memory = !strncmp(mapping->name, "/dev/", 5) || !strncmp(mapping->name, "/memfd:", 7);
  if (!mapping->inode || !mapping->protection || is_shared_memory || file_of(mapping)) return;
  for (Range part = {0, mapping->range.start}; part.end < mapping->range.end;) {
    part = (Range){part.end, MIN(mapping->range.end, part.end + COUNT(entries) * page_size)};
    for (size_t page = read_page_map(count->page_map, part, entries); page--;)
      count->resident +=
          (int64_t)((entries[page] >> PRESENT_BIT & entries[page] >> FILE_BIT & 1) * page_size);
  }
}

/* Linux counts resident overflow along with libraries and mapped files. This tells them apart. It takes
 * no lock, for which the mover would have to wait, so a file that is brand new may count once. */
static void count_other_files(void) {
  FileCount count = {open_for_reading("/proc/self/pagemap"), 0};
  if (each_mapping(count_other_file, &count) && self->other_files >= 0) self->other_files = count.resident;
  close_descriptor(count.page_map);
}

static int64_t thread_time(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

static void run_if_due(void (*chore)(void), int64_t *due) {
  if (now() < *due) return;
  int64_t began = thread_time();
  chore();
  *due = now() + MIN((thread_time() - began) * SHARE, LONGEST_INTERVAL);
}

void do_chores(void) {
  static int64_t review_due, tidying_due, count_due;
  nap(SHORTEST_INTERVAL); /* first, since most forks are gone by then */
  run_if_due(review_family, &review_due);
  if (has_stored) run_if_due(tidy_store, &tidying_due);
  if (has_stored) run_if_due(count_other_files, &count_due);
}
