/* Where the ranks of a job meet, and with which key: from the settings or from a unique id. */
#include "control/startup/venue.h"

#include <errno.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/status.h"
#include "control/startup/unique_id.h"
#include "net/socket.h"

static bool is_own_name(const char *host) {
    char own[256] = "";
    gethostname(own, sizeof own - 1);
    size_t length = strcspn(own, ".");
    bool short_form = !strchr(own, '.') || !strchr(host, '.');
    return strcasecmp(host, own) == 0 ||
           (short_form && strcspn(host, ".") == length && strncasecmp(host, own, length) == 0);
}

static allfold_status demand_secret(const venue *self) {
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "ALLFOLD_ADDR is %s, but a job with no secret is served only on loopback; set "
                     "ALLFOLD_TOKEN to the same random text on every rank",
                     self->name);
}

/* A link-local address that names no interface may lie behind any of this host's. */
static void add_address(venue *self, address added) {
    bool is_open = address_needs_scope(&added) && added.scope == 0;
    for (int i = 0; is_open && i < self->outlets.count; i++) {
        if (self->outlets.of[i].at.scope == 0)
            continue;
        added.scope = self->outlets.of[i].at.scope;
        address_list_add(&self->addresses, &added);
    }
    address_list_add(&self->addresses, &added);
}

static allfold_status take_addresses(venue *self, const address_list *found) {
    self->addresses.count = 0;
    for (int i = 0; i < found->count; i++) {
        address next = address_is_any(&found->of[i]) ? address_loopback(self->port) : found->of[i];
        if (!self->loopback_only || address_is_loopback(&next))
            add_address(self, next);
    }
    return self->addresses.count == 0 && !self->has_secret ? demand_secret(self) : ALLFOLD_OK;
}

allfold_status venue_refresh(venue *self) {
    if (!*self->host)
        return ALLFOLD_OK;
    address_list found = address_resolve(self->host, self->port, false);
    if (found.count == 0 && (is_own_name(self->host) || strcasecmp(self->host, "localhost") == 0))
        found = (address_list){{address_loopback(self->port)}, 1};
    return take_addresses(self, &found);
}

static allfold_status refuse_literal(const venue *self) {
    const char *scope = strchr(self->host, '%');
    if (scope && if_nametoindex(scope + 1) == 0)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "ALLFOLD_ADDR is %s, but this host has no interface %s; leave out %s, and "
                         "each is tried",
                         self->name, scope + 1, scope);
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "ALLFOLD_ADDR is %s, which is no IPv6 address with a port; write it as in "
                     "[fd00::1]:29400",
                     self->name);
}

/* Like read_id, it leaves the addresses that it has `found` to be taken. */
static allfold_status read_settings(const settings *values, venue *self, address_list *found) {
    const char *token = values->of[SETTING_TOKEN].text, *typed = values->of[SETTING_ADDR].text;
    int length = (int)(strrchr(typed, ':') - typed);
    int bracket = length >= 2 && typed[0] == '[' && typed[length - 1] == ']';
    snprintf(self->host, sizeof self->host, "%.*s", length - 2 * bracket, typed + bracket);
    snprintf(self->name, sizeof self->name, "%.*s", (int)sizeof self->name - 1, typed);
    self->port = (uint16_t)values->of[SETTING_ADDR].number;
    self->has_secret = *token != '\0';
    TRY(auth_key(token, strlen(token), &self->key));

    /* Any other name that resolves to loopback here may resolve to this host elsewhere. */
    address_list literal = address_resolve(self->host, self->port, true);
    self->loopback_only = !self->has_secret || strcasecmp(self->host, "localhost") == 0 ||
                          (literal.count > 0 && address_is_loopback(&literal.of[0]));
    if (literal.count == 0 && strchr(self->host, ':'))
        return refuse_literal(self);
    if (literal.count > 0)
        *self->host = '\0';
    *found = literal;
    return ALLFOLD_OK;
}

static allfold_status read_id(const allfold_unique_id *id, venue *self, address_list *found) {
    TRY(unique_id_read(id, &self->key, found));
    self->from_id = self->has_secret = true;
    self->port = found->of[0].port;
    snprintf(self->name, sizeof self->name, "%s", address_format(&found->of[0]).chars);
    return ALLFOLD_OK;
}

/* A sandbox may hide the interfaces. The way to the rendezvous is known without them. */
static allfold_status find_outlets(const char *filter, venue *self) {
    if (self->loopback_only && !*filter)
        return ALLFOLD_OK;
    self->stack = interface_stack();
    allfold_status status = interface_survey(filter, &self->outlets);
    self->is_filtered = *filter && self->has_secret;
    if (!self->has_secret)
        self->outlets.count = 0;
    return *filter ? status : ALLFOLD_OK;
}

allfold_status venue_find(const settings *values, const allfold_unique_id *id, venue *found) {
    venue self = {0};
    address_list given = {0};
    TRY(id ? read_id(id, &self, &given) : read_settings(values, &self, &given));
    TRY(find_outlets(values->of[SETTING_IFNAME].text, &self));
    TRY(*self.host ? venue_refresh(&self) : take_addresses(&self, &given));
    *found = self;
    return ALLFOLD_OK;
}

static int listen_at_port(venue *self) {
    address at = address_any(self->port), own = address_loopback(self->port);
    int fd = self->loopback_only ? -1 : socket_listen(&at);
    for (int i = 0; self->loopback_only && i < self->addresses.count; i++) {
        own = self->addresses.of[i];
        own.port = self->port;
        if ((fd = socket_listen(&own)) >= 0 || errno == EADDRINUSE)
            break;
    }
    self->addresses = (address_list){{own}, 1};
    *self->host = '\0';
    return fd;
}

int venue_listen(venue *self) {
    int fd = listen_at_port(self);
    for (; fd < 0 && errno == EADDRINUSE && self->spare_ports > 0; self->spare_ports--) {
        self->port++;
        fd = listen_at_port(self);
    }
    self->spare_ports = 0;
    return fd;
}
