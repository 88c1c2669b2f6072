// Preloaded into a broker, this moves its wall clock by the hours that the file `clock` in its working directory holds.

#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    FILE *file = result == 0 && clock == CLOCK_REALTIME ? fopen("clock", "r") : NULL;
    if (file) {
        long hours;
        if (fscanf(file, "%ld", &hours) == 1) time->tv_sec += hours * 3600;
        fclose(file);
    }
    return result;
}
