/* What we know of the blocks that glibc maps on their own. */
#include "overflow.h"

/* How glibc heads a block that it mapped on its own. That differs between releases, so it is observed. */
static struct {
  bool is_known;
  uintptr_t offset, first_word, size_bias;
} header;

void observe_header(void) {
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

/* Make a block that glibc could not, as one larger than RAM, and that its free() understands. */
void *forge_block(Request request) {
  if (!header.is_known || request.alignment > page_size || request.size > PTRDIFF_MAX / 2) return NULL;
  size_t offset = MAX(header.offset, request.alignment);
  size_t size = page_ceiling(offset + request.size + header.offset);
  char *start = map_on_disk(size, page_size, request.must_be_zero);
  if (!start) return NULL;
  uintptr_t *block = (uintptr_t *)(start + offset), shift = offset - header.offset;
  block[-2] = header.first_word + shift;
  block[-1] = size + header.size_bias - shift;
  return block;
}
