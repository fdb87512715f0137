/* Threads allocate, resize, purge, free and fork at random, and check every word against a model.
 *   stress FOLDER SEED STEPS
 * The model of a block is one number for each page: its words hold that number plus their index, or zero.
 */
#include "overflow.h"

#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/shm.h>
#include <sys/wait.h>

#define THREADS 4
#define BLOCKS 12
#define MOST_BYTES (40 * MIB)
#define PAGE 4096
#define WORDS (PAGE / sizeof(uint64_t))
#define REQUIRE(condition) \
  if (!(condition)) fprintf(stderr, "line %d: %s (errno %d)\n", __LINE__, #condition, errno), _exit(1)

int memwatch_start(void);

typedef struct {
  uint64_t *words;
  size_t pages;
  bool is_mapped;
  uint32_t model[MOST_BYTES / PAGE];
} Block;

typedef struct {
  uint64_t random;
  Block blocks[BLOCKS];
} Worker;

static Worker workers[THREADS];
static Family *shared;
static int steps;
static atomic_int forks, signals_heard;

static uint64_t draw(Worker *worker, uint64_t below) {
  worker->random = worker->random * 6364136223846793005 + 1442695040888963407;
  return (worker->random >> 33) % below;
}

static size_t draw_pages(Worker *worker) {
  static const size_t most[] = {8, 64, 64, 512, 512, 1024, 2048};
  if (!draw(worker, 24)) return (LARGE + draw(worker, MOST_BYTES - LARGE)) / PAGE;
  return 1 + draw(worker, most[draw(worker, COUNT(most))]);
}

static void check(const Block *block) {
  for (size_t page = 0; page < block->pages; page++) {
    uint64_t wrong = 0, number = block->model[page], *words = block->words + page * WORDS;
    for (size_t word = 0; word < WORDS; word++) wrong |= words[word] ^ (number ? number + word : 0);
    REQUIRE(!wrong);
  }
}

static void write_pages(Worker *worker, Block *block, size_t first, size_t end) {
  for (size_t page = first; page < end; page++) {
    uint64_t number = block->model[page] = 1 + (uint32_t)draw(worker, 1 << 30),
             *words = block->words + page * WORDS;
    for (size_t word = 0; word < WORDS; word++) words[word] = number + word;
  }
}

static void allocate(Worker *worker, Block *block) {
  size_t size = (block->pages = draw_pages(worker)) * PAGE, alignment = (size_t)16 << draw(worker, 11);
  int way = (int)draw(worker, 6);
  block->is_mapped = way >= 4;
  if (way == 0) block->words = malloc(size);
  if (way == 1) block->words = calloc(block->pages, PAGE);
  if (way == 2) block->words = memalign(alignment, size);
  if (way == 3) REQUIRE(!posix_memalign((void **)&block->words, alignment, size));
  if (way >= 4) block->words = mmap(NULL, size, READ_WRITE, ANONYMOUS | (way == 5) * MAP_NORESERVE, -1, 0);
  REQUIRE(block->words && block->words != MAP_FAILED);
  REQUIRE(block->is_mapped || malloc_usable_size(block->words) >= size);
  REQUIRE((way != 2 && way != 3) || (uintptr_t)block->words % alignment == 0);
  memset(block->model, 0, sizeof block->model);
  if (way == 1 || block->is_mapped) check(block);
  if ((way != 1 && !block->is_mapped) || draw(worker, 4)) write_pages(worker, block, 0, block->pages);
}

static void resize(Worker *worker, Block *block) {
  size_t had = block->pages, pages = draw(worker, 2) ? draw_pages(worker) : MIN(had + 3, COUNT(block->model));
  block->words = block->is_mapped ? mremap(block->words, had * PAGE, pages * PAGE, MREMAP_MAYMOVE)
                                  : realloc(block->words, pages * PAGE);
  REQUIRE(block->words && block->words != MAP_FAILED);
  block->pages = pages;
  for (size_t page = had; page < pages; page++) block->model[page] = 0;
  if (!block->is_mapped) write_pages(worker, block, had, pages);
}

static void purge(Worker *worker, Block *block, size_t first, size_t end) {
  bool is_lazy = draw(worker, 2);
  REQUIRE(!madvise(block->words + first * WORDS, (end - first) * PAGE, is_lazy ? MADV_FREE : MADV_DONTNEED));
  for (size_t page = first; page < end; page++) block->model[page] = 0;
  if (is_lazy) write_pages(worker, block, first, end); /* until then, it may hold either */
}

static void release(Block *block) {
  if (!block->is_mapped) free(block->words);
  else REQUIRE(!munmap(block->words, block->pages * PAGE));
  block->words = NULL, block->pages = 0;
}

static void work(Worker *worker, int count, int depth);

/* Both sides go on changing everything, and each must see only its own changes. */
static void fork_and_work(Worker *worker, int depth) {
  pid_t child = fork();
  REQUIRE(child >= 0);
  if (!child) worker->random ^= 0x5555;
  work(worker, 12, depth + 1);
  if (!child) _exit(0);
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
  forks++;
}

static void work(Worker *worker, int count, int depth) {
  for (int step = 0; step < count; step++) {
    Block *block = &worker->blocks[draw(worker, BLOCKS)];
    if (!block->words) allocate(worker, block);
    size_t first = draw(worker, block->pages), end = first + 1 + draw(worker, block->pages - first);
    uint64_t action = draw(worker, 100);
    if (action < 35) write_pages(worker, block, first, end);
    else if (action < 55) resize(worker, block);
    else if (action < 75 && block->is_mapped) purge(worker, block, first, end);
    else if (action < 77) malloc_trim(0);
    else if (action < 79 && depth < 2) fork_and_work(worker, depth);
    check(block);
    if (action >= 85) release(block);
  }
  for (Block *block = worker->blocks; block < worker->blocks + BLOCKS; block++) check(block);
}

static void *run(void *worker) {
  sigset_t all;
  sigfillset(&all);
  if (worker == workers) pthread_sigmask(SIG_SETMASK, &all, NULL); /* as ZeroMQ's threads do */
  work(worker, steps, 0);
  return NULL;
}

static void hear(int number) { signals_heard += number == SIGUSR1; }

int main(int count, char **arguments) {
  REQUIRE(count == 4);
  steps = atoi(arguments[3]);
  shared = shmat(memwatch_start(), NULL, 0);
  REQUIRE(shared != (void *)-1);
  snprintf(shared->folder, sizeof shared->folder, "%s", arguments[1]);
  shared->budget = 8 * MIB;
  memwatch_watch();
  signal(SIGUSR1, hear);
  pthread_t threads[THREADS];
  for (int index = 0; index < THREADS; index++) {
    workers[index].random = (uint64_t)atoi(arguments[2]) * THREADS + (uint64_t)index;
    REQUIRE(!pthread_create(&threads[index], NULL, run, &workers[index]));
  }
  for (int sent = 1; sent <= 200; sent++) {
    kill(getpid(), SIGUSR1);
    while (signals_heard < sent) usleep(1000);
  }
  for (int index = 0; index < THREADS; index++) pthread_join(threads[index], NULL);
  printf("%lld %d\n", (long long)shared->members[0].overflow_peak, (int)forks);
}
