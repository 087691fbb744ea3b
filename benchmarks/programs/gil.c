/* Counts how often the thread that is using the processor holds the GIL. gil.py builds and loads it. */
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>
#include <sys/time.h>

int PyGILState_Check(void);

atomic_long samples, held;

static void sample(int number) {
    samples += 1;
    held += PyGILState_Check();
}

/* Every so many microseconds of processor time, or never with 0. Linux interrupts the thread that is running. */
void sample_every(long microseconds) {
    struct sigaction action = {.sa_handler = sample, .sa_flags = SA_RESTART};
    struct itimerval timer = {{0, microseconds}, {0, microseconds}};
    sigaction(SIGPROF, &action, NULL);
    setitimer(ITIMER_PROF, &timer, NULL);
}
