/* Names, rows and rails of imagined hosts. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/util.h"
#include "control/connect/rails.h"
#include "support/harness.h"

static void check_filter(const char *filter, const char *expected) {
    static const char *const names[] = {"lo", "eth1", "eth1:0", "eth10", "ib0", "docker0"};
    text passed = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (interface_passes(names[i], filter))
            text_add(&passed, "%s%s", passed.length ? " " : "", names[i]);
    CHECK_THAT(strcmp(passed.chars, expected) == 0, "\"%s\" passes: %s", filter, passed.chars);
}

TEST(a_filter_has_prefixes_whole_names_and_exclusions) {
    check_filter("", "lo eth1 eth1:0 eth10 ib0 docker0");
    check_filter("eth1", "eth1 eth1:0 eth10");
    check_filter(" ETH1 ,, ib\r\n", "eth1 eth1:0 eth10 ib0");
    check_filter("=eth1,ib", "eth1 eth1:0");
    check_filter("ib,=eth1", "eth1 eth1:0 ib0");
    check_filter("^docker,lo", "eth1 eth1:0 eth10 ib0");
    check_filter("^docker, ^lo", "eth1 eth1:0 eth10 ib0");
    check_filter("^=eth1,docker", "lo eth10 ib0 docker0");
    check_filter("eth,^=eth1", "eth10");
    check_filter("=eth10,ib0,^eth", "ib0");
    check_filter("=eth1000", "");
}

TEST(a_filter_may_have_wildcards_quotes_and_semicolons) {
    check_filter("eth*", "eth1 eth1:0 eth10");
    check_filter("^docker*,lo", "eth1 eth1:0 eth10 ib0");
    check_filter("=eth?,i[a-c]0", "eth1 eth1:0 ib0");
    check_filter("\"^docker; lo\"", "eth1 eth1:0 eth10 ib0");
    check_filter("'ib0'", "ib0");
    check_filter("^ = eth1", "lo eth10 ib0 docker0");
    check_filter("eth[", "");
}

/* From words such as "10.0.0.1/24@2:100", of NIC 2 and grade 100. A ! marks a spare one. */
static outlet_list imagine(const char *words) {
    outlet_list list = {0};
    while (*(words += strspn(words, " "))) {
        char name[64], *end = strchr(words, '/');
        bool is_spare = *words == '!';
        snprintf(name, sizeof name, "%.*s", (int)(end - words) - is_spare, words + is_spare);
        outlet next = {.at = address_resolve(name, 0, true).of[0]};
        next.prefix = (uint8_t)(strtol(end + 1, &end, 10) + (strchr(name, ':') ? 0 : 96));
        next.nic = (uint8_t)strtol(end + 1, &end, 10);
        next.grade = *end == ':' ? (uint8_t)strtol(end + 1, &end, 10) : 0;
        next.kind = is_spare ? OUTLET_SPARE : OUTLET_ORDINARY;
        list.of[list.count++] = next;
        words = end;
    }
    return list;
}

/* `expected` has the places of each rail's two addresses. */
static void check_rails(const char *low, const char *high, const char *expected) {
    outlet_list mine = imagine(low), theirs = imagine(high);
    rail_list rails = rails_pair(&mine, &theirs, true);
    text found = {0};
    for (int i = 0; i < rails.count; i++)
        text_add(&found, "%s%d-%d", i ? " " : "", rails.of[i].mine, rails.of[i].theirs);
    CHECK_THAT(strcmp(found.chars, expected) == 0, "%s and %s: %s", low, high, found.chars);
}

TEST(a_rail_is_a_pair_of_nics_however_many_addresses_they_have) {
    check_rails("10.0.0.1/24@0 10.0.1.1/24@0 fd00::1/64@0",
                "10.0.0.2/24@0 10.0.1.2/24@0 fd00::2/64@0", "0-0");
    check_rails("10.0.0.1/24@0 10.0.1.1/24@1", "10.0.1.2/24@0 10.0.0.2/24@1", "0-1 1-0");
    check_rails("10.0.0.1/24@0 10.0.0.3/24@1", "10.0.0.2/24@0", "0-0");
    check_rails("10.0.0.1/24@0 fd00::1/64@1", "fd00::2/64@0", "1-0");
    check_rails("10.0.0.1/24@0", "fd00::2/64@0", "");
}

TEST(bridges_are_no_rails) {
    check_rails("10.0.0.1/24@0 172.17.0.1/16@1", "10.0.0.2/24@0 172.17.0.1/16@1", "0-0");
    check_rails("10.0.0.1/24@0 !10.244.1.1/16@1", "10.0.0.2/24@0 !10.244.2.1/16@1", "0-0");
}

TEST(nics_on_one_subnet_pair_in_order_and_routed_ones_by_likeness) {
    check_rails("10.0.0.1/16@0 10.0.1.1/16@1", "10.0.1.2/16@1 10.0.0.2/16@0", "0-1 1-0");
    check_rails("10.1.1.1/24@0 10.2.1.1/24@1", "10.2.2.1/24@0 10.1.2.1/24@1", "0-1 1-0");
}

TEST(the_fastest_rail_is_first_and_a_negligible_one_is_none) {
    check_rails("10.0.0.1/24@1:106 10.0.1.1/24@0:132", "10.0.0.2/24@1:106 10.0.1.2/24@0:132",
                "1-1 0-0");
    check_rails("10.0.0.1/24@1:79 10.0.1.1/24@0:132", "10.0.0.2/24@1:79 10.0.1.2/24@0:132", "1-1");
    check_rails("10.0.0.1/24@1:79 10.1.1.1/24@0:132", "10.0.0.2/24@1:79 10.2.1.1/24@0:132",
                "1-1 0-0");
}

TEST(a_row_holds_eight_ipv6_nics_or_sixteen_of_ipv4) {
    for (int count = 8; count <= 16; count += 8) {
        text words = {0};
        for (int nic = 0; nic < count; nic++)
            text_add(&words, count == 8 ? "2001:db8:7:%d::5/64@%d:140 " : "10.7.%d.5/24@%d:140 ",
                     nic, nic);
        outlet_list told = imagine(words.chars);
        locator row = {0};
        locator_pack(&row, &told);
        outlet_list read = locator_unpack(&row);
        CHECK(read.count == count && memcmp(read.of, told.of, count * sizeof *told.of) == 0);
    }
}

/* Small bytes make rows that parse far, with addresses that are alike. */
static outlet_list read_noise(uint64_t *seed) {
    locator row = {0};
    unsigned most = 2U << test_random(seed) % 8;
    for (size_t i = 0; i < sizeof row.outlets; i++)
        row.outlets[i] = (uint8_t)(1 + test_random(seed) % most);
    return locator_unpack(&row);
}

TEST(both_ends_find_the_same_rails_in_any_rows) {
    uint64_t seed = 11;
    int most = 0;
    for (int round = 0; round < 500; round++) {
        outlet_list low = read_noise(&seed), high = read_noise(&seed);
        rail_list ahead = rails_pair(&low, &high, true), back = rails_pair(&high, &low, false);
        CHECK(ahead.count == back.count);
        most = MAX(most, ahead.count);
        for (int i = 0; i < ahead.count; i++) {
            rail way = ahead.of[i];
            CHECK(way.mine == back.of[i].theirs && way.theirs == back.of[i].mine);
            CHECK(way.mine < low.count && way.theirs < high.count);
            for (int k = 0; k < i; k++)
                CHECK(low.of[way.mine].nic != low.of[ahead.of[k].mine].nic &&
                      high.of[way.theirs].nic != high.of[ahead.of[k].theirs].nic);
        }
    }
    CHECK(most > 2 && most <= MOST_PATHS);
}
