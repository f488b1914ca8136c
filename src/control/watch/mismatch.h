/* How messages name a call. */
#ifndef ALLFOLD_CONTROL_WATCH_MISMATCH_H
#define ALLFOLD_CONTROL_WATCH_MISMATCH_H

#include "base/text.h"
#include "plan/signature.h"

/* Such as "allreduce #812". */
void mismatch_add_title(text *out, const signature *call);

/* Such as "allreduce #812 (512 x f32)". */
void mismatch_add_call(text *out, const signature *call);

#endif
