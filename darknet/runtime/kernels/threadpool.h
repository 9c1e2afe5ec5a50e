/* A pool of lasting threads, for processes that have no OpenMP threads of torch's to borrow.
 *
 * A caller posts a request with some seats, works on it itself, and then withdraws the seats that nobody took. Several
 * callers may do so at once: the pool grows to the most helpers that were ever wanted together. */
#pragma once
#include <stdatomic.h>
#include "vector.h"

/* Calls function(data) on up to that many threads, the caller's among them. It is the type of OpenMP's GOMP_parallel.
 */
typedef void (*Parallel)(void (*function)(void *), void *data, unsigned threads, unsigned flags);

enum { SPINS = 2000 }; /* a waiting thread keeps its core for this many pauses: some tens of microseconds */
enum { AWAKE_MICROSECONDS = 700 };

typedef struct Request {
    void (*function)(void *);
    void *data;
    int free_seats;
    atomic_int helpers_inside;
    struct Request *next;
} Request;

static struct {
    Mutex lock; /* guards all of this, and each request's seats */
    Condition posted;
    Request *requests;
    int helpers, helpers_wanted;
    atomic_int free_seats; /* of all requests; idle helpers watch it without the lock */
} thread_pool = {.lock = NEW_MUTEX, .posted = NEW_CONDITION};

INLINE void spin_pause(void) {
#if defined(__SSE2__)
    _mm_pause();
#endif
}

/* Waking a thread is slow, and a video's next request soon follows. So a helper stays awake for a moment. */
static Request *take_seat(void) {
    const i64 bedtime = microseconds() + AWAKE_MICROSECONDS;
    while (!atomic_load(&thread_pool.free_seats) && microseconds() < bedtime) spin_pause();
    lock_mutex(&thread_pool.lock);
    while (!thread_pool.free_seats) wait_on(&thread_pool.posted, &thread_pool.lock);
    Request *request = thread_pool.requests;
    while (!request->free_seats) request = request->next;
    request->free_seats--;
    request->helpers_inside++;
    thread_pool.free_seats--;
    unlock_mutex(&thread_pool.lock);
    return request;
}

static void help_for_ever(void) {
    for (;;) {
        Request *request = take_seat();
        request->function(request->data);
        request->helpers_inside--; /* from here on, the request may be gone */
    }
}

/* A forked child has none of the helpers, and nobody who would release the lock. */
static void reset_pool_after_fork(void) {
    thread_pool.lock = (Mutex)NEW_MUTEX;
    thread_pool.posted = (Condition)NEW_CONDITION;
    thread_pool.requests = NULL;
    thread_pool.helpers = 0;
    thread_pool.helpers_wanted = 0;
    thread_pool.free_seats = 0;
}

__attribute__((constructor)) static void register_fork_handler(void) { call_in_forked_children(reset_pool_after_fork); }

/* If the system refuses a thread, the work is done by fewer. */
static void start_missing_helpers(void) {
    while (thread_pool.helpers < thread_pool.helpers_wanted && start_thread(help_for_ever)) thread_pool.helpers++;
}

static void post_request(Request *request) {
    lock_mutex(&thread_pool.lock);
    request->next = thread_pool.requests;
    thread_pool.requests = request;
    thread_pool.free_seats += request->free_seats;
    thread_pool.helpers_wanted += request->free_seats;
    start_missing_helpers();
    wake_all(&thread_pool.posted);
    unlock_mutex(&thread_pool.lock);
}

static void withdraw_request(Request *request, int seats) {
    lock_mutex(&thread_pool.lock);
    Request **link = &thread_pool.requests;
    while (*link != request) link = &(*link)->next;
    *link = request->next;
    thread_pool.free_seats -= request->free_seats;
    thread_pool.helpers_wanted -= seats;
    unlock_mutex(&thread_pool.lock);
}

static void run_on_pool(void (*function)(void *), void *data, unsigned threads) {
    const int seats = (int)threads - 1;
    Request request = {.function = function, .data = data, .free_seats = seats};
    post_request(&request);
    function(data);
    withdraw_request(&request, seats);
    for (int spins = 0; request.helpers_inside; spins++) {
        if (spins > SPINS) yield_core();
        spin_pause();
    }
}
