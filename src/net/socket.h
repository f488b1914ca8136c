/* Opens stream sockets: TCP, and Unix ones with abstract names. All are non-blocking and tracked.
 * A function that returns a descriptor returns -1 and sets errno when it fails. */
#ifndef ALLFOLD_NET_SOCKET_H
#define ALLFOLD_NET_SOCKET_H

#include "base/status.h"
#include "net/address.h"

/* Port 0 takes any. */
int socket_listen(const address *at);

/* Listens at `at` on a free port of `range`, the number of ALLFOLD_PORT_RANGE or 0 for any, and
 * puts the port in `at`. It takes `spared`, which may be 0, only if no other is free. */
allfold_status socket_listen_within(int64_t range, int spared, address *at, int *fd);

/* Starts to connect. A failure may show only at the first read. */
int socket_dial(const address *to);

/* The same from an address of this host, and by an interface unless `device` is 0. */
int socket_dial_from(const address *from, unsigned device, const address *to);

/* Before Linux 5.7 this needs a privilege, and without it does nothing. */
void socket_bind_device(int fd, unsigned device);

int socket_listen_local(uint64_t name);
int socket_dial_local(uint64_t name);

/* At an abstract name that is spelled out. */
int socket_listen_named(const char *name);

int socket_accept(int listener);

/* This end's address, and the other's. */
address socket_address(int fd);
address socket_peer(int fd);

bool socket_is_connected(int fd);

/* Nanoseconds since the other host last acknowledged anything, which it does for a stopped process
 * too. */
int64_t socket_unanswered_for(int fd);

/* Whether the other host has long answered nothing of what it was sent. */
bool socket_is_silent(int fd);

/* Whether both ends of a connection are in one network stack. */
bool socket_is_looped(int fd);

/* For a connection that carries bursts and rests between them. Those measured slower under BBR, so
 * it is replaced; any other congestion control is the system's to choose. */
void socket_allow_bursts(int fd);

/* Whether an errno says that descriptors have run out. */
bool socket_is_exhausted(int cause);

/* Sets the last error to "cannot <action>" and errno's meaning, with the limit if that is it. */
#define socket_error(action) error_system("cannot %s", action)

#endif
