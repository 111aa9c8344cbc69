#include "util/record_file.h"

#include "util/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/*
 * The wait for a lock is limited, since its holder may be a stopped process. The long timeout is
 * for a record that no later one makes up for.
 */
constexpr unsigned LOCK_RETRY_MS = 5;
constexpr unsigned SHORT_LOCK_TIMEOUT_MS = 1000;
constexpr unsigned LONG_LOCK_TIMEOUT_MS = 10'000;

/* Without O_NONBLOCK, opening a FIFO that has no reader would block. */
constexpr int OPEN_FLAGS = O_CLOEXEC | O_NOCTTY | O_NONBLOCK;

/* Returns 0, -ETIMEDOUT, or another negative errno if the file system has no locks. */
[[nodiscard]] static int lock_range(int fd, struct flock range, unsigned timeout_ms)
{
    range.l_type = F_WRLCK;
    for (unsigned waited_ms = 0; waited_ms < timeout_ms; waited_ms += LOCK_RETRY_MS) {
        if (fcntl(fd, F_OFD_SETLK, &range) == 0)
            return 0;
        if (errno != EAGAIN && errno != EACCES && errno != EINTR)
            return -errno;
        usleep(LOCK_RETRY_MS * 1000);
    }
    return -ETIMEDOUT;
}

/* Closing would not release the lock if a child that was forked meanwhile has the descriptor. */
static void unlock_file(int fd)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
}

/* A writer that was killed, or that could not remove a partial write, leaves such a line. */
static bool ends_with_partial_line(const char *path, off_t file_size)
{
    int fd = file_size > 0 ? open(path, O_RDONLY | OPEN_FLAGS) : -1;
    char last_byte;

    if (fd < 0)
        return false;

    bool is_partial = pread(fd, &last_byte, 1, file_size - 1) == 1 && last_byte != '\n';

    close(fd);
    return is_partial;
}

/*
 * Appends `text` to `path`, which is open as `fd`. Stores the offset after `text` in *end_offset,
 * or -1 if the file is not regular. After a lock timeout, it writes only if `is_required` is set.
 */
[[nodiscard]] static int append_text(int fd, const char *path, const char *text, bool is_required,
                                     off_t *end_offset)
{
    struct stat status;

    *end_offset = -1;
    if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return pc_write_text(fd, text);

    /*
     * NFS has no atomic append. Taking a lock also makes it fetch the file's current size. The
     * range has no end, so it excludes every other append, but not the overwriting of earlier
     * records.
     */
    int lock_error = lock_range(fd, (struct flock){.l_whence = SEEK_END},
                                is_required ? LONG_LOCK_TIMEOUT_MS : SHORT_LOCK_TIMEOUT_MS);

    if (lock_error == -ETIMEDOUT && !is_required)
        return lock_error;

    off_t old_size = lseek(fd, 0, SEEK_END);
    int ret = ends_with_partial_line(path, old_size) ? pc_write_text(fd, "\n") : 0;

    if (ret == 0)
        ret = pc_write_text(fd, text);
    *end_offset = lseek(fd, 0, SEEK_CUR);
    /* Without the lock, another process may have appended a record meanwhile. */
    if (ret < 0 && !lock_error && *end_offset > old_size && ftruncate(fd, old_size) < 0)
        ret = -errno;
    if (!lock_error)
        unlock_file(fd);
    return ret;
}

[[nodiscard]] static int append_to_path(const char *path, const char *text, bool is_required,
                                        off_t *end_offset)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | OPEN_FLAGS, 0666);

    if (fd < 0)
        return -errno;

    int ret = append_text(fd, path, text, is_required, end_offset);

    return close(fd) < 0 && ret == 0 ? -errno : ret;
}

int pc_append_record(const char *path, const char *text)
{
    return append_to_path(path, text, true, &(off_t){});
}

static bool is_same_file(int fd, const struct stat *expected)
{
    struct stat status;

    return fstat(fd, &status) == 0 && status.st_dev == expected->st_dev &&
           status.st_ino == expected->st_ino;
}

/* A program writes to its redirected output at its own offset, over whatever was appended there. */
static bool is_stream(const char *path)
{
    struct stat status;

    return stat(path, &status) == 0 &&
           (!S_ISREG(status.st_mode) || is_same_file(STDOUT_FILENO, &status) ||
            is_same_file(STDERR_FILENO, &status));
}

/* Writes `text` to `line`, with spaces before the newline so that its length is `length`. */
static void pad_line(char *line, const char *text, size_t length)
{
    size_t content_length = strlen(text) - 1;

    memset(mempcpy(line, text, content_length), ' ', length - content_length);
    line[length - 1] = '\n';
    line[length] = '\0';
}

int pc_reserve_record(const char *path, const char *text, size_t spare_size,
                      struct pc_record_slot *slot)
{
    if (is_stream(path))
        return -ESPIPE;

    size_t length = strlen(text) + spare_size;
    char *line = malloc(length + 1);
    off_t end_offset = -1;

    if (!line)
        return -ENOMEM;
    pad_line(line, text, length);

    int ret = append_to_path(path, line, false, &end_offset);

    if (ret < 0) {
        free(line);
        return ret;
    }
    free(slot->text);
    *slot = (struct pc_record_slot){line, end_offset - (off_t)length};
    return 0;
}

bool pc_replace_record(const char *path, const char *text, struct pc_record_slot *slot)
{
    if (!slot->text || strlen(text) > strlen(slot->text))
        return false;

    size_t length = strlen(slot->text);
    char *old_line = malloc(length);
    int fd = old_line ? open(path, O_RDWR | OPEN_FLAGS) : -1;
    /* Only this record is locked, so that the ranks of a large job do not wait for each other. */
    struct flock range = {.l_start = slot->offset, .l_len = (off_t)length};
    int lock_error = fd >= 0 ? lock_range(fd, range, SHORT_LOCK_TIMEOUT_MS) : -EBADF;
    /* The file may have been rotated or edited, and then has another record at the offset. */
    bool is_replaced = fd >= 0 && lock_error != -ETIMEDOUT &&
                       pread(fd, old_line, length, slot->offset) == (ssize_t)length &&
                       memcmp(old_line, slot->text, length) == 0 &&
                       lseek(fd, slot->offset, SEEK_SET) >= 0;

    if (is_replaced) {
        pad_line(slot->text, text, length);
        is_replaced = pc_write_text(fd, slot->text) == 0;
    }
    if (!lock_error)
        unlock_file(fd);
    free(old_line);
    return fd >= 0 && close(fd) == 0 && is_replaced;
}
