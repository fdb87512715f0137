/* Reads /proc and the clock, with no allocation. */
#include "overflow.h"

#include <sys/stat.h>
#include <time.h>

uintptr_t page_size;

static atomic_int statm = -1; /* kept open, since it is read every few milliseconds */
static _Atomic ino_t statm_inode;

int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000 * MILLISECOND + time.tv_nsec;
}

void nap(int64_t nanoseconds) {
  struct timespec time = {nanoseconds / (1000 * MILLISECOND), nanoseconds % (1000 * MILLISECOND)};
  syscall(SYS_nanosleep, &time, NULL);
}

int open_for_reading(const char *path) {
  return (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
}

void close_descriptor(int descriptor) { syscall(SYS_close, descriptor); }

bool read_start(int descriptor, char *text, size_t size) {
  long length = syscall(SYS_pread64, descriptor, text, size - 1, 0L);
  text[MAX(length, 0)] = '\0';
  return length > 0;
}

bool read_text(const char *path, char *text, size_t size) {
  int descriptor = open_for_reading(path);
  bool has_text = read_start(descriptor, text, size);
  close_descriptor(descriptor);
  return has_text;
}

/* Parse a number, and step past the character that ends it. */
static uint64_t take_number(const char **text, unsigned base) {
  uint64_t number = 0;
  for (char digit; (digit = *(*text)++);) {
    if (digit >= '0' && digit <= '9') number = number * base + (unsigned)(digit - '0');
    else if (digit >= 'a' && digit <= 'f') number = number * base + (unsigned)(digit - 'a' + 10);
    else return number;
  }
  --*text;
  return number;
}

/* Return the number that follows a label, or -1 if there is none. */
int64_t read_number(const char *text, const char *label) {
  if (!(text = strstr(text, label))) return -1;
  text += strlen(label);
  text += strspn(text, " \t");
  return (int64_t)take_number(&text, 10);
}

int64_t read_kilobytes(const char *text, const char *label) { return read_number(text, label) * 1024; }

static ino_t inode_of(int descriptor) {
  struct stat status;
  return fstat(descriptor, &status) || status.st_size ? 0 : status.st_ino;
}

/* A program may close every descriptor, and then open a file of its own under our number. */
static bool is_statm_open(void) { return statm_inode && inode_of(statm) == statm_inode; }

Resident read_resident(void) {
  char text[128];
  int descriptor = statm;
  if (!is_statm_open()) {
    statm = descriptor = open_for_reading("/proc/self/statm");
    statm_inode = inode_of(descriptor);
  }
  read_start(descriptor, text, sizeof text);
  const char *field = text;
  take_number(&field, 10);
  uint64_t all = take_number(&field, 10), files = take_number(&field, 10);
  return (Resident){(int64_t)((all - files) * page_size), (int64_t)(files * page_size)};
}

void close_statm(void) {
  if (is_statm_open()) close_descriptor(statm);
  statm_inode = 0;
}

static Mapping parse_mapping(const char *line) {
  Mapping mapping;
  mapping.range.start = take_number(&line, 16);
  mapping.range.end = take_number(&line, 16);
  mapping.protection =
      (line[0] == 'r') * PROT_READ | (line[1] == 'w') * PROT_WRITE | (line[2] == 'x') * PROT_EXEC;
  mapping.is_shared = line[3] == 's';
  line += sizeof "rw-p";
  mapping.offset = take_number(&line, 16);
  mapping.device = take_number(&line, 16) << 32;
  mapping.device |= take_number(&line, 16);
  mapping.inode = take_number(&line, 10);
  mapping.name = line + strspn(line, " ");
  return mapping;
}

/* Visit the mappings by rising address. Return whether all of them were read. */
bool each_mapping(void (*visit)(const Mapping *, void *), void *context) {
  char text[8192]; /* a line has one path in it */
  int descriptor = open_for_reading("/proc/self/maps");
  size_t kept = 0;
  long length;
  while ((length = syscall(SYS_read, descriptor, text + kept, sizeof text - kept)) > 0) {
    char *line = text, *end = text + kept + length;
    for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line))); line = newline + 1) {
      *newline = '\0';
      Mapping mapping = parse_mapping(line);
      visit(&mapping, context);
    }
    memmove(text, line, kept = (size_t)(end - line));
  }
  close_descriptor(descriptor);
  return length == 0 && kept == 0;
}

bool is_anonymous(const Mapping *mapping) {
  const char *name = mapping->name;
  return !mapping->is_shared && (!*name || !strcmp(name, "[heap]") || !strncmp(name, "[anon:", 6));
}

/* Fill in one entry for each page, and return how many were read. */
size_t read_page_map(int page_map, Range range, uint64_t *entries) {
  size_t size = (range.end - range.start) / page_size * sizeof *entries;
  long length = syscall(SYS_pread64, page_map, entries, size, range.start / page_size * sizeof *entries);
  return (size_t)MAX(length, 0) / sizeof *entries;
}

/* Unlike memset, this fails cleanly on pages that can't be written. */
bool write_zeros(Range range) {
  int zeros = open_for_reading("/dev/zero");
  for (long length = 1; range.start < range.end && length > 0; range.start += (uintptr_t)MAX(length, 0))
    length = syscall(SYS_read, zeros, range.start, range.end - range.start);
  close_descriptor(zeros);
  return range.start == range.end;
}
