/* Takes a pipeline's rows from complete to let out, and keeps its marks. */
#include "aggregate/pipeline_state.h"

void pipeline_give(pipeline *self, void **block) {
    if (*block)
        pool_give(pool_owns(&self->narrow, *block) ? &self->narrow : &self->wide, *block);
    *block = NULL;
}

static void find_least_mark(pipeline *self) {
    self->least_mark = UINT64_MAX;
    for (int i = 0; i < self->members; i++)
        self->least_mark = MIN(self->least_mark, self->lines[i].mark);
    for (int i = 0; i < self->members; i++)
        self->at_least_mark += self->lines[i].mark == self->least_mark;
    if (!self->parent)
        self->down_mark = self->least_mark;
    self->has_news = true;
}

void pipeline_note_mark(pipeline_line *line, uint64_t mark) {
    pipeline *self = line->pipeline;
    if (mark <= line->mark)
        return;
    bool was_least = line->mark == self->least_mark;
    line->mark = mark;
    if (line->is_parent) {
        self->down_mark = mark;
        self->has_news = true;
    } else if (was_least && --self->at_least_mark == 0) {
        find_least_mark(self);
    }
}

void pipeline_publish(pipeline *self, const agg_header *result) {
    pipeline_row *row = pipeline_row_of(self, self->published);
    for (int i = 0; i < self->members; i++) {
        agg_header *header = &pipeline_slot_of(&self->lines[i], self->published)->header;
        bool takes = header->takes == 1;
        *header = *result;
        header->takes = takes;
        header->bytes = takes ? result->bytes : 0;
        row->work += header->bytes;
    }
    row->unsent = self->members;
    self->published++;
    pipeline_count(&self->desk->operations, 1);
    if (result->streams)
        atomic_fetch_add_explicit(&self->desk->job->work, row->work, memory_order_relaxed);
}

/* In place where it can be: a copy then costs nothing, and a sum touches less memory. */
static void *find_output(pipeline *self) {
    uint32_t bytes = self->combiner.made.bytes;
    if (bytes == 0)
        return NULL;
    for (int i = 0; i < self->members; i++) {
        pipeline_slot *slot = pipeline_slot_of(&self->lines[i], self->combined);
        if (slot->header.bytes == bytes && (self->parent || !self->lines[i].is_lower)) {
            void *block = slot->block;
            slot->block = NULL;
            return block;
        }
    }
    return pool_take(self->parent ? &self->wide : &self->narrow);
}

static allfold_status prepare(pipeline *self, pipeline_row *row) {
    row->work = 0;
    for (int i = 0; i < self->members; i++) {
        const pipeline_slot *slot = pipeline_slot_of(&self->lines[i], self->combined);
        self->combiner.headers[i] = &slot->header;
        self->combiner.data[i] = slot->block;
        row->work += slot->header.bytes;
    }
    TRY(combiner_prepare(&self->combiner, self->members, (int)self->terms.ranks, !self->parent));
    if (self->combiner.made.bytes > self->terms.payload * (self->parent ? COMBINER_MOST_GROWTH : 1))
        return error_set(ALLFOLD_ERR_MISMATCH, "a result would be longer than the payload");
    return ALLFOLD_OK;
}

static void combine(pipeline *self) {
    pipeline_row *row = pipeline_row_of(self, self->combined);
    if (prepare(self, row) != ALLFOLD_OK) {
        self->is_disputed = true;
        pipeline_end(self, AGG_CAUSE_DISPUTE, "%s", allfold_last_error());
        return;
    }
    row->block = find_output(self);
    combiner_run(&self->combiner, row->block);
    for (int i = 0; i < self->members; i++) {
        pipeline_give(self, &pipeline_slot_of(&self->lines[i], self->combined)->block);
        self->missing += self->lines[i].heard == self->combined + 1;
    }
    if (self->parent) {
        pipeline_slot_of(self->parent, self->combined)->header = self->combiner.made;
        row->unsent = 1;
        self->has_news = true;
    } else {
        pipeline_publish(self, &self->combiner.made);
    }
    self->combined++;
}

static bool may_release(pipeline *self) {
    const agg_header *result = &pipeline_slot_of(self->lines, self->released)->header;
    return !result->streams || self->has_ended ||
           arbiter_admits(self->desk->arbiter, self->desk->job, self->parent ? NULL : &self->calls,
                          result->call.sequence, pipeline_row_of(self, self->released)->work,
                          clock_now());
}

/* Long writes cost both ends far less for each byte. Results wait only while the next row is there
 * to be read, and never for so long that the members run out of credits. */
static bool is_worth_waiting(const pipeline *self) {
    uint64_t most = MIN((uint32_t)self->terms.poll_batch, self->advised.depth / 4);
    if (self->combined - self->flushed >= most || self->has_ended)
        return false;
    for (int i = 0; i < self->members; i++)
        if (self->lines[i].heard == self->combined && !self->lines[i].is_flowing)
            return false;
    return true;
}

static bool advance(pipeline *self, bool may_wait) {
    while (self->missing == 0 && !self->is_disputed)
        combine(self);
    for (; self->released < self->published && may_release(self); self->released++)
        self->has_news = true;
    if (self->has_news && !(may_wait && is_worth_waiting(self))) {
        for (int i = 0; i < self->count; i++)
            if (!self->lines[i].is_blocked)
                pipeline_write(&self->lines[i]);
        self->has_news = false;
        self->flushed = self->combined;
    }
    return self->released < self->published;
}

bool pipeline_advance(pipeline *self) {
    return advance(self, false);
}

bool pipeline_advance_lazily(pipeline *self) {
    return advance(self, true);
}
