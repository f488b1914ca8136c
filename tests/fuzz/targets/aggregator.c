/* The aggregation service: what callers with its secret say to it, and what a group's lines carry.
 * Both inputs are lists of moves, each followed by its bytes. */
#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "aggregate/aggregator.h"
#include "aggregate/pipeline.h"
#include "base/settings.h"
#include "control/connect/handshake.h"
#include "net/descriptor.h"
#include "net/socket.h"
#include "stage/stage.h"

enum { LINES = 6, PAYLOAD = 9000, DEPTH = 12, SEED_ROWS = 3, MOST_MOVES = 48 };

/* To a single group, a call queues a header and a body of zeros, which are read with the next move.
 */
typedef enum deed { DEED_SEND, DEED_HANG_UP, DEED_TICK, DEED_DRAIN, DEED_CALL, DEEDS } deed;

typedef struct move {
    uint8_t deed, line;
    uint16_t length;
} move;

static input take_move(input *moves, move *next) {
    input_take(moves, next, sizeof *next);
    next->deed %= DEEDS;
    next->line %= LINES;
    return input_cut(moves, next->length);
}

/* ---- Seeds ---- */

typedef struct script {
    uint8_t bytes[8192];
    size_t length;
} script;

static void add_move(script *self, deed what, int line, const void *bytes, size_t length) {
    move made = {(uint8_t)what, (uint8_t)line, (uint16_t)length};
    memcpy(self->bytes + self->length, &made, sizeof made);
    memcpy(self->bytes + self->length + sizeof made, bytes, length);
    self->length += sizeof made + length;
}

static void add_packet(script *self, int line, agg_kind kind, uint64_t number, uint32_t bytes) {
    struct {
        agg_header header;
        agg_reason body;
    } packet = {.header = {.kind = (uint8_t)kind,
                           .form = ALLFOLD_FORM_INPUT,
                           .takes = 1,
                           .streams = number > 0,
                           .bytes = bytes,
                           .number = number,
                           .mark = number,
                           .call = {.collective = ALLFOLD_ALLREDUCE, .dtype = ALLFOLD_BF16}}};
    bool is_large = bytes > sizeof packet.body;
    add_move(self, is_large ? DEED_CALL : DEED_SEND, line, &packet,
             sizeof packet.header + (is_large ? 0 : bytes));
}

static void add_rows(script *self, int lines, bool has_parent) {
    for (uint64_t row = 0; row < SEED_ROWS; row++) {
        for (int line = 0; line < lines; line++)
            add_packet(self, line, AGG_FRAGMENT, row, 8);
        if (has_parent)
            add_packet(self, lines, AGG_RESULT, row, 8);
    }
    add_move(self, DEED_TICK, 0, "", 0);
}

/* ---- One group ---- */

typedef struct workshop {
    pipeline_desk desk;
    pipeline *pipeline;
    int epoll, ends[LINES], count;
    int64_t now;
    size_t owed[LINES]; /* of the packet that is coming out */
    bool has_heard_end[LINES];
} workshop;

static uint32_t lease(pipeline_desk *desk, uint32_t rows) {
    (void)desk;
    return rows;
}

static void note_end(pipeline_desk *desk, const agg_reason *why) {
    (void)desk;
    REQUIRE(why->cause <= AGG_CAUSE_OTHER && is_printable(why->text));
}

/* Whatever goes in, whole packets come out, and none after the end. */
static bool check_output(workshop *self, int line) {
    static char body[4 * PAYLOAD];
    agg_header header;
    int fd = self->ends[line];
    if (self->owed[line] > 0) {
        ssize_t got = read(fd, body, self->owed[line]);
        self->owed[line] -= (size_t)MAX(got, 0);
        return got > 0;
    }
    if (recv(fd, &header, sizeof header, MSG_PEEK) != sizeof header)
        return false;
    REQUIRE(read(fd, &header, sizeof header) == sizeof header && !self->has_heard_end[line]);
    REQUIRE(header.kind >= AGG_FRAGMENT && header.kind <= AGG_YIELD);
    REQUIRE(header.bytes <= (header.kind == AGG_FRAGMENT ? sizeof body : PAYLOAD));
    self->owed[line] = header.bytes;
    self->has_heard_end[line] = header.kind == AGG_ENDED;
    return true;
}

__typeof__(epoll_wait) __real_epoll_wait;

static void settle(workshop *self) {
    struct epoll_event event;
    for (int turns = 0, moves = 1; moves > 0; turns++) {
        REQUIRE_THAT(turns < 10000, "the group spins");
        moves = __real_epoll_wait(self->epoll, &event, 1, 0);
        if (moves > 0)
            pipeline_serve(event.data.ptr, event.events);
        for (int line = 0; line < self->count; line++)
            moves += self->ends[line] >= 0 && check_output(self, line);
    }
}

static void queue_packet(int fd, input bytes) {
    static struct {
        agg_header header;
        char zeros[4 * PAYLOAD];
    } packet;
    input_take(&bytes, &packet.header, sizeof packet.header);
    send(fd, &packet, sizeof packet.header + MIN(packet.header.bytes, sizeof packet.zeros),
         MSG_NOSIGNAL);
}

static void play(workshop *self, move next, input bytes) {
    int *end = &self->ends[next.line % self->count];
    if (next.deed == DEED_HANG_UP) {
        descriptor_close(*end);
        *end = -1;
    } else if (next.deed == DEED_TICK) {
        self->now += PIPELINE_TICK << next.line;
        pipeline_tick(self->pipeline);
    } else if (next.deed == DEED_DRAIN) {
        self->desk.order = next.line % (PIPELINE_END_REPLACED + 1);
    } else if (*end >= 0 && next.deed == DEED_CALL) {
        queue_packet(*end, bytes);
        return;
    } else if (*end >= 0) {
        send(*end, bytes.bytes, bytes.length, MSG_NOSIGNAL);
    }
    settle(self);
}

static pipeline_terms choose_terms(uint8_t shape) {
    return (pipeline_terms){.members = 1 + shape % 4,
                            .per_line = 1 + shape / 4 % 2,
                            .has_parent = shape / 8 % 2,
                            .ranks = 4,
                            .payload = PAYLOAD,
                            .grant = {2, DEPTH, 1},
                            .slots = 2,
                            .most_depth = DEPTH,
                            .poll_batch = 4,
                            .beat_interval = 2 * PIPELINE_TICK,
                            .check_interval = PIPELINE_TICK,
                            .timeout = SECOND};
}

static void sow_packets(void) {
    for (uint8_t shape = 0; shape < 16; shape++) {
        pipeline_terms terms = choose_terms(shape);
        script seed = {{shape}, 1};
        int lines = pipeline_count_lines(&terms);
        add_rows(&seed, lines, terms.has_parent);
        for (int i = 0; i < 6 * lines; i++)
            add_packet(&seed, i % lines, AGG_FRAGMENT, SEED_ROWS + i / lines, PAYLOAD);
        add_move(&seed, DEED_TICK, 0, "", 0);
        if (terms.has_parent)
            add_packet(&seed, lines, AGG_GRANT, 0, sizeof(agg_grant));
        add_packet(&seed, lines, terms.has_parent ? AGG_DRAINING : AGG_BEAT, 4, 0);
        add_packet(&seed, 0, shape & 4 ? AGG_ENDED : AGG_BYE, 4,
                   shape & 4 ? sizeof(agg_reason) : 0);
        fuzz_seed(seed.bytes, seed.length);
    }
}

TARGET(agg_packets, sow_packets, 1500) {
    pipeline_terms terms = choose_terms(input_byte(&given));
    arbiter judge;
    claim job = {0};
    workshop self = {.desk = {.arbiter = &judge, .job = &job, .lease = lease, .ended = note_end},
                     .epoll = epoll_create1(0),
                     .count = pipeline_count_lines(&terms) + terms.has_parent};
    arbiter_open(&judge, SECOND);
    REQUIRE_OK(pipeline_create(&terms, &self.desk, &self.pipeline));
    for (int line = 0, pair[2]; line < self.count; line++) {
        REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair) == 0);
        pipeline_connect(self.pipeline, line, pair[0]);
        self.ends[line] = pair[1];
    }
    pipeline_start(self.pipeline, self.epoll, &self.now);
    for (move next; given.length > 0;) {
        input bytes = take_move(&given, &next);
        play(&self, next, bytes);
    }
    for (int line = 0; line < self.count; line++)
        play(&self, (move){DEED_HANG_UP, (uint8_t)line, 0}, given);
    REQUIRE(pipeline_is_finished(self.pipeline));
    pipeline_destroy(self.pipeline);
    close(self.epoll);
}

/* ---- The whole service ---- */

typedef struct caller {
    dial dial;
    int fd;
} caller;

/* The thread that drives groups ticks when a move says so. */
static int timer;

WRAP(int, timerfd_create, int clock, int flags) {
    (void)clock, (void)flags;
    return timer = eventfd(0, EFD_NONBLOCK);
}

static void note_answer(dial *attempt, dial_outcome outcome, channel *line) {
    REQUIRE(outcome == DIAL_ACCEPTED);
    CONTAINER_OF(attempt, caller, dial)->fd = channel_release(line);
}

static void call(caller *self, const address *at, input body) {
    auth_digest key;
    REQUIRE_OK(auth_key("", 0, &key));
    self->dial = (dial){.key = &key, .done = note_answer};
    loop_lock();
    dial_start(&self->dial, socket_dial(at), body.bytes, MIN(body.length, LONGEST_HELLO_BODY));
    while (self->dial.line)
        loop_wait();
    loop_unlock();
}

static void pass_time(int64_t duration) {
    eventfd_write(timer, 1);
    clock_sleep(duration);
}

static void act(aggregator *service, const address *at, caller *who, move next, input bytes) {
    if (next.deed == DEED_HANG_UP || next.deed == DEED_CALL) {
        descriptor_close(who->fd);
        who->fd = -1;
    }
    if (next.deed == DEED_CALL)
        call(who, at, bytes);
    else if (next.deed == DEED_SEND && who->fd >= 0)
        send(who->fd, bytes.bytes, bytes.length, MSG_NOSIGNAL);
    else if (next.deed == DEED_DRAIN)
        allfold_private_agg_drain(service, next.line * LOOP_TICK);
    pass_time(next.deed == DEED_TICK ? PIPELINE_TICK << next.line : MILLISECOND);
}

/* Once all have hung up, it must drain, and have been left with nothing. */
static void *serve_callers(void *argument) {
    input *moves = argument;
    aggregator *service;
    address at;
    agg_report report;
    caller callers[LINES];
    REQUIRE_OK(allfold_private_agg_start(
        &(aggregator_options){.listen = "127.0.0.1:0", .threads = 1}, &at, &service));
    for (int i = 0; i < LINES; i++)
        callers[i].fd = -1;
    for (int i = 0; i < MOST_MOVES && moves->length > 0; i++) {
        move next;
        input bytes = take_move(moves, &next);
        act(service, &at, &callers[next.line], next, bytes);
    }
    for (int i = 0; i < LINES; i++)
        descriptor_close(callers[i].fd);
    allfold_private_agg_drain(service, NEVER);
    do
        pass_time(PIPELINE_TICK);
    while (allfold_private_agg_tend(service));
    REQUIRE_OK(allfold_private_agg_inspect(address_format(&at).chars, SECOND, &report));
    REQUIRE(report.job_count + report.child_count == 0);
    REQUIRE(report.summary.memory.used == 0 && report.summary.descriptors.used == 0);
    allfold_private_agg_stop(service);
    return NULL;
}

static void add_hello(script *self, int line, uint32_t members, agg_span own) {
    agg_hello said = {.version = AGG_VERSION,
                      .ranks = members,
                      .members = members,
                      .scope = {0, own.count == 1 ? members : 0},
                      .own = own,
                      .wishes = {PAYLOAD, 2, DEPTH, .lock = (uint8_t)(members % 3)}};
    add_move(self, DEED_CALL, line, &said, sizeof said);
}

static void add_request(script *self, int line, agg_purpose purpose) {
    agg_request asked = {AGG_VERSION, purpose, address_loopback((uint16_t)line), {{0}}};
    auth_digest key;
    REQUIRE_OK(auth_key("", 0, &key));
    REQUIRE_OK(auth_sign(&key, &asked.at, sizeof asked.at, &asked.proof));
    add_move(self, DEED_CALL, line, &asked, sizeof asked);
}

static void sow_hellos(void) {
    script flat = {0}, tree = {0};
    for (uint32_t i = 0; i < 2; i++) {
        add_hello(&flat, (int)i, 2, (agg_span){i, 1});
        add_request(&tree, 4 + (int)i, AGG_ADOPT);
    }
    add_hello(&tree, 3, 64, (agg_span){0, 1});
    for (uint32_t i = 0; i < 2; i++)
        add_hello(&tree, (int)i, 64, (agg_span){32 * i, 32});
    script *both[] = {&flat, &tree};
    for (int i = 0; i < 2; i++) {
        add_rows(both[i], 2, false);
        add_request(both[i], 2, AGG_INSPECT);
        fuzz_seed(both[i]->bytes, both[i]->length);
    }
}

TARGET(agg_hellos, sow_hellos, 300) {
    meddler_reset(&(meddling){0});
    stage_run(serve_callers, &given);
}
