/* Makes a connection leave by a chosen NIC. */
#include "net/egress.h"

#include <errno.h>
#include <netinet/in.h>
#include <string.h>

#include <linux/rtnetlink.h>

#include "net/descriptor.h"
#include "net/socket.h"

typedef union route_message {
    struct nlmsghdr header;
    char bytes[1024];
} route_message;

static void add_attribute(route_message *query, unsigned short type, const void *value,
                          size_t length) {
    struct rtattr head = {(unsigned short)RTA_LENGTH(length), type};
    char *end = query->bytes + query->header.nlmsg_len;
    memcpy(end, &head, sizeof head);
    memcpy(end + sizeof head, value, length);
    query->header.nlmsg_len += RTA_SPACE(length);
}

static void add_address(route_message *query, unsigned short type, const address *value) {
    size_t skipped = address_is_ipv4(value) ? IPV4_PREFIX_BITS / 8 : 0;
    add_attribute(query, type, value->bytes + skipped, sizeof value->bytes - skipped);
}

static route_message start_query(const address *to, unsigned flags) {
    route_message query = {.bytes = {0}};
    struct rtmsg body = {.rtm_family = address_is_ipv4(to) ? AF_INET : AF_INET6,
                         .rtm_flags = flags};
    query.header.nlmsg_len = NLMSG_SPACE(sizeof body);
    query.header.nlmsg_type = RTM_GETROUTE;
    query.header.nlmsg_flags = NLM_F_REQUEST;
    memcpy(query.bytes + NLMSG_HDRLEN, &body, sizeof body);
    add_address(&query, RTA_DST, to);
    return query;
}

/* As `ip route get`. Returns the interface, 0 if the route has several, or -1 if there is none. */
static int ask_route(int fd, const route_message *query) {
    route_message answer;
    if (send(fd, query, query->header.nlmsg_len, 0) < 0)
        return -1;
    ssize_t length = recv(fd, &answer, sizeof answer, MSG_DONTWAIT);
    if (length < (ssize_t)NLMSG_HDRLEN || answer.header.nlmsg_type != RTM_NEWROUTE)
        return -1;
    int device = 0;
    struct rtattr head;
    for (size_t at = NLMSG_SPACE(sizeof(struct rtmsg));
         at + RTA_SPACE(sizeof device) <= (size_t)length; at += RTA_ALIGN(head.rta_len)) {
        memcpy(&head, answer.bytes + at, sizeof head);
        if (head.rta_type == RTA_OIF)
            memcpy(&device, answer.bytes + at + sizeof head, sizeof device);
        if (head.rta_len < sizeof head)
            break;
    }
    return device;
}

typedef enum steering { EGRESS_BY_SOURCE, EGRESS_BY_DEVICE, EGRESS_NO_ROUTE } steering;

/* A socket that is bound to a device hears only what arrives on it, so that is the last resort. */
static steering find_steering(const outlet *from, const address *to) {
    int fd = descriptor_track(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
    if (fd < 0)
        return EGRESS_BY_SOURCE;
    route_message by_source = start_query(to, 0);
    add_address(&by_source, RTA_SRC, &from->at);
    /* Without the flag, IPv4 would answer that every address is a neighbour on the device. */
    route_message by_device = start_query(to, RTM_F_FIB_MATCH);
    add_attribute(&by_device, RTA_OIF, &from->device, sizeof from->device);
    steering found = EGRESS_BY_SOURCE;
    if (ask_route(fd, &by_source) != (int)from->device)
        found = ask_route(fd, &by_device) < 0 ? EGRESS_NO_ROUTE : EGRESS_BY_DEVICE;
    descriptor_close(fd);
    return found;
}

int egress_dial(const outlet *from, const address *to) {
    steering how = find_steering(from, to);
    if (how != EGRESS_NO_ROUTE)
        return socket_dial_from(&from->at, how == EGRESS_BY_DEVICE ? from->device : 0, to);
    errno = ENETUNREACH;
    return -1;
}

/* The interface on which an accepted IPv4 connection came in, or 0. */
static unsigned find_arrival(int fd) {
    struct cmsghdr head;
    struct in_pktinfo where;
    char options[CMSG_SPACE(sizeof where)];
    socklen_t length = sizeof options;
    int on = 1;
    if (setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on) != 0 ||
        getsockopt(fd, IPPROTO_IP, IP_PKTOPTIONS, options, &length) != 0 || length < sizeof options)
        return 0;
    memcpy(&head, options, sizeof head);
    memcpy(&where, options + CMSG_LEN(0), sizeof where);
    return head.cmsg_type == IP_PKTINFO ? (unsigned)where.ipi_ifindex : 0;
}

/* By default every NIC answers ARP for all of its host's addresses, so IPv4 may come in on another
 * than the one that was meant. IPv6 does not. */
void egress_accepted(int fd, const outlet_list *own) {
    address here = socket_address(fd), there = socket_peer(fd);
    const outlet *by = outlet_find(own, &here);
    if (by && find_steering(by, &there) == EGRESS_BY_DEVICE &&
        (!address_is_ipv4(&here) || find_arrival(fd) == by->device))
        socket_bind_device(fd, by->device);
}
