/* A newcomer's end of the door. Call these functions without the control lock. */
#ifndef ALLFOLD_CONTROL_JOIN_APPLICANT_H
#define ALLFOLD_CONTROL_JOIN_APPLICANT_H

#include "control/join/door.h"

typedef struct applicant applicant;

/* ALLFOLD_TIMEOUT starts to run. `values` outlive the applicant; `id` may be NULL. */
allfold_status applicant_open(const settings *values, const allfold_unique_id *id,
                              const application *who, applicant **opened);
void applicant_close(applicant *self);

/* Hangs up if it had been summoned before, and keeps trying until it is. */
allfold_status applicant_await_summons(applicant *self, summons *heard);

/* Fails once the keeper has called that off, has died, or has been silent for too long. */
allfold_status applicant_check(const applicant *self);

/* `heard` agrees with the summons. */
allfold_status applicant_await_admittance(applicant *self, admittance *heard);

#endif
