/* A CUDA runtime with no card, on which the CUDA build of torch runs its real allocator.
 *
 * Device memory is address space that can't be touched, so 16 GB costs no RAM. Kernels do nothing,
 * and a copy to the host writes zeros. stand_in.py adds every other function, to return success.
 *
 *   CUDA_DOUBLE_BYTES    what the card has for allocations
 *   CUDA_DOUBLE_DEVICE   a file to open when the driver starts, as CUDA opens /dev/nvidia-uvm
 *   NVML_DOUBLE_STATE    kept up to date, for nvml_double.c
 */
#define _GNU_SOURCE
#include <cuda_runtime_api.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"

#define UUID "GPU-aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa"
#define CONTEXT 300000000ULL
#define MOST_PINNED (1ULL << 31)
enum { MAX_BLOCKS = 65536, OUT_OF_MEMORY = 2 };

typedef struct {
  char *start;
  size_t size;
  int is_pinned;
} Block;

static Block blocks[MAX_BLOCKS];
static int block_count;
static size_t used;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread cudaError_t last_error;

static size_t total(void) { return strtoull(getenv("CUDA_DOUBLE_BYTES"), NULL, 10); }

static void tell_nvml(void) {
  const char *path = getenv("NVML_DOUBLE_STATE");
  char draft[4096];
  snprintf(draft, sizeof draft, "%s.%d", path, getpid());
  FILE *file = fopen(draft, "we");
  fprintf(file, "gpu " UUID " %llu 0 %llu Stand-in\n", total() + CONTEXT, used + CONTEXT);
  fprintf(file, "proc " UUID " %d %llu\n", getpid(), used + CONTEXT);
  fclose(file);
  rename(draft, path);
}

static int take(size_t size) {
  pthread_mutex_lock(&lock);
  int fits = size <= total() - used;
  if (fits) used += size, tell_nvml();
  pthread_mutex_unlock(&lock);
  return fits;
}

static void give_back(size_t size) {
  pthread_mutex_lock(&lock);
  used -= size;
  tell_nvml();
  pthread_mutex_unlock(&lock);
}

static void *untouchable(size_t size) {
  return mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static void *remember(void *start, size_t size, int is_pinned) {
  pthread_mutex_lock(&lock);
  blocks[block_count++] = (Block){start, size, is_pinned};
  pthread_mutex_unlock(&lock);
  return start;
}

static Block find(const void *address, int forget) {
  Block found = {0};
  pthread_mutex_lock(&lock);
  for (int i = 0; i < block_count && !found.start; i++) {
    if ((size_t)((const char *)address - blocks[i].start) >= blocks[i].size) continue;
    found = blocks[i];
    if (forget) blocks[i] = blocks[--block_count];
  }
  pthread_mutex_unlock(&lock);
  return found;
}

/* Memory */

cudaError_t cudaMalloc(void **out, size_t size) {
  if (!take(size)) return last_error = cudaErrorMemoryAllocation;
  *out = remember(untouchable(size), size, 0);
  return cudaSuccess;
}

/* The driver's pinned memory is a shared mapping, resident from the start. */
cudaError_t cudaHostAlloc(void **out, size_t size, unsigned flags) {
  if (size > MOST_PINNED) return last_error = cudaErrorMemoryAllocation;
  int kind = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
  *out = remember(mmap(NULL, size, PROT_READ | PROT_WRITE, kind, -1, 0), size, 1);
  return cudaSuccess;
}

cudaError_t cudaFree(void *start) {
  Block block = find(start, 1);
  if (block.start) munmap(block.start, block.size);
  if (block.start && !block.is_pinned) give_back(block.size);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *start) { return cudaFree(start); }

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *all) {
  *all = total() + CONTEXT;
  *free_bytes = total() - used;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *out, const void *address) {
  Block block = find(address, 0);
  memset(out, 0, sizeof *out);
  if (block.start) out->type = block.is_pinned ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream) {
  if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size);
  return cudaSuccess;
}

/* Expandable segments, which torch reaches through the driver's entry points. */

static int reserve(void **out, size_t size) { return *out = untouchable(size), 0; }
static int create(unsigned long long *handle, size_t size) { return *handle = size, take(size) ? 0 : OUT_OF_MEMORY; }
static int release(unsigned long long handle) { return give_back(handle), 0; }
static int granularity(size_t *out) { return *out = 2 << 20, 0; }
static int no_attribute(int *out) { return *out = 0; }
static int error_text(int code, const char **out) { return *out = code == OUT_OF_MEMORY ? "out of memory" : "?", 0; }
static int succeed(void) { return 0; }
int cuCtxGetCurrent(void **out) { return *out = (void *)1, 0; }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
  static const struct {
    const char *name;
    void *function;
  } known[] = {
      {"cuMemAddressReserve", reserve},       {"cuMemCreate", create},
      {"cuMemRelease", release},              {"cuMemGetAllocationGranularity", granularity},
      {"cuDeviceGetAttribute", no_attribute}, {"cuGetErrorString", error_text},
      {"cuCtxGetCurrent", cuCtxGetCurrent},
  };
  *out = succeed;
  for (size_t i = 0; i < sizeof known / sizeof *known; i++)
    if (!strcmp(name, known[i].name)) *out = known[i].function;
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

/* The device */

static void start_driver(void) { open(getenv("CUDA_DOUBLE_DEVICE"), O_CREAT | O_RDWR | O_CLOEXEC, 0600); }

cudaError_t cudaGetDeviceCount(int *out) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_driver);
  return *out = 1, cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
  *out = (struct cudaDeviceProp){
      .name = "Stand-in",
      .major = 8,
      .totalGlobalMem = total() + CONTEXT,
      .multiProcessorCount = 40,
      .warpSize = 32,
      .maxThreadsPerBlock = 1024,
      .maxThreadsPerMultiProcessor = 2048,
      .maxBlocksPerMultiProcessor = 32,
      .maxThreadsDim = {1024, 1024, 64},
      .maxGridSize = {2147483647, 65535, 65535},
      .sharedMemPerBlock = 49152,
      .sharedMemPerBlockOptin = 163840,
      .sharedMemPerMultiprocessor = 167936,
      .regsPerBlock = 65536,
      .regsPerMultiprocessor = 65536,
      .l2CacheSize = 4 << 20,
  };
  memset(&out->uuid, 0xaa, sizeof out->uuid);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *out, enum cudaDeviceAttr attribute, int device) {
  switch (attribute) {
    case cudaDevAttrWarpSize: return *out = 32, cudaSuccess;
    case cudaDevAttrMultiProcessorCount: return *out = 40, cudaSuccess;
    case cudaDevAttrComputeCapabilityMajor: return *out = 8, cudaSuccess;
    case cudaDevAttrComputeCapabilityMinor: return *out = 0, cudaSuccess;
    default: return *out = 1024, cudaSuccess;
  }
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *out, const void *function) {
  *out = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .ptxVersion = 80, .binaryVersion = 80};
  return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
  cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetDevice(int *out) { return *out = 0, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int *out) { return *out = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaRuntimeGetVersion(int *out) { return *out = CUDART_VERSION, cudaSuccess; }
cudaError_t cudaDeviceGetPCIBusId(char *out, int size, int device) { return strcpy(out, "0000:01:00.0"), cudaSuccess; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *most) { return *least = 0, *most = -3, cudaSuccess; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *out) {
  return *out = cudaStreamCaptureStatusNone, cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *out, const void *function, int threads,
                                                                   size_t shared, unsigned flags) {
  return *out = 2, cudaSuccess;
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) { return *flags = 0, *is_active = 1, 0; }

/* cuBLAS */

int cublasCreate_v2(void **out) { return *out = malloc(8), 0; }
int cublasGetMathMode(void *handle, int *out) { return *out = 0; }

int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c, void *d,
                                   void *preference, int wanted, void *results, int *found) {
  return *found = 1, 0;
}
