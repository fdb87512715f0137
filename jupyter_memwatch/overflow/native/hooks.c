/* What every library calls in place of glibc. Our own calls still reach the originals.
 *
 * Every block stays one that glibc's free() understands, so free() and munmap() need no hook.
 */
#include "overflow.h"

#include <dlfcn.h>
#include <malloc.h>
#include <stdarg.h>

#define CALLER __builtin_return_address(0)
#define LEAST ((size_t)MIB / 8)    /* smaller requests are left to the mover */
#define LEAST_PLACED ((size_t)MIB) /* a block in a file of its own takes two mappings */
#define STRETCH (24 * MIB)

enum { IS_MAPPED = 2, IS_IN_A_THREADS_HEAP = 4 }; /* bits of the size word, just before a block */

typedef struct {
  size_t size, alignment;
  bool must_be_zero;
  const void *caller;
} Request;

/* How glibc heads a block that it mapped on its own. That differs between releases, so it is observed. */
static struct {
  bool is_known;
  uintptr_t offset, first_word, size_bias;
} header;

/* The volatile hides from the compiler that this reads outside the block. */
static uintptr_t word_before(const void *volatile block, int words) {
  return ((const uintptr_t *)block)[-words];
}
static uintptr_t size_word(const void *block) { return word_before(block, 1); }

static void observe_header(void) {
  for (size_t size = 8 * LARGE; size >= 2 * LEAST && !header.is_known; size /= 2) { /* under an rlimit */
    void *block = malloc(size - page_size / 2);
    if ((header.is_known = block && size_word(block) & IS_MAPPED)) {
      header.offset = (uintptr_t)block % page_size;
      header.first_word = word_before(block, 2);
      header.size_bias = size_word(block) - size;
    }
    free(block);
  }
}

bool is_block_header(const uintptr_t *page) {
  if (!header.is_known) return false;
  const uintptr_t *block = page + header.offset / sizeof *page;
  uintptr_t size = block[-1] - header.size_bias;
  return block[-2] == header.first_word && size % page_size == 0 && size - 1 < (uintptr_t)1 << 42;
}

/* These turn a refusal into an exception. Others abort, as Rust does, or crash. */
static bool survives_refusal(const void *caller) {
  static const char *const libraries[] = {
      "/_multiarray_umath.", "/libc10.so", "/libtensorflow_framework.",
      "/libarrow.so",        "/_imaging.", "/libffi",
  };
  Dl_info asker, python;
  if (!dladdr(caller, &asker)) return false;
  for (size_t index = 0; index < COUNT(libraries); index++)
    if (strstr(asker.dli_fname, libraries[index])) return true;
  return dladdr(dlsym(RTLD_DEFAULT, "PyMem_RawMalloc"), &python) && python.dli_fbase == asker.dli_fbase;
}

static bool refuse(Request request) {
  if (request.size < LARGE || !survives_refusal(request.caller)) return false;
  family->refused = (int64_t)request.size;
  return true;
}

static bool is_past(int64_t limit, size_t more) { return family_ram() + (int64_t)more > limit; }

/* Zeros are often barely written, so the guard waits to see. */
static bool guard_refuses(Request request, size_t more) {
  bool is_guarded = family->refuse_above && self == family->members && !request.must_be_zero;
  if (!is_guarded || more < LARGE || !is_past(family->refuse_above, more)) return false;
  malloc_trim(0); /* what has been freed may make the room */
  return is_past(family->refuse_above, more) && refuse(request);
}

static bool places_blocks(void) {
  return family->budget >= 0 && is_watched() && (!family->is_rescue || has_pinned_pages);
}

/* os.read asks for all that may come, and gives back what didn't, for each 64 KiB of a pipe. */
static atomic_size_t last_given_back;
static bool is_likely_idle(size_t size) { return last_given_back - size < (size_t)MIB; }

static bool try_to_place(Range range, bool must_be_zero) {
  lock_exclusive();
  if (has_stored && size_of(range) >= LARGE) survey_store(); /* or the peak would count freed blocks */
  end_lending();
  bool is_placed = store_blank(range, must_be_zero);
  unlock();
  return is_placed;
}

static bool place(Range range, bool must_be_zero) {
  bool is_placed = try_to_place(range, must_be_zero) || (tidy_store(), try_to_place(range, must_be_zero));
  family_ram();
  return is_placed;
}

/* Make a mapping that Linux would not grant as RAM. Its first `in_ram` bytes stay out of the file. */
static char *map_on_disk(size_t size, size_t in_ram, bool must_be_zero) {
  char *start = mmap(NULL, size, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return NULL;
  Range rest = {(uintptr_t)start + in_ram, (uintptr_t)start + size};
  if (!mprotect(start, in_ram, READ_WRITE) && place(rest, must_be_zero)) return start;
  munmap(start, size);
  return NULL;
}

static void *forge_block(Request request) {
  if (!header.is_known || request.alignment > page_size || request.size > PTRDIFF_MAX / 2) return NULL;
  size_t offset = MAX(header.offset, request.alignment),
         size = page_ceiling(offset + request.size + header.offset);
  char *start = map_on_disk(size, page_size, request.must_be_zero);
  if (!start) return NULL;
  uintptr_t *block = (uintptr_t *)(start + offset), shift = offset - header.offset;
  block[-2] = header.first_word + shift;
  block[-1] = size + header.size_bias - shift;
  return block;
}

/* Put a file behind the heap's next stretch, which costs a third of moving it later. We own the stretch
 * while that is done, so no thread needs to stop. */
static void extend_heap_on_disk(const void *latest) {
  Range stored;
  lock_shared();
  bool is_on_disk =
      find_stored((Range){page_ceiling((uintptr_t)latest), page_ceiling((uintptr_t)latest) + 1}, &stored);
  unlock();
  if (is_on_disk || !is_past(family->budget, STRETCH)) return;
  char *stretch = malloc(STRETCH);
  if (stretch && !(size_word(stretch) & IS_MAPPED)) {
    Range fresh = {page_ceiling((uintptr_t)stretch), page_floor((uintptr_t)stretch + STRETCH)};
    lock_shared();
    while (find_stored(fresh, &stored)) fresh.start = stored.end;
    unlock();
    if (size_of(fresh) >= MIB) try_to_place(fresh, false);
  }
  free(stretch);
}

/* Decide on a block that glibc has just granted, or failed to. */
static void *admit(void *block, Request request) {
  int saved = errno;
  if (block && !(size_word(block) & IS_MAPPED)) {
    if (has_moved && places_blocks() && !has_pinned_pages) extend_heap_on_disk(block);
  } else if (!block) {
    block = places_blocks() && !family->is_rescue ? forge_block(request) : NULL;
  } else if (guard_refuses(request, request.size)) {
    free(block), block = NULL;
  } else if (places_blocks() && request.size >= LEAST_PLACED && !is_likely_idle(request.size) &&
             is_past(family->budget, request.size)) {
    Range pages = {page_ceiling((uintptr_t)block), page_ceiling((uintptr_t)block + request.size)};
    bool has_no_room = !place(pages, request.must_be_zero) && family->is_disk_full && !family->is_rescue;
    if (has_no_room && refuse(request)) free(block), block = NULL;
  }
  errno = block ? saved : ENOMEM;
  return block;
}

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
  if (size < had / 16) last_given_back = had;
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
  request.size += more && more < had / 2 && size >= LEAST
                      ? had / 2 - more
                      : 0; /* so that growing by little steps seldom copies */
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
#define HOOK(name, function)                 \
  {                                          \
    #name, (void (*)(void))hooked_##function \
  }
  static const Hook hooks[] = {
      HOOK(realloc, realloc),
      HOOK(mremap, mremap),
      HOOK(madvise, madvise),
      HOOK(mmap, mmap),
      HOOK(mmap64, mmap),
      HOOK(malloc, malloc),
      HOOK(calloc, calloc),
      HOOK(memalign, memalign),
      HOOK(aligned_alloc, aligned_alloc),
      HOOK(posix_memalign, posix_memalign),
  };
  may_tune_malloc = !getenv("MALLOC_MMAP_THRESHOLD_");
  const char *obstacle = patch_libraries(hooks, COUNT(hooks));
  if (!obstacle) observe_header(), prepare_for_forks();
  return obstacle;
}
