/* What every library calls in place of glibc. Our own calls still reach the originals.
 *
 * Every block stays one that glibc's free() understands, so free() and munmap() need no hook.
 */
#include "overflow.h"

#include <malloc.h>
#include <stdarg.h>

#define CALLER __builtin_return_address(0)
static void *hooked_malloc(size_t size) {
  return size < LEAST ? malloc(size) : admit(malloc(size), (Request){size, 0, false, CALLER});
}

static void *hooked_calloc(size_t count, size_t each) {
  void *block = calloc(count, each);
  size_t size;
  if (__builtin_mul_overflow(count, each, &size)) return block;
  /* In case the program has let such heaps shrink again; see move_to_disk. */
  if (has_stored && block && size_word(block) & IS_IN_A_THREADS_HEAP) return memset(block, 0, size);
  return size < LEAST ? block : admit(block, (Request){size, 0, true, CALLER});
}

static void *admit_aligned(void *block, size_t alignment, size_t size, const void *caller) {
  if (size < LEAST || (!block && alignment & (alignment - 1))) return block;
  return admit(block, (Request){size, alignment, false, caller});
}

static void *hooked_memalign(size_t alignment, size_t size) {
  return admit_aligned(memalign(alignment, size), alignment, size, CALLER);
}

static void *hooked_aligned_alloc(size_t alignment, size_t size) {
  return admit_aligned(aligned_alloc(alignment, size), alignment, size, CALLER);
}

static int hooked_posix_memalign(void **result, size_t alignment, size_t size) {
  if (size < LEAST) return posix_memalign(result, alignment, size);
  void *block = NULL;
  if (posix_memalign(&block, alignment, size) == EINVAL) return EINVAL;
  if (!(block = admit_aligned(block, alignment, size, CALLER))) return ENOMEM;
  *result = block;
  return 0;
}

/* glibc resizes a mapped block with mremap, which would part a file's pages from their addresses. */
static void *hooked_realloc(void *block, size_t size) {
  Request request = {size, 0, false, CALLER};
  if (!block) return size < LEAST ? malloc(size) : admit(malloc(size), request);
  if (!size || size > PTRDIFF_MAX / 2 || (size < LARGE && !(size_word(block) & IS_MAPPED)))
    return realloc(block, size);
  size_t had = malloc_usable_size(block), more = size > had ? size - had : 0;
  if (size < had / 16) note_given_back(had);
  if (guard_refuses(request, more)) return errno = ENOMEM, NULL;
  Range stored;
  void *resized = NULL;
  lock_shared();
  bool is_stored = find_stored((Range){(uintptr_t)block, (uintptr_t)block + had}, &stored);
  bool would_overflow = more && size >= LARGE && places_blocks() && is_past(family->budget, more);
  if (!is_stored && !would_overflow) resized = realloc(block, size);
  unlock();
  if (resized || !(is_stored || places_blocks())) return resized;
  if (!more && size > had / 2) return block;
  /* Room to spare, so that growing by little steps seldom copies. */
  if (more && size >= LEAST) request.size = MAX(size, had + had / 2);
  if (!(resized = size < LEAST ? malloc(size) : admit(malloc(request.size), request)))
    return more ? NULL : block;
  memcpy(resized, block, MIN(size, had));
  free(block);
  return resized;
}

static void *hooked_mmap(void *address, size_t size, int protection, int flags, int descriptor,
                         off_t offset) {
  char *start = mmap(address, size, protection, flags, descriptor, offset);
  Range range = {(uintptr_t)start, (uintptr_t)start + page_ceiling(size)};
  int saved = errno;
  if ((flags & (MAP_TYPE | MAP_ANONYMOUS)) != ANONYMOUS) {
    /* These addresses may have been ours, and purging them now would lose the caller's file. */
    if (has_stored && start != MAP_FAILED) lock_exclusive(), forget_stored(range), unlock();
  } else if (size >= LEAST_PLACED && protection == READ_WRITE && (flags & ~MAP_NORESERVE) == ANONYMOUS &&
             places_blocks()) {
    /* An allocator may reserve far more than is in use. Then the mover is left to see what is written. */
    bool is_meant = has_pinned_pages || !(flags & MAP_NORESERVE) || (int64_t)size < self->overflow / 2;
    if (start == MAP_FAILED) {
      start = saved == ENOMEM ? map_on_disk(page_ceiling(size), 0, true) : NULL;
      start = start ? start : MAP_FAILED;
    } else if (is_meant && is_past(family->budget, size)) {
      place(range, true);
    }
  }
  errno = saved;
  return start;
}

typedef struct {
  Range range;
  int64_t plain;
} Coverage;

static void count_plain(const Mapping *mapping, void *context) {
  Coverage *coverage = context;
  bool is_plain = mapping->protection == READ_WRITE && (is_anonymous(mapping) || file_of(mapping));
  if (is_plain && overlap(mapping->range, coverage->range))
    coverage->plain += size_of(common(mapping->range, coverage->range));
}

static void *hooked_mremap(void *address, size_t had, size_t size, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
  va_end(rest);
  Coverage old = {{(uintptr_t)address, (uintptr_t)address + page_ceiling(had)}, 0};
  Range stored;
  lock_shared();
  bool may_copy = (size > had || target) && find_stored(old.range, &stored);
  void *start = may_copy ? MAP_FAILED : mremap(address, had, size, flags, target);
  /* Pages that have come back from a file may be a mapping of their own, and Linux resizes only one. */
  may_copy |= start == MAP_FAILED && errno == EFAULT;
  if (may_copy) each_mapping(count_plain, &old);
  /* As in hooked_mmap, the new addresses may have been ours. */
  bool is_list_stale = start != MAP_FAILED && (size > had || target) &&
                       find_stored((Range){(uintptr_t)start, (uintptr_t)start + size}, &stored);
  unlock();
  if (is_list_stale) lock_exclusive(), survey_store(), unlock();
  if (!may_copy) return start;
  if (!had || old.plain < size_of(old.range)) return errno = EFAULT, MAP_FAILED;
  if (!(flags & MREMAP_MAYMOVE)) return errno = ENOMEM, MAP_FAILED;
  start = hooked_mmap(target, size, READ_WRITE, ANONYMOUS | (target ? MAP_FIXED : 0), -1, 0);
  if (start != MAP_FAILED) memcpy(start, address, page_ceiling(MIN(had, size))), munmap(address, had);
  return start;
}

/* Give the zeros that the caller counts on. Small ranges stay in the file, or the mappings would multiply. */
static bool purge(Range range) {
  void *start = (void *)range.start;
  size_t size = range.end - range.start;
  if (size < 2 * LEAST && write_zeros(range)) return true;
  if (mmap(start, size, READ_WRITE, ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) != start)
    return write_zeros(range);
  forget_stored(range);
  return true;
}

static int hooked_madvise(void *address, size_t size, int advice) {
  bool is_purge = advice == MADV_DONTNEED || advice == MADV_FREE;
  if (!is_purge && advice != MADV_HUGEPAGE) return madvise(address, size, advice);
  /* Huge pages fill too fast for the mover, and in a file they make each fault read far more. */
  if (!is_purge && family->budget >= 0 && size >= LARGE && is_past(family->budget, size)) return 0;
  Range range = {(uintptr_t)address, (uintptr_t)address + page_ceiling(size)}, stored;
  lock_shared();
  bool is_stored = range.start % page_size == 0 && find_stored(range, &stored);
  int failed = is_stored ? 0 : madvise(address, size, advice);
  unlock();
  if (!is_stored || !is_purge) return failed;
  lock_exclusive();
  failed = madvise(address, size, MADV_DONTNEED);
  for (; !failed && find_stored(range, &stored); range.start = stored.end) failed = purge(stored) ? 0 : -1;
  unlock();
  return failed;
}

/* Return NULL, or what is in the way. */
const char *install_hooks(void) {
  typedef void (*Function)(void);
  static const Hook hooks[] = {
      {"realloc", (Function)hooked_realloc},
      {"mremap", (Function)hooked_mremap},
      {"madvise", (Function)hooked_madvise},
      {"mmap", (Function)hooked_mmap},
      {"mmap64", (Function)hooked_mmap},
      {"malloc", (Function)hooked_malloc},
      {"calloc", (Function)hooked_calloc},
      {"memalign", (Function)hooked_memalign},
      {"aligned_alloc", (Function)hooked_aligned_alloc},
      {"posix_memalign", (Function)hooked_posix_memalign},
  };
  may_tune_malloc = !getenv("MALLOC_MMAP_THRESHOLD_");
  const char *obstacle = patch_libraries(hooks, COUNT(hooks));
  if (!obstacle) observe_header(), prepare_for_forks();
  return obstacle;
}
