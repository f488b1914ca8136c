/* Opens stream sockets: TCP, and Unix ones with abstract names. */
#include "net/socket.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/un.h>

#include "base/clock.h"
#include "base/status.h"
#include "base/text.h"
#include "base/util.h"
#include "net/descriptor.h"

static int open_stream(int family) {
    return descriptor_track(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static void set_option(int fd, int level, int option, int value) {
    setsockopt(fd, level, option, &value, sizeof value);
}

static int give_up(int fd) {
    descriptor_close(fd);
    return -1;
}

static int start_listening(int fd, const void *name, socklen_t length) {
    return bind(fd, name, length) == 0 && listen(fd, SOMAXCONN) == 0 ? fd : give_up(fd);
}

static int listen_exactly(const address *at) {
    struct sockaddr_storage name;
    socklen_t length = address_to_system(at, &name);
    int fd = open_stream(name.ss_family);
    if (fd < 0)
        return -1;
    /* Not for port 0, which could then be given a port that a launcher holds. */
    if (at->port != 0)
        set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (name.ss_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0);
    return start_listening(fd, &name, length);
}

int socket_listen(const address *at) {
    int fd = listen_exactly(at);
    if (fd >= 0 || !address_is_any(at) || errno == EADDRINUSE)
        return fd;
    /* The host may have no IPv6. */
    address any_ipv4 = {.bytes = {[10] = 0xff, 0xff}, .port = at->port};
    return listen_exactly(&any_ipv4);
}

allfold_status socket_listen_within(int64_t range, int spared, address *at, int *fd) {
    int low = (int)(range >> 16), high = (int)(range & UINT16_MAX), ports = high - low + 1;
    /* Ranks that start together begin at different ports. */
    int first = (int)(hash_mix((uint64_t)clock_now()) % (unsigned)ports);
    if (low <= spared && spared <= high)
        first = spared - low + 1;
    address tried = *at;
    for (int i = 0; i < ports; i++) {
        tried.port = (uint16_t)(low + (first + i) % ports);
        int listener = socket_listen(&tried);
        if (listener >= 0) {
            at->port = socket_address(listener).port;
            *fd = listener;
            return ALLFOLD_OK;
        }
        if (range == 0 || (errno != EADDRINUSE && errno != EACCES))
            return socket_error("listen for other ranks");
    }
    return error_set(ALLFOLD_ERR_SYSTEM,
                     "no port of ALLFOLD_PORT_RANGE %d-%d is free; each communicator takes one for "
                     "each of a host's ranks",
                     low, high);
}

void socket_bind_device(int fd, unsigned device) {
    set_option(fd, SOL_SOCKET, SO_BINDTOIFINDEX, (int)device);
}

/* The port is left to connect, which can use one for many destinations. */
static bool bind_source(int fd, address from) {
    struct sockaddr_storage name;
    from.port = 0;
    socklen_t length = address_to_system(&from, &name);
    set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
    return bind(fd, (struct sockaddr *)&name, length) == 0;
}

int socket_dial(const address *to) {
    return socket_dial_from(NULL, 0, to);
}

int socket_dial_from(const address *from, unsigned device, const address *to) {
    struct sockaddr_storage name;
    socklen_t length = address_to_system(to, &name);
    int fd = open_stream(name.ss_family);
    if (fd < 0)
        return -1;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    /* So that this end's port, which the kernel picks, keeps no listener from starting. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
    if (device != 0)
        socket_bind_device(fd, device);
    if (from && !bind_source(fd, *from))
        return give_up(fd);
    if (connect(fd, (struct sockaddr *)&name, length) != 0 && errno != EINPROGRESS)
        return give_up(fd);
    /* With nobody listening, the kernel may pick the very port, and connect the socket to itself.
     */
    address own = socket_address(fd);
    if (!address_equal(&own, to))
        return fd;
    errno = ECONNREFUSED;
    return give_up(fd);
}

static socklen_t abstract_name(const char *name, struct sockaddr_un *system) {
    *system = (struct sockaddr_un){.sun_family = AF_UNIX};
    size_t length = strnlen(name, sizeof system->sun_path - 1);
    memcpy(system->sun_path + 1, name, length);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + length);
}

static text spell(uint64_t name) {
    text spelled = {0};
    text_add(&spelled, "allfold-%016" PRIx64, name);
    return spelled;
}

int socket_listen_named(const char *name) {
    struct sockaddr_un system;
    socklen_t length = abstract_name(name, &system);
    int fd = open_stream(AF_UNIX);
    return fd < 0 ? -1 : start_listening(fd, &system, length);
}

int socket_listen_local(uint64_t name) {
    return socket_listen_named(spell(name).chars);
}

int socket_dial_local(uint64_t name) {
    struct sockaddr_un system;
    socklen_t length = abstract_name(spell(name).chars, &system);
    int fd = open_stream(AF_UNIX);
    return fd < 0 || connect(fd, (struct sockaddr *)&system, length) == 0 ? fd : give_up(fd);
}

int socket_accept(int listener) {
    int fd = descriptor_track(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (fd >= 0)
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    return fd;
}

static address address_of_end(int fd, bool own) {
    struct sockaddr_storage storage = {0};
    struct sockaddr *name = (struct sockaddr *)&storage;
    socklen_t length = sizeof storage;
    address found = {0};
    if ((own ? getsockname(fd, name, &length) : getpeername(fd, name, &length)) == 0)
        address_from_system(name, &found);
    return found;
}

address socket_address(int fd) {
    return address_of_end(fd, true);
}

address socket_peer(int fd) {
    return address_of_end(fd, false);
}

bool socket_is_connected(int fd) {
    return socket_peer(fd).port != 0;
}

static struct tcp_info ask_tcp(int fd) {
    struct tcp_info state = {0};
    socklen_t length = sizeof state;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &state, &length);
    return state;
}

int64_t socket_unanswered_for(int fd) {
    return ask_tcp(fd).tcpi_last_ack_recv * MILLISECOND;
}

/* Three time-outs in a row take 1.4 s at least. A peer that only does not read still answers. */
bool socket_is_silent(int fd) {
    struct tcp_info state = ask_tcp(fd);
    return state.tcpi_retransmits >= 3 || state.tcpi_probes >= 3;
}

bool socket_is_looped(int fd) {
    address own = address_of_end(fd, true), other = address_of_end(fd, false);
    own.port = other.port;
    return address_is_loopback(&other) || address_equal(&own, &other);
}

static bool choose_congestion(int fd, const char *name) {
    return setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, (socklen_t)strlen(name)) == 0;
}

/* Every user may choose Reno. */
void socket_allow_bursts(int fd) {
    char name[16] = "";
    socklen_t length = sizeof name - 1;
    getsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, name, &length);
    if (socket_is_looped(fd) || (strncmp(name, "bbr", 3) == 0 && !choose_congestion(fd, "cubic")))
        choose_congestion(fd, "reno");
}

bool socket_is_exhausted(int cause) {
    return cause == EMFILE || cause == ENFILE;
}
