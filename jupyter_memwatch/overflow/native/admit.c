/* Decides on a new block: RAM, a file, or a refusal. */
#include "overflow.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <malloc.h>

#define STRETCH (24 * MIB)

/* Return who called C++'s `new (std::nothrow)`. It returns NULL as malloc does, so it can be refused. */
static const void *behind_nothrow_new(const void *caller) {
  void *frames[12];
  int count = backtrace(frames, COUNT(frames));
  for (int at = 0; at + 2 < count; at++) {
    Dl_info outer; /* the stack is: our hook, plain `new`, nothrow `new`, the library */
    if (frames[at] == caller && dladdr(frames[at + 1], &outer) && outer.dli_sname &&
        !strncmp(outer.dli_sname, "_Znw", 4) && strstr(outer.dli_sname, "nothrow_t"))
      return frames[at + 2];
  }
  return caller;
}

/* These turn a refusal into an exception. Others abort, as Rust does, or crash. */
static bool survives_refusal(const void *caller) {
  static const char *const libraries[] = {
      "/_multiarray_umath.", "/libc10.so", "/libtensorflow_framework.",
      "/libarrow.so",        "/_imaging.", "/libffi",
  };
  Dl_info asker, python;
  if (!dladdr(caller, &asker)) return false;
  if (strstr(asker.dli_fname, "/libstdc++") && !dladdr(behind_nothrow_new(caller), &asker)) return false;
  for (size_t index = 0; index < COUNT(libraries); index++)
    if (strstr(asker.dli_fname, libraries[index])) return true;
  return dladdr(dlsym(RTLD_DEFAULT, "PyMem_RawMalloc"), &python) && python.dli_fbase == asker.dli_fbase;
}

static bool refuse(Request request) {
  if (request.size < LARGE || !survives_refusal(request.caller)) return false;
  family->refused = (int64_t)request.size;
  return true;
}

bool is_past(int64_t limit, size_t more) { return family_ram() + (int64_t)more > limit; }

/* Zeros are often barely written, so the guard waits to see. */
bool guard_refuses(Request request, size_t more) {
  bool is_guarded = family->refuse_above && self == family->members && !request.must_be_zero;
  if (!is_guarded || more < LARGE || !is_past(family->refuse_above, more)) return false;
  malloc_trim(0); /* what has been freed may make the room */
  return is_past(family->refuse_above, more) && refuse(request);
}

bool places_blocks(void) {
  return family->budget >= 0 && is_watched() && (!family->is_rescue || has_pinned_pages);
}

/* os.read asks for all that may come, and gives back what didn't, for each 64 KiB of a pipe. */
static atomic_size_t last_given_back;
void note_given_back(size_t size) { last_given_back = size; }
static bool is_likely_idle(size_t size) { return last_given_back - size < (size_t)MIB; }

static bool try_to_place(Range range, bool must_be_zero) {
  lock_exclusive();
  if (has_stored && size_of(range) >= LARGE) survey_store(); /* or the peak would count freed blocks */
  end_lending();
  bool is_placed = store_blank(range, must_be_zero);
  unlock();
  return is_placed;
}

bool place(Range range, bool must_be_zero) {
  bool is_placed = try_to_place(range, must_be_zero) || (tidy_store(), try_to_place(range, must_be_zero));
  family_ram();
  return is_placed;
}

/* Make a mapping that Linux would not grant as RAM. Its first `in_ram` bytes stay out of the file. */
char *map_on_disk(size_t size, size_t in_ram, bool must_be_zero) {
  char *start = mmap(NULL, size, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return NULL;
  Range rest = {(uintptr_t)start + in_ram, (uintptr_t)start + size};
  if (!mprotect(start, in_ram, READ_WRITE) && place(rest, must_be_zero)) return start;
  munmap(start, size);
  return NULL;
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
void *admit(void *block, Request request) {
  int saved = errno;
  if (block && !(size_word(block) & IS_MAPPED)) {
    if (has_moved && places_blocks() && !has_pinned_pages) extend_heap_on_disk(block);
  } else if (!block) {
    if (places_blocks() && !family->is_rescue && !(block = forge_block(request)))
      family->refused = (int64_t)request.size;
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
