/* A test cluster of network namespaces, as docs/testing.md describes. It ends with the test.
 */
#ifndef ALLFOLD_TESTS_CLUSTER_H
#define ALLFOLD_TESTS_CLUSTER_H

#include <stdbool.h>
#include <stdint.h>

enum { CLUSTER_ALL = -1 };

/* Takes the options of ./dev cluster as a shell would, such as "--hosts 4 --rate 200Mbit,100Mbit",
 * or skips the test with the reason why there can be no cluster. It replaces an earlier one.
 * From then on, ranks_run puts rank r on host r / ranks_per_host (or host r), to meet at host0. */
void cluster_start(const char *options, ...) __attribute__((format(printf, 1, 2)));
void cluster_stop(void);

/* Moves the caller, which must have started no thread, to a host: its network, name and /sys.
 * Host h is "host<h>". On rail r it has eth<r>, with 10.9.<r>.<h+1> or fd09:0:0:<r>::<h+1>. */
void cluster_enter(int host);

/* A request such as "cut 0,1", "mend" or "rate 10Mbit rail 1", from any process or thread of the
 * test. It has taken effect on return. Gives the number in the answer: of connections, for reset.
 */
int cluster_ask(const char *request, ...) __attribute__((format(printf, 1, 2)));

/* Bytes so far. The host and the rail may be CLUSTER_ALL. */
uint64_t cluster_sent(int host, int rail);
uint64_t cluster_received(int host, int rail);

/* Runs a shell command on a host, such as "ip addr add ...". The test fails if that does. */
void cluster_shell(int host, const char *command, ...) __attribute__((format(printf, 2, 3)));

/* For ranks_run: whether a cluster has been started. */
bool cluster_is_up(void);

#endif
