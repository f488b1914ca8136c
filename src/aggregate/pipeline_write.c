/* Writes a line's packets, many to a system call. All lines send a result from the same block. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "aggregate/pipeline_state.h"

enum { MOST_PARTS = 64 };

typedef struct batch {
    struct iovec parts[MOST_PARTS];
    size_t count, bytes;
    size_t skipped; /* what is still to be left out, since it has been written */
} batch;

static uint64_t rows_for(const pipeline_line *line) {
    return line->is_parent ? line->pipeline->combined : line->pipeline->released;
}

static uint64_t mark_for(const pipeline_line *line) {
    return line->is_parent ? line->pipeline->least_mark : line->pipeline->down_mark;
}

static void choose_notice(pipeline_line *line) {
    const pipeline *self = line->pipeline;
    pipeline_notice *out = &line->out;
    bool has_rows = line->told < rows_for(line);
    /* Rows that the next pipeline_advance lets out must go before the end. */
    if (self->has_ended && !has_rows && self->released == self->published) {
        out->header = (agg_header){.kind = AGG_ENDED, .bytes = sizeof out->reason};
        out->reason = self->reason;
    } else if (line->owes_grant) {
        out->header = (agg_header){.kind = AGG_GRANT, .bytes = sizeof out->grant};
        out->grant = self->advised;
        line->owes_grant = false;
    } else if (line->owes_draining) {
        out->header = (agg_header){.kind = AGG_DRAINING};
        line->owes_draining = false;
    } else if (line->owes_yield) {
        out->header = (agg_header){.kind = AGG_YIELD};
        line->owes_yield = false;
    } else if (!has_rows && (line->owes_beat || line->told_mark < mark_for(line))) {
        out->header = (agg_header){.kind = AGG_BEAT};
    }
}

static void add_part(batch *list, void *start, size_t bytes) {
    size_t skipped = MIN(list->skipped, bytes);
    list->skipped -= skipped;
    if (bytes > skipped)
        list->parts[list->count++] = (struct iovec){(char *)start + skipped, bytes - skipped};
    list->bytes += bytes - skipped;
}

static void add_packet(pipeline_line *line, batch *list, agg_header *header, void *body) {
    if (list->skipped == 0)
        header->mark = line->told_mark = mark_for(line);
    add_part(list, header, sizeof *header);
    add_part(list, body, header->bytes);
}

static void fill(pipeline_line *line, batch *list) {
    list->count = list->bytes = 0;
    list->skipped = line->written;
    if (!line->out.header.kind && line->written == 0)
        choose_notice(line);
    if (line->out.header.kind)
        add_packet(line, list, &line->out.header, &line->out.reason);
    for (uint64_t row = line->told; row < rows_for(line) && list->count + 2 <= MOST_PARTS; row++)
        add_packet(line, list, &pipeline_slot_of(line, row)->header,
                   pipeline_row_of(line->pipeline, row)->block);
}

static void finish_packet(pipeline_line *line) {
    if (line->out.header.kind == AGG_ENDED) {
        shutdown(line->fd, SHUT_WR);
        line->is_shut = true;
    }
    if (line->out.header.kind) {
        line->out.header.kind = 0;
        return;
    }
    pipeline_row *row = pipeline_row_of(line->pipeline, line->told++);
    if (--row->unsent == 0)
        pipeline_give(line->pipeline, &row->block);
}

static void note_written(pipeline_line *line, size_t bytes) {
    line->told_at = *line->pipeline->now;
    line->owes_beat = false;
    pipeline_count(&line->pipeline->desk->sent, bytes);
    for (line->written += bytes; line->written > 0;) {
        const agg_header *first =
            line->out.header.kind ? &line->out.header : &pipeline_slot_of(line, line->told)->header;
        if (line->written < sizeof *first + first->bytes)
            return;
        line->written -= sizeof *first + first->bytes;
        finish_packet(line);
    }
}

/* Returns whether the socket is full. After an error the reader finds out why: a goodbye may still
 * be there to read. */
static bool write_all(pipeline_line *line) {
    batch list;
    while (!line->is_shut) {
        fill(line, &list);
        if (list.count == 0)
            break;
        struct msghdr message = {.msg_iov = list.parts, .msg_iovlen = list.count};
        ssize_t sent = sendmsg(line->fd, &message, MSG_NOSIGNAL);
        if (sent < 0) {
            line->is_shut = errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM;
            return !line->is_shut;
        }
        note_written(line, (size_t)sent);
        if ((size_t)sent < list.bytes)
            return true;
    }
    return false;
}

void pipeline_write(pipeline_line *line) {
    bool is_blocked = write_all(line);
    if (is_blocked == line->is_blocked)
        return;
    struct epoll_event event = {.events = EPOLLIN | (is_blocked ? EPOLLOUT : 0), .data.ptr = line};
    epoll_ctl(line->pipeline->epoll, EPOLL_CTL_MOD, line->fd, &event);
    line->is_blocked = is_blocked;
}
