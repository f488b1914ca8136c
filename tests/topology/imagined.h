/* Ranks on imagined GPUs, and the atlas that they would draw. */
#ifndef ALLFOLD_TESTS_IMAGINED_H
#define ALLFOLD_TESTS_IMAGINED_H

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/util.h"
#include "support/harness.h"
#include "topology/atlas.h"

enum { SCENE_MOST_RANKS = 96, SCENE_BLOCKS = 264 };

typedef struct scene {
    int size;
    fabric *hosts;
    settings values;
    gpu_card cards[SCENE_MOST_RANKS];
    gpu_reach reaches[SCENE_MOST_RANKS];
    atlas drawn;
} scene;

static inline cuda_uuid scene_gpu(int number) {
    return (cuda_uuid){{0xab, [15] = (unsigned char)number}};
}

/* Each rank is a process, and each `per_gpu` in a row share a GPU. All hope for `path`. */
static inline void scene_set(scene *self, const char *cluster, int per_gpu, gpu_path path) {
    atlas_destroy(&self->drawn);
    fabric_destroy(self->hosts);
    CHECK_OK(allfold_private_fabric_describe(cluster, &self->hosts));
    CHECK_OK(settings_load(&self->values, NULL));
    self->size = self->hosts->size;
    for (int rank = 0; rank < self->size; rank++) {
        self->cards[rank] = (gpu_card){.gpu = scene_gpu(rank / per_gpu),
                                       .process = 100 + (uint64_t)rank,
                                       .transports = UINT32_MAX,
                                       .may_follow = 1,
                                       .most_blocks = SCENE_BLOCKS};
        self->reaches[rank] = (gpu_reach){0};
        int lowest = self->hosts->memory_groups[rank];
        for (int place = 0; place < ATLAS_MOST_NEAR; place++)
            if ((lowest + place) / per_gpu != rank / per_gpu)
                self->reaches[rank].paths[place] = (uint8_t)path;
    }
}

static inline void scene_allow(scene *self, int rank, const char *list) {
    CHECK_OK(settings_set(&self->values, SETTING_TRANSPORTS, list, FROM_CONFIG));
    self->cards[rank].transports = (uint32_t)self->values.of[SETTING_TRANSPORTS].number;
}

static inline const atlas *scene_draw(scene *self) {
    atlas_destroy(&self->drawn);
    CHECK_OK(atlas_draw(self->hosts, self->cards, self->reaches, &self->drawn));
    return &self->drawn;
}

/* `recorded` is the text of ALLFOLD_TOPOLOGY_FILE, or NULL. */
static inline const atlas *scene_survey(scene *self, const char *recorded) {
    char name[32];
    int descriptor = memfd_create("topology", 0);
    snprintf(name, sizeof name, "/proc/self/fd/%d", descriptor);
    CHECK(descriptor >= 0 && dprintf(descriptor, "%s", recorded ? recorded : "") >= 0);
    CHECK_OK(settings_set(&self->values, SETTING_TOPOLOGY_FILE, recorded ? name : "", FROM_CONFIG));
    for (int rank = 0; rank < self->size; rank++)
        CHECK_OK(
            atlas_discover(self->hosts, self->cards, rank, &self->values, &self->reaches[rank]));
    return scene_draw(self);
}

/* Eight GPUs, as nvidia-smi topo -m shows them. */
static inline const char *scene_matrix(const char *(*joint)(int a, int b)) {
    static char made[1024];
    FILE *out = fmemopen(made, sizeof made, "w");
    for (int a = 0; a < 8; a++)
        fprintf(out, "\tGPU%d", a);
    for (int a = 0; a < 8; a++) {
        fprintf(out, "\nGPU%d", a);
        for (int b = 0; b < 8; b++)
            fprintf(out, "\t%s", a == b ? "X" : joint(MIN(a, b), MAX(a, b)));
    }
    fprintf(out, "\n");
    fclose(out);
    return made;
}

/* Two meshes of four, joined corner to corner. The double links form one cycle. */
static inline const char *cube_mesh(int a, int b) {
    static const int cycle[] = {0, 2, 1, 3, 7, 5, 6, 4, 0};
    for (int at = 0; at < 8; at++)
        if (MIN(cycle[at], cycle[at + 1]) == a && MAX(cycle[at], cycle[at + 1]) == b)
            return "NV2";
    return a / 4 == b / 4 || b == a + 4 ? "NV1" : "SYS";
}

/* Four PCIe switches on two sockets, with the GPUs dealt out in turn. */
static inline const char *dealt_pcie(int a, int b) {
    return a % 4 == b % 4 ? "PIX" : a % 2 == b % 2 ? "NODE" : "SYS";
}

static inline const char *switched(int a, int b) {
    return a == b ? "X" : "NV18";
}

#endif
