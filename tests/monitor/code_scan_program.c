/* code_scan_program ACTION [ARGUMENT]: does one thing for code_scan.sh, and exits with 0 if it
 * works. */
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdcountof.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

static constexpr long LENGTH = 4096;

static bool load_library(const char *path)
{
    void *handle = dlopen(path, RTLD_LAZY);

    return handle && dlclose(handle) == 0;
}

static bool load_in_new_namespace(const char *path)
{
    return dlmopen(LM_ID_NEWLM, path, RTLD_LAZY);
}

static void *map_anonymous(int protection)
{
    return mmap(nullptr, LENGTH, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static bool map_writable_code(const char *)
{
    return map_anonymous(PROT_READ | PROT_WRITE | PROT_EXEC) != MAP_FAILED;
}

static bool protect_as_code(const char *)
{
    return mprotect(map_anonymous(PROT_READ | PROT_WRITE), LENGTH, PROT_READ | PROT_EXEC) == 0;
}

static bool map_file_as_code(const char *path)
{
    return mmap(nullptr, LENGTH, PROT_READ | PROT_EXEC, MAP_PRIVATE, open(path, O_RDONLY), 0) !=
           MAP_FAILED;
}

static bool map_shared_code(const char *path)
{
    return mmap(nullptr, LENGTH, PROT_READ | PROT_EXEC, MAP_SHARED, open(path, O_RDONLY), 0) !=
           MAP_FAILED;
}

static bool attach_segment_as_code(const char *)
{
    int id = shmget(IPC_PRIVATE, LENGTH, 0700);
    bool is_attached = shmat(id, nullptr, SHM_EXEC) != MAP_FAILED;

    return shmctl(id, IPC_RMID, nullptr) == 0 && is_attached;
}

static bool create_io_uring(const char *)
{
    return syscall(SYS_io_uring_setup, 2, &(struct io_uring_params){}) >= 0;
}

static void *return_argument(void *argument)
{
    return argument;
}

static bool run_thread(const char *)
{
    pthread_t thread;

    return pthread_create(&thread, nullptr, return_argument, nullptr) == 0 &&
           pthread_join(thread, nullptr) == 0;
}

static void *expected_frame;
static volatile sig_atomic_t has_expected_frame;

static void check_backtrace(int)
{
    void *frames[32];

    /* NOLINTNEXTLINE(bugprone-signal-handler): the interrupted code holds no lock */
    for (int i = backtrace(frames, countof(frames)); i-- > 0;)
        has_expected_frame |= frames[i] == expected_frame;
}

/* A signal interrupts a wait in syscall(2), and its handler must find this function's caller. */
static bool unwind_from_futex_wait(const char *)
{
    int word = 0;

    check_backtrace(0); /* loads the unwinder */
    expected_frame = __builtin_return_address(0);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = check_backtrace}, nullptr);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200'000}, {0, 200'000}}, nullptr);
    has_expected_frame = false;
    syscall(SYS_futex, &word, FUTEX_WAIT, 0, nullptr);
    return has_expected_frame;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        bool (*run_action)(const char *argument);
    } actions[] = {
        {"load_library", load_library},
        {"load_in_new_namespace", load_in_new_namespace},
        {"map_writable_code", map_writable_code},
        {"protect_as_code", protect_as_code},
        {"map_file_as_code", map_file_as_code},
        {"map_shared_code", map_shared_code},
        {"attach_segment_as_code", attach_segment_as_code},
        {"create_io_uring", create_io_uring},
        {"run_thread", run_thread},
        {"unwind_from_futex_wait", unwind_from_futex_wait},
    };

    for (size_t i = 0; argc > 1 && i < countof(actions); i++)
        if (strcmp(argv[1], actions[i].name) == 0)
            return !actions[i].run_action(argv[2]);
    fputs("code_scan_program: the first argument is not the name of an action\n", stderr);
    return 2;
}
