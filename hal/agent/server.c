/* Frames on two descriptors. The thread that has read a request answers it, and another one reads
 * meanwhile: so runs overlap, a signal reaches a run, and a hang-up ends even a driver that hangs.
 */
#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "agent.h"

/* Some systems refuse to move more at once. */
enum { MOST_AT_ONCE = 1 << 30 };

static int stream_in, stream_out;
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER, writing = PTHREAD_MUTEX_INITIALIZER;
static atomic_int idle_threads = 1;

static bool transfer(int descriptor, void *data, size_t size, bool out) {
    for (char *at = data; size;) {
        const size_t most = size < MOST_AT_ONCE ? size : MOST_AT_ONCE;
        const ssize_t count = out ? write(descriptor, at, most) : read(descriptor, at, most);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return false;
        at += count;
        size -= (size_t)count;
    }
    return true;
}

bool send_frame(int output, uint64_t tag, const Writer *body) {
    FrameHeader header = {.tag = tag, .size = body->size, .check = ~(tag ^ body->size)};
    memcpy(header.magic, FRAME_MAGIC, sizeof header.magic);
    header.checksum = xxh64(body->data, body->size, tag);
    /* A pipe takes a short frame whole, whatever else is written to it. */
    char first[PIPE_BUF];
    const size_t room = sizeof first - sizeof header, part = body->size < room ? body->size : room;
    memcpy(first, &header, sizeof header);
    if (part)
        memcpy(first + sizeof header, body->data, part);
    pthread_mutex_lock(&writing);
    const bool sent =
        transfer(output, first, sizeof header + part, true) &&
        (part == body->size || transfer(output, body->data + part, body->size - part, true));
    pthread_mutex_unlock(&writing);
    return sent;
}

static _Noreturn void give_up(const char *reason) {
    fprintf(stderr, "nnhal-agent: %s\n", reason);
    _exit(EXIT_FAILURE);
}

static char *receive_frame(FrameHeader *header) {
    if (!transfer(stream_in, header, sizeof *header, false))
        _exit(EXIT_DISCONNECTED);
    if (memcmp(header->magic, FRAME_MAGIC, sizeof header->magic) ||
        header->check != ~(header->tag ^ header->size))
        _exit(EXIT_GARBLED);
    char *body = header->size < SIZE_MAX ? malloc(header->size + 1) : NULL;
    if (!body)
        give_up("there is no memory for a request");
    if (!transfer(stream_in, body, header->size, false))
        _exit(EXIT_DISCONNECTED);
    if (xxh64(body, header->size, header->tag) != header->checksum)
        _exit(EXIT_GARBLED);
    return body;
}

static _Noreturn void *work(void *unused) {
    (void)unused;
    for (;;) {
        FrameHeader header;
        pthread_mutex_lock(&reading);
        char *request = receive_frame(&header);
        if (!--idle_threads) {
            idle_threads++;
            if (!os_start_thread(work))
                give_up("cannot start a thread");
        }
        pthread_mutex_unlock(&reading);
        Writer reply = {0};
        answer((Bytes){request, header.size}, &reply);
        free(request);
        if (reply.out_of_memory)
            give_up("there is no memory for a reply");
        /* Before the host can send the next request, so that the threads do not grow in number. */
        idle_threads++;
        if (!send_frame(stream_out, header.tag, &reply))
            _exit(EXIT_DISCONNECTED);
        free(reply.data);
    }
}

void serve(int input, int output) {
    stream_in = input;
    stream_out = output;
    work(NULL);
}
