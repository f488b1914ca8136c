/* Sets the variables by which ranks find and trust each other. */
#ifndef ALLFOLD_CLI_LAUNCH_ENVIRONMENT_H
#define ALLFOLD_CLI_LAUNCH_ENVIRONMENT_H

#include "cli/cli.h"

/* Sets the size, a fresh token and a loopback address, whose port is held until the process ends.
 */
exit_code environment_prepare_job(int size);

exit_code environment_set_rank(int rank);

/* Sets a token for the ranks that another launcher is about to start, unless there is one. */
exit_code environment_prepare_for_launcher(void);

/* Makes this process's children load allfold's libnccl.so.2 in place of any other. */
exit_code environment_put_nccl_first(void);

/* Whether some launcher has started this process as a rank. */
bool environment_is_of_a_rank(void);

#endif
