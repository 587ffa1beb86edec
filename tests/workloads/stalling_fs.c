/* stalling_fs FILE MOUNTPOINT: a FUSE file system that holds FILE as "program". After SIGUSR1 it
 * answers nothing more. */
#define FUSE_USE_VERSION 31
#include <errno.h>
#include <fcntl.h>
#include <fuse3/fuse.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

static int source;

static void stall(int number) {
    for (;;)
        pause();
}

static int describe(const char *path, struct stat *status, struct fuse_file_info *file) {
    if (strcmp(path, "/") != 0)
        return strcmp(path, "/program") == 0 ? fstat(source, status) : -ENOENT;
    *status = (struct stat){.st_mode = S_IFDIR | 0755, .st_nlink = 2};
    return 0;
}

static int read_part(const char *path, char *into, size_t size, off_t offset,
                     struct fuse_file_info *file) {
    return (int)pread(source, into, size, offset);
}

int main(int argc, char **argv) {
    static const struct fuse_operations operations = {.getattr = describe, .read = read_part};
    if (argc < 3 || (source = open(argv[1], O_RDONLY)) < 0)
        return 1;
    signal(SIGUSR1, stall);
    char *arguments[] = {argv[0], "-f", "-s", "-oallow_other", argv[2], NULL};
    return fuse_main(5, arguments, &operations, NULL);
}
