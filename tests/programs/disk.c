// An LD_PRELOAD shim that simulates disk faults under SQLite. Each sync copies the file to
// NAME.synced, which is the content that would survive a power failure. While `disk_is_full` is
// set, a write that extends a file is truncated at the current size or fails with ENOSPC.
// If `writes_until_kill` is set to N, the process is killed halfway through its Nth write.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int disk_is_full;
int sync_count;
int writes_until_kill;

static void save_synced_copy(int fd) {
    char link[64], path[PATH_MAX] = "", temp_path[PATH_MAX + 16], copy_path[PATH_MAX + 16];
    char block[65536];
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0) abort();
    snprintf(temp_path, sizeof temp_path, "%s.tmp", path);
    snprintf(copy_path, sizeof copy_path, "%s.synced", path);
    int out = open(temp_path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    ssize_t size;
    for (off_t offset = 0; (size = pread(fd, block, sizeof block, offset)) > 0; offset += size)
        if (write(out, block, (size_t)size) != size) abort();
    if (close(out) != 0 || rename(temp_path, copy_path) != 0) abort();
}

int fsync(int fd) {
    save_synced_copy(fd);
    sync_count++;
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }

ssize_t pwrite64(int fd, const void *data, size_t size, off64_t offset) {
    struct stat status;
    if (writes_until_kill > 0 && --writes_until_kill == 0) {
        syscall(SYS_pwrite64, fd, data, size / 2, offset);
        raise(SIGKILL);
    }
    if (disk_is_full && fstat(fd, &status) == 0 && offset + (off64_t)size > status.st_size) {
        if (offset >= status.st_size) {
            errno = ENOSPC;
            return -1;
        }
        size = (size_t)(status.st_size - offset);
    }
    return syscall(SYS_pwrite64, fd, data, size, offset);
}

ssize_t pwrite(int fd, const void *data, size_t size, off_t offset) {
    return pwrite64(fd, data, size, offset);
}
