#include "cpu/base/host.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/base/system.h"

#ifdef __APPLE__
#include <sys/sysctl.h>

int32_t mpsx_cpu_core_count(void) {
    return (int32_t)mpsx_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

int32_t mpsx_cpu_core_quota(void) {
    return INT32_MAX;
}

int32_t mpsx_cpu_current_core(void) {
    return -1;
}

void mpsx_cpu_move_past_core(int32_t core, int32_t distance) {
    (void)core;
    (void)distance;
}

void mpsx_cpu_model_name(char *name, size_t size) {
    if (sysctlbyname("machdep.cpu.brand_string", name, &size, NULL, 0) != 0) {
        strcpy(name, "CPU");
    }
}

#else

int32_t mpsx_cpu_core_count(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0) {
        return CPU_COUNT(&allowed);
    }
    return (int32_t)mpsx_max(sysconf(_SC_NPROCESSORS_ONLN), 1);
}

int32_t mpsx_cpu_current_core(void) {
    return sched_getcpu();
}

void mpsx_cpu_move_past_core(int32_t core, int32_t distance) {
    cpu_set_t allowed, chosen;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || distance >= CPU_COUNT(&allowed)) {
        return;
    }
    while (distance > 0) {
        core = (core + 1) % CPU_SETSIZE;
        distance -= CPU_ISSET(core, &allowed) != 0;
    }
    if (core != sched_getcpu()) {
        CPU_ZERO(&chosen);
        CPU_SET(core, &chosen);
        sched_setaffinity(0, sizeof chosen, &chosen);
        sched_setaffinity(0, sizeof allowed, &allowed);
    }
}

/* Reads up to two numbers from one of a control group's files, and returns how many. */
static int read_numbers(const char *group, const char *name, int64_t *first, int64_t *second) {
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", group, name);
    FILE *file = fopen(path, "re");
    if (!file) {
        return 0;
    }
    int count = fscanf(file, "%" SCNd64 " %" SCNd64, first, second);
    fclose(file);
    return count;
}

static int64_t group_quota(const char *group) {
    int64_t time, period, unused;
    bool found = read_numbers(group, "cpu.max", &time, &period) == 2 ||
                 (read_numbers(group, "cpu.cfs_quota_us", &time, &unused) == 1 &&
                  read_numbers(group, "cpu.cfs_period_us", &period, &unused) == 1);
    return found && time > 0 && period > 0 ? mpsx_divide_up(time, period) : INT32_MAX;
}

int32_t mpsx_cpu_core_quota(void) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) {
        return INT32_MAX;
    }
    int64_t quota = INT32_MAX;
    char line[1024], group[PATH_MAX];
    while (fgets(line, sizeof line, file)) {
        /* A line is "id:controllers:path", with no controllers in version 2. */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *path = strsep(&rest, "\n");
        if (!path) {
            continue;
        }
        snprintf(group, sizeof group, "/sys/fs/cgroup/%s%s", controllers, path);
        /* Every ancestor's limit holds too. */
        for (char *slash; (slash = strrchr(group, '/')) >= group + strlen("/sys/fs/cgroup");) {
            quota = mpsx_min(quota, group_quota(group));
            *slash = '\0';
        }
    }
    fclose(file);
    return (int32_t)quota;
}

void mpsx_cpu_model_name(char *name, size_t size) {
    char line[256], model[128] = "CPU";
    FILE *file = fopen("/proc/cpuinfo", "re");
    if (file) {
        while (fgets(line, sizeof line, file) &&
               sscanf(line, "model name : %127[^\n]", model) < 1) {
        }
        fclose(file);
    }
    snprintf(name, size, "%s", model);
}

#endif
