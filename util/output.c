#include "util/output.h"

#include "util/cancellation.h"
#include "util/sigpipe.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

int pc_write_text(int fd, const char *text)
{
    PC_DISABLE_CANCELLATION();
    struct pc_sigpipe_state sigpipe, sigxfsz;
    size_t length = strlen(text);

    pc_block_sigpipe(&sigpipe);
    pc_block_write_signal(SIGXFSZ, &sigxfsz);
    ssize_t written = TEMP_FAILURE_RETRY(write(fd, text, length));
    int ret = written < 0 ? -errno : (size_t)written < length ? -ENOSPC : 0;
    pc_restore_write_signal(&sigxfsz, ret == -EFBIG);
    pc_restore_sigpipe(&sigpipe, ret == -EPIPE);
    return ret;
}
