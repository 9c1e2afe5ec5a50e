/* All that depends on the operating system: exported symbols, aligned memory, threads, a clock, and what the
 * processor can do. The other files ask only which instruction set they are compiled for. */
#pragma once
#include <stdint.h>

#if defined(_WIN32)
#define NOMINMAX
#define NOGDI
#define WIN32_LEAN_AND_MEAN
#include <malloc.h>
#include <windows.h>
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#endif
#include <stdlib.h>

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

typedef void (*ThreadBody)(void);

#if defined(_WIN32)

#define EXPORT __declspec(dllexport)

static inline void *allocate_aligned(size_t alignment, size_t bytes) { return _aligned_malloc(bytes, alignment); }
static inline void free_aligned(void *memory) { _aligned_free(memory); }

typedef SRWLOCK Mutex;
typedef CONDITION_VARIABLE Condition;
#define NEW_MUTEX SRWLOCK_INIT
#define NEW_CONDITION CONDITION_VARIABLE_INIT

static inline void lock_mutex(Mutex *mutex) { AcquireSRWLockExclusive(mutex); }
static inline void unlock_mutex(Mutex *mutex) { ReleaseSRWLockExclusive(mutex); }
static inline void wait_on(Condition *signal, Mutex *mutex) { SleepConditionVariableSRW(signal, mutex, INFINITE, 0); }
static inline void wake_all(Condition *signal) { WakeAllConditionVariable(signal); }
static inline void yield_core(void) { SwitchToThread(); }
static inline void call_in_forked_children(void (*function)(void)) { (void)function; /* Windows does not fork */ }

static DWORD WINAPI enter_thread(void *body) {
    ((ThreadBody)body)();
    return 0;
}

/* Returns whether the thread started. Nobody waits for its end. */
static inline int start_thread(ThreadBody body) {
    const HANDLE thread = CreateThread(NULL, 0, enter_thread, (void *)body, 0, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

static inline int64_t microseconds(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (int64_t)(1e6 * ticks.QuadPart / per_second.QuadPart);
}

#else

#define EXPORT __attribute__((visibility("default")))

static inline void *allocate_aligned(size_t alignment, size_t bytes) {
    void *memory;
    return posix_memalign(&memory, alignment, bytes) ? NULL : memory;
}
static inline void free_aligned(void *memory) { free(memory); }

typedef pthread_mutex_t Mutex;
typedef pthread_cond_t Condition;
#define NEW_MUTEX PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER

static inline void lock_mutex(Mutex *mutex) { pthread_mutex_lock(mutex); }
static inline void unlock_mutex(Mutex *mutex) { pthread_mutex_unlock(mutex); }
static inline void wait_on(Condition *signal, Mutex *mutex) { pthread_cond_wait(signal, mutex); }
static inline void wake_all(Condition *signal) { pthread_cond_broadcast(signal); }
static inline void yield_core(void) { sched_yield(); }
static inline void call_in_forked_children(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

static void *enter_thread(void *body) {
    ((ThreadBody)body)();
    return NULL;
}

/* Returns whether the thread started. Nobody waits for its end, and it takes no signals, which are Python's. */
static inline int start_thread(ThreadBody body) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const int has_started = !pthread_create(&thread, NULL, enter_thread, (void *)body);
    if (has_started) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

static inline int64_t microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * (int64_t)1000000 + now.tv_nsec / 1000;
}

#endif

/* What the processor has, and the system keeps the registers of. It is filled as the library loads. */
static struct {
    int avx2, avx_vnni, avx512, avx512_vnni, amx, neon_dot_product;
} processor;

#if defined(__x86_64__)

typedef struct {
    unsigned eax, ebx, ecx, edx;
} Cpuid;

/* All zeros if the processor has no such leaf. */
static inline Cpuid read_cpuid(unsigned leaf, unsigned subleaf) {
    Cpuid answer = {0};
    __get_cpuid_count(leaf, subleaf, &answer.eax, &answer.ebx, &answer.ecx, &answer.edx);
    return answer;
}

static inline int has_bits(unsigned word, unsigned bits) { return (word & bits) == bits; }

__attribute__((constructor)) static void detect_processor(void) {
    enum { FMA = 1 << 12, OSXSAVE = 1 << 27 };                           /* leaf 1, ecx */
    enum { AVX2 = 1 << 5, AVX512F = 1 << 16, AVX512BW = 1 << 30 };       /* leaf 7, ebx */
    enum { AVX512_VNNI = 1 << 11 };                                      /* leaf 7, ecx */
    enum { AMX_BF16 = 1 << 22, AMX_TILE = 1 << 24, AMX_INT8 = 1 << 25 }; /* leaf 7, edx */
    enum { AVX_VNNI = 1 << 4, AVX512_BF16 = 1 << 5 };                    /* leaf 7.1, eax */
    enum { YMM_REGISTERS = 0x06, ZMM_REGISTERS = 0xe0 };                 /* XCR0 */
    if (!has_bits(read_cpuid(1, 0).ecx, FMA | OSXSAVE)) return;
    unsigned kept, unused;
    __asm__ volatile("xgetbv" : "=a"(kept), "=d"(unused) : "c"(0));
    const Cpuid features = read_cpuid(7, 0);
    const unsigned later_features = features.eax >= 1 ? read_cpuid(7, 1).eax : 0;
    processor.avx2 = has_bits(kept, YMM_REGISTERS) && has_bits(features.ebx, AVX2);
    processor.avx_vnni = has_bits(later_features, AVX_VNNI);
    processor.avx512 = processor.avx2 && has_bits(kept, ZMM_REGISTERS) && has_bits(features.ebx, AVX512F | AVX512BW);
    processor.avx512_vnni = has_bits(features.ecx, AVX512_VNNI);
    processor.amx = has_bits(features.edx, AMX_BF16 | AMX_TILE | AMX_INT8) && has_bits(later_features, AVX512_BF16);
}

#elif defined(__aarch64__)

__attribute__((constructor)) static void detect_processor(void) {
#if defined(__ARM_FEATURE_DOTPROD) /* as on every Apple processor */
    processor.neon_dot_product = 1;
#elif defined(__linux__)
    enum { ASIMDDP = 1 << 20 };
    processor.neon_dot_product = (getauxval(AT_HWCAP) & ASIMDDP) != 0;
#endif
}

#endif

/* Whether the system lets this process use AMX from now on. Only Linux is asked. */
static inline int is_amx_granted(void) {
#if defined(__linux__) && defined(__x86_64__)
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return processor.amx && !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
#else
    return 0;
#endif
}
