// Compares the ranges that the backend registers with a map of pages, over random maps and unmaps.
#include "segments.h"

#include <bitset>
#include <cstdio>
#include <cstdlib>

constexpr uintptr_t PAGES = 64;
static std::map<uintptr_t, size_t> registered;

static void require(bool holds, const char *what) {
    if (holds)
        return;
    fprintf(stderr, "%s\n", what);
    exit(1);
}

allfold_status allfold_register(void *buffer, size_t bytes) {
    require(registered.emplace(uintptr_t(buffer), bytes).second, "a start is registered twice");
    return ALLFOLD_OK;
}

allfold_status allfold_deregister(void *buffer) {
    require(registered.erase(uintptr_t(buffer)) == 1, "no range starts there");
    return ALLFOLD_OK;
}

int main() {
    allfold_torch::Segments segments;
    std::bitset<2 * PAGES> mapped;
    srand(1);
    for (int turn = 0; turn < 5000; turn++) {
        uintptr_t start = 1 + rand() % PAGES, pages = 1 + rand() % 12;
        bool maps = rand() % 2;
        maps ? segments.add(start, pages) : segments.remove(start, pages);
        for (uintptr_t page = start; page < start + pages; page++)
            mapped[page] = maps;
        std::bitset<2 * PAGES> covered;
        for (auto [first, count] : registered)
            for (uintptr_t page = first; page < first + count; page++) {
                require(!covered[page], "ranges overlap");
                covered[page] = true;
            }
        require(covered == mapped, "the registered pages are not the mapped ones");
    }
}
