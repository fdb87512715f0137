/* The files: nameless, private and sparse.
 *
 * A page's offset in its file is its address, within a window. So there is no space to manage, a few files
 * serve any number of blocks, and Linux merges neighbouring mappings.
 */
#include "overflow.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/statfs.h>

File files[1024], *files_end = files;

File *file_of(const Mapping *mapping) {
  if (mapping->inode && mapping->offset == mapping->range.start % WINDOW)
    EACH_FILE (file)
      if (file->inode == mapping->inode && file->device == mapping->device) return file;
  return NULL;
}

/* A program may close every descriptor, and then open a file of its own under our number. */
bool is_open(const File *file) {
  struct stat status;
  return !fstat(file->descriptor, &status) && status.st_ino == file->own_inode && !status.st_nlink;
}

static int open_nameless(void) {
  int descriptor =
      (int)syscall(SYS_openat, AT_FDCWD, family->folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor >= 0) return descriptor;
  static char path[sizeof family->folder + 64]; /* overlayfs had no O_TMPFILE before Linux 6.10 */
  snprintf(path, sizeof path, "%s/.memwatch-%d-%lld", family->folder, getpid(), (long long)now());
  descriptor = (int)syscall(SYS_openat, AT_FDCWD, path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
  if (descriptor >= 0) unlink(path);
  return descriptor;
}

static void learn_identity(const Mapping *mapping, void *sample) {
  if (mapping->range.start == ((Mapping *)sample)->range.start) *(Mapping *)sample = *mapping;
}

static File *new_file(uintptr_t window) {
  File *file = files;
  while (file < files_end && file->is_used) file++;
  int descriptor = file < files + COUNT(files) ? open_nameless() : -1;
  void *page = mmap(NULL, page_size, PROT_NONE, MAP_SHARED, descriptor, 0);
  Mapping sample = {.range.start = (uintptr_t)page};
  struct stat status;
  if (page != MAP_FAILED) each_mapping(learn_identity, &sample), munmap(page, page_size);
  if (!sample.inode || fstat(descriptor, &status)) return close_descriptor(descriptor), NULL;
  /* Linux uses an inode again, and a file that has gone may still be listed. */
  EACH_FILE (old)
    if (old->inode == sample.inode && old->device == sample.device) old->inode = 0;
  *file = (File){.is_used = true,
                 .folder_serial = family->folder_serial,
                 .descriptor = descriptor,
                 .own_inode = status.st_ino,
                 .device = sample.device,
                 .inode = sample.inode,
                 .window = window};
  files_end = MAX(files_end, file + 1);
  return file;
}

File *writable_file(uintptr_t address) {
  EACH_FILE (file) {
    bool is_free = !file->is_lent && !file->is_being_tidied && file->folder_serial == family->folder_serial;
    if (is_free && file->window == address / WINDOW && is_open(file)) return file;
  }
  return new_file(address / WINDOW);
}

static bool has_room(const File *file, int64_t size) {
  struct statfs disk;
  if (fstatfs(file->descriptor, &disk)) return false;
  return (int64_t)disk.f_bavail * disk.f_frsize - family->kept_free >= size;
}

static bool allocate(const File *file, int mode, uintptr_t offset, int64_t size) {
  long failed;
  while ((failed = syscall(SYS_fallocate, file->descriptor, mode, offset, size)) && errno == EINTR) {
  }
  return !failed;
}

bool punch_file(const File *file, uintptr_t offset, int64_t size) {
  return size <= 0 || allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

/* Take the room now. A write to a page that has none would be a SIGBUS on a full disk. */
bool fill_file(const File *file, Range range, Content content) {
  uintptr_t offset = range.start % WINDOW;
  int64_t size = size_of(range);
  if (!has_room(file, size)) return false;
  if (content == AS_WRITTEN)
    return syscall(SYS_pwrite64, file->descriptor, range.start, size, offset) == size;
  return (content == ANYTHING || punch_file(file, offset, size)) && allocate(file, 0, offset, size);
}
