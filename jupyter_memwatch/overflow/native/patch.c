/* Leads every library to the hooks, in a running process.
 *
 * A library that is loaded has glibc's addresses in its slots, and those are overwritten. One that is
 * loaded later, or bound lazily, looks them up in glibc's table of symbols, and so that is changed too.
 */
#include "overflow.h"

#include <link.h>

#define MOST_HOOKS 16

typedef struct dl_phdr_info Object;

typedef struct {
  ElfW(Sym) * symbols;
  const char *names;
  const uint32_t *hashes;
  struct {
    const ElfW(Rela) * start;
    size_t size;
  } relocations[2];
} Tables;

static struct {
  const Hook *hooks;
  size_t count;
  uintptr_t originals[MOST_HOOKS];
  const char *obstacle;
} job;

static Tables tables_of(const Object *object) {
  Tables tables = {0};
  for (int index = 0; index < object->dlpi_phnum; index++) {
    if (object->dlpi_phdr[index].p_type != PT_DYNAMIC) continue;
    for (ElfW(Dyn) *entry = (void *)(object->dlpi_addr + object->dlpi_phdr[index].p_vaddr); entry->d_tag;
         entry++) {
      uintptr_t value = entry->d_un.d_val;
      void *address =
          (void *)(value < object->dlpi_addr ? object->dlpi_addr + value : value); /* as in the vDSO */
      switch (entry->d_tag) {
        case DT_SYMTAB: tables.symbols = address; break;
        case DT_STRTAB: tables.names = address; break;
        case DT_GNU_HASH: tables.hashes = address; break;
        case DT_RELA: tables.relocations[0].start = address; break;
        case DT_RELASZ: tables.relocations[0].size = value; break;
        case DT_JMPREL: tables.relocations[1].start = address; break;
        case DT_PLTRELSZ: tables.relocations[1].size = value; break;
      }
    }
  }
  return tables;
}

/* Look a name up in the GNU hash table. */
static ElfW(Sym) * definition_of(const Tables *tables, const char *name) {
  if (!tables->hashes) return NULL;
  uint32_t hash = 5381, bucket_count = tables->hashes[0], first = tables->hashes[1];
  for (const char *letter = name; *letter; letter++) hash = hash * 33 + (unsigned char)*letter;
  const uint32_t *buckets = tables->hashes + 4 + 2 * tables->hashes[2], *chains = buckets + bucket_count;
  for (uint32_t index = buckets[hash % bucket_count]; index && index >= first; index++) {
    ElfW(Sym) *symbol = tables->symbols + index;
    if (symbol->st_shndx != SHN_UNDEF && !strcmp(tables->names + symbol->st_name, name)) return symbol;
    if (chains[index - first] & 1) break;
  }
  return NULL;
}

static int protection_at(const Object *object, uintptr_t address) {
  int protection = PROT_NONE;
  for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
    uintptr_t start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
    if (part->p_type == PT_GNU_RELRO && address >= page_floor(start) && address < page_floor(end))
      return PROT_READ;
    if (part->p_type == PT_LOAD && address >= start && address < end)
      protection =
          PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) | (part->p_flags & PF_X ? PROT_EXEC : 0);
  }
  return protection;
}

static void overwrite(const Object *object, uintptr_t *word, uintptr_t value) {
  int protection = protection_at(object, (uintptr_t)word);
  void *page = (void *)page_floor((uintptr_t)word);
  if (mprotect(page, page_size, protection | PROT_WRITE)) {
    job.obstacle = "";
    return;
  }
  *word = value;
  mprotect(page, page_size, protection);
}

/* Objects come in the order of lookup, so the first to define malloc is the one that serves it. */
static int patch_symbols(Object *object, size_t size, void *unused) {
  (void)size, (void)unused;
  Tables tables = tables_of(object);
  if (!definition_of(&tables, "malloc")) return 0;
  if (!definition_of(&tables, "gnu_get_libc_version")) {
    job.obstacle = *object->dlpi_name ? object->dlpi_name : "the interpreter's own";
    return 1;
  }
  for (size_t index = 0; index < job.count && !job.obstacle; index++) {
    ElfW(Sym) *symbol = definition_of(&tables, job.hooks[index].name);
    job.originals[index] = object->dlpi_addr + symbol->st_value;
    overwrite(object, &symbol->st_value, (uintptr_t)job.hooks[index].function - object->dlpi_addr);
  }
  return 1;
}

static int patch_slots(Object *object, size_t size, void *unused) {
  (void)size, (void)unused;
  if (protection_at(object, (uintptr_t)&job) != PROT_NONE) return 0; /* this library */
  Tables tables = tables_of(object);
  for (size_t table = 0; table < COUNT(tables.relocations); table++) {
    for (size_t at = 0; at < tables.relocations[table].size / sizeof(ElfW(Rela)); at++) {
      const ElfW(Rela) *relocation = tables.relocations[table].start + at;
      uintptr_t *slot = (uintptr_t *)(object->dlpi_addr + relocation->r_offset);
      if (!ELF64_R_SYM(relocation->r_info) || (uintptr_t)slot % sizeof *slot) continue;
      for (size_t index = 0; index < job.count; index++)
        if (*slot == job.originals[index]) overwrite(object, slot, (uintptr_t)job.hooks[index].function);
    }
  }
  return 0;
}

/* Return NULL, or the allocator that is in use instead of glibc's, or "" if the system forbids the change. */
const char *patch_libraries(const Hook *hooks, size_t count) {
  job.hooks = hooks, job.count = count;
  dl_iterate_phdr(patch_symbols, NULL);
  if (!job.obstacle) dl_iterate_phdr(patch_slots, NULL);
  return job.obstacle;
}
