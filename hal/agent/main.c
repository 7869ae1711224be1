/* The driver runs in a child process. Its parent keeps what that prints off the connection, and
 * tells the host how it ended, which commands such as ssh do not pass on. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "agent.h"

enum { TAIL_SIZE = 600, POLL_MS = 100 };

static const char usage[] =
    "usage: nnhal-agent [LIBRARY]\n\n"
    "Serves a driver on its standard streams: the one in LIBRARY, or else one that is linked in.\n"
    "The host starts it: nnhal conform --remote 'ssh board nnhal-agent ./libdriver.so'\n";

static int fail(const char *what) {
    fprintf(stderr, "nnhal-agent: cannot %s: %s\n", what, strerror(errno));
    return EXIT_FAILURE;
}

/* A terminal would echo bytes, change them, and take some for signals. */
static bool make_raw(int descriptor, struct termios *before) {
    if (tcgetattr(descriptor, before))
        return false;
    struct termios raw = *before;
    cfmakeraw(&raw);
    raw.c_iflag &= ~(tcflag_t)IXOFF;
    return !tcsetattr(descriptor, TCSANOW, &raw);
}

static void greet(void) {
    uint8_t bytes[256];
    for (int i = 0; i < 256; i++)
        bytes[i] = (uint8_t)i;
    Writer body = {0};
    write_word(&body, PROTOCOL_VERSION);
    write_bytes(&body, bytes, sizeof bytes);
    send_frame(STDOUT_FILENO, TAG_GREETING, &body);
    free(body.data);
}

static _Noreturn void hold_driver(const int printed[2]) {
    const int input = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 3);
    const int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3);
    const int nothing = open("/dev/null", O_RDONLY);
    if (input < 0 || output < 0 || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
        dup2(printed[1], STDOUT_FILENO) < 0 || dup2(printed[1], STDERR_FILENO) < 0)
        _exit(fail("set up its streams"));
    close(nothing);
    close(printed[0]);
    close(printed[1]);
    setvbuf(stdout, NULL, _IOLBF, BUFSIZ);
    serve(input, output);
}

typedef struct Tail {
    char bytes[2 * TAIL_SIZE];
    size_t size;
} Tail;

/* False at the end of the stream, or if nothing comes in time. */
static bool read_more(int printed, Tail *tail, int milliseconds, bool *ended) {
    if (poll(&(struct pollfd){printed, POLLIN, 0}, 1, milliseconds) <= 0)
        return false;
    const ssize_t count = read(printed, tail->bytes + tail->size, TAIL_SIZE);
    *ended = count == 0;
    tail->size += count > 0 ? (size_t)count : 0;
    if (tail->size > TAIL_SIZE) {
        memmove(tail->bytes, tail->bytes + tail->size - TAIL_SIZE, TAIL_SIZE);
        tail->size = TAIL_SIZE;
    }
    return count > 0;
}

/* A process that the driver has started may keep the pipe open. */
static int wait_for(pid_t child, int printed, Tail *tail) {
    int status = 0;
    for (bool ended = false; waitpid(child, &status, ended ? 0 : WNOHANG) <= 0;)
        read_more(printed, tail, POLL_MS, &ended);
    bool ended;
    for (int i = 0; i < 1000 && read_more(printed, tail, 0, &ended); i++)
        continue;
    return status;
}

static void send_obituary(int status, const Tail *tail) {
    char end[NNHAL_MESSAGE_SIZE];
    if (WIFSIGNALED(status))
        snprintf(end, sizeof end, "died of signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else
        snprintf(end, sizeof end, "exited with status %d", WEXITSTATUS(status));
    Writer body = {0};
    write_word(&body, WIFEXITED(status) && WEXITSTATUS(status) == EXIT_GARBLED);
    write_text(&body, end);
    write_bytes(&body, tail->bytes, tail->size);
    send_frame(STDOUT_FILENO, TAG_OBITUARY, &body);
    free(body.data);
}

static int supervise(void) {
    int printed[2];
    if (pipe(printed))
        return fail("make a pipe");
    /* A linked driver's constructors may have printed. The host skips that, as it does a banner. */
    fflush(NULL);
    greet();
    const pid_t child = fork();
    if (child < 0)
        return fail("start a process");
    if (!child)
        hold_driver(printed);
    close(printed[1]);
    Tail tail = {.size = 0};
    const int status = wait_for(child, printed[0], &tail);
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_DISCONNECTED)
        return EXIT_SUCCESS;
    send_obituary(status, &tail);
    return EXIT_FAILURE;
}

int main(int count, char **arguments) {
#ifdef WITH_DRIVER
    linked_driver = nnhal_get_driver;
#endif
    driver_library = count > 1 ? arguments[1] : NULL;
    if (count > 2 || (driver_library ? driver_library[0] == '-' : !linked_driver)) {
        const bool asked = count == 2 && !strcmp(driver_library, "--help");
        fputs(usage, asked ? stdout : stderr);
        return asked ? EXIT_SUCCESS : 2;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    struct termios input, output;
    const bool raw_input = make_raw(STDIN_FILENO, &input);
    const bool raw_output = make_raw(STDOUT_FILENO, &output);
    const int status = supervise();
    if (raw_output)
        tcsetattr(STDOUT_FILENO, TCSADRAIN, &output);
    if (raw_input)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &input);
    /* Without the destructors of a linked driver, whose work was the child's. */
    _exit(status);
}
