// Preloaded into a gateway that is being counted, so that a busy machine changes nothing it does.
//
// Its monotonic clock stands still until the driver moves it, so timers fire a fixed number of
// times. And a thread that the worker wakes goes on only once the worker is idle, so the two never
// race. The waiting here is all done with poll, which the driver leaves out of the counts.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND INT64_C(1000000000)
#define LOOK_MILLIS 20

static int (*real_clock_gettime)(clockid_t, struct timespec *);
static int (*real_epoll_wait)(int, struct epoll_event *, int, int);
static long (*real_syscall)(long, ...);

static int64_t started;
// Nanoseconds, in a file that the driver writes.
static const volatile int64_t *elapsed;
static atomic_bool worker_is_busy;
static _Thread_local int is_worker __attribute__((tls_model("initial-exec")));

static int64_t nanos(const struct timespec *time) { return time->tv_sec * SECOND + time->tv_nsec; }

__attribute__((constructor)) static void start(void) {
    real_clock_gettime = dlsym(RTLD_NEXT, "clock_gettime");
    real_epoll_wait = dlsym(RTLD_NEXT, "epoll_wait");
    real_syscall = dlsym(RTLD_NEXT, "syscall");

    struct timespec now;
    real_clock_gettime(CLOCK_MONOTONIC, &now);
    // The kernel times some waits by its own clock. From a day ahead, none of them ends in a run.
    started = (now.tv_sec + 24 * 60 * 60) * SECOND;
    int file = open(getenv("LOCKSTEP_CLOCK"), O_RDONLY);
    elapsed = mmap(NULL, sizeof *elapsed, PROT_READ, MAP_SHARED, file, 0);
    if (elapsed == MAP_FAILED) abort();
    close(file);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (!elapsed) start();
    if (clock != CLOCK_MONOTONIC) return real_clock_gettime(clock, time);
    int64_t now = started + *elapsed;
    *time = (struct timespec){now / SECOND, now % SECOND};
    return 0;
}

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *time, struct timespec *left) {
    (void)clock, (void)left;
    int64_t end = nanos(time) + (flags & TIMER_ABSTIME ? -started : *elapsed);
    while (*elapsed < end) poll(NULL, 0, LOOK_MILLIS);
    return 0;
}

int nanosleep(const struct timespec *time, struct timespec *left) {
    return clock_nanosleep(CLOCK_MONOTONIC, 0, time, left);
}

int epoll_wait(int epoll, struct epoll_event *events, int most, int millis) {
    is_worker = 1;
    if (millis != 0) {
        int64_t end = millis < 0 ? INT64_MAX : *elapsed + millis * (SECOND / 1000);
        struct pollfd ready = {.fd = epoll, .events = POLLIN};
        worker_is_busy = 0;
        while (*elapsed < end && poll(&ready, 1, LOOK_MILLIS) <= 0) {}
    }
    worker_is_busy = 1;
    return real_epoll_wait(epoll, events, most, 0);
}

// Rust's locks and parking_lot's reach futex through this.
long syscall(long number, ...) {
    if (!elapsed) start();
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (int index = 0; index < 6; index++) words[index] = va_arg(arguments, long);
    va_end(arguments);

    int operation = words[1] & FUTEX_CMD_MASK;
    int waits = number == SYS_futex && (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET);
    if (waits && is_worker) worker_is_busy = 0;
    long result = real_syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    if (waits && is_worker) worker_is_busy = 1;
    while (waits && !is_worker && worker_is_busy) poll(NULL, 0, 1);
    return result;
}
