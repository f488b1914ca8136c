/* Paths, crews, channels and fabrics of ranks on imagined GPUs. */
#include <dlfcn.h>

#include "cuda/devices.h"
#include "topology/imagined.h"

static scene stage;

static gpu_path path_of(int from, int to) {
    const atlas *drawn = scene_draw(&stage);
    CHECK(atlas_path(drawn, from, to) == atlas_path(drawn, to, from));
    return atlas_path(drawn, from, to);
}

static void check_list(const int *list, const char *expected) {
    for (int rank = 0; rank < stage.size; rank++)
        CHECK_THAT(list[rank] == expected[rank] - '0', "rank %d has %d in place of %s", rank,
                   list[rank], expected);
}

static void join_processes(void) {
    for (int rank = 0; rank < stage.size; rank++)
        stage.cards[rank].process = 1;
}

TEST(one_rank_has_its_gpu_to_itself) {
    scene_set(&stage, "ranks=1", 1, PATH_PROXY);
    const atlas *drawn = scene_survey(&stage, NULL);
    CHECK(drawn->stations[0] == 0 && drawn->channels == SCENE_BLOCKS);
    CHECK(drawn->fabric->on_gpus && !drawn->fabric->networked && path_of(0, 0) == PATH_SAME_GPU);
}

TEST(a_path_is_the_best_that_both_allow) {
    static const struct {
        const char *first, *second;
        gpu_path apart, in_one_process;
    } rows[] = {{"^tcp", "nvlink", PATH_NVLINK, PATH_NVLINK},
                {"^nvlink", "cuda_ipc", PATH_PCIE_P2P, PATH_PCIE_P2P},
                {"^cuda_vmm", "^cuda_ipc", PATH_HOST_STAGED, PATH_NVLINK},
                {"cuda_vmm", "cuda_ipc", PATH_PROXY, PATH_NVLINK},
                {"host_staged", "^tcp", PATH_HOST_STAGED, PATH_HOST_STAGED},
                {"nvlink", "pcie_p2p", PATH_PROXY, PATH_PROXY},
                {"shm", "^tcp", PATH_PROXY, PATH_PROXY}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        scene_set(&stage, "ranks=2", 1, PATH_NVLINK);
        scene_allow(&stage, 0, rows[i].first);
        scene_allow(&stage, 1, rows[i].second);
        CHECK_THAT(path_of(0, 1) == rows[i].apart, "row %zu", i);
        CHECK(stage.drawn.fabric->networked == (rows[i].apart == PATH_PROXY));
        join_processes();
        CHECK_THAT(path_of(0, 1) == rows[i].in_one_process, "row %zu", i);
    }
}

TEST(a_path_that_one_end_saw_fail_gives_way) {
    scene_set(&stage, "ranks=6", 2, PATH_NVLINK);
    stage.reaches[4].paths[2] = PATH_HOST_STAGED;
    CHECK(path_of(3, 5) == PATH_HOST_STAGED && path_of(1, 5) == PATH_NVLINK);
    stage.reaches[1].paths[0] = PATH_NVLINK; /* which cannot join a GPU to itself */
    CHECK(path_of(0, 1) == PATH_HOST_STAGED && path_of(2, 3) == PATH_SAME_GPU);
    check_list(stage.drawn.stations, "002244");
    check_list(stage.drawn.fabric->memory_groups, "000000");
    stage.reaches[4].paths[2] = PATH_PROXY;
    CHECK(path_of(0, 2) == PATH_PROXY && path_of(4, 5) == PATH_SAME_GPU);
    check_list(stage.drawn.fabric->memory_groups, "002244");
    stage.reaches[0].paths[1] = PATH_PROXY;
    check_list(scene_draw(&stage)->stations, "012244");
}

TEST(a_crew_has_lone_processes_of_one_gpu_and_host) {
    scene_set(&stage, "ranks=6", 6, PATH_NVLINK);
    stage.cards[0].may_follow = 0;
    stage.cards[3].process = stage.cards[1].process;
    check_list(scene_draw(&stage)->stations, "012322");
    scene_set(&stage, "hosts=2 ranks=4", 4, PATH_NVLINK);
    check_list(scene_draw(&stage)->stations, "0022");
    CHECK(path_of(1, 2) == PATH_PROXY);
    scene_set(&stage, "ranks=3 transport=tcp", 3, PATH_NVLINK);
    check_list(scene_draw(&stage)->stations, "012");
    check_list(stage.drawn.fabric->memory_groups, "012");
}

TEST(a_host_of_over_64_ranks_joins_its_crews_by_proxy) {
    scene_set(&stage, "ranks=64", 8, PATH_NVLINK);
    CHECK(path_of(1, 63) == PATH_NVLINK);
    scene_set(&stage, "ranks=72", 9, PATH_NVLINK);
    const atlas *drawn = scene_survey(&stage, scene_matrix(switched));
    for (int rank = 0; rank < stage.size; rank++) {
        CHECK(drawn->stations[rank] == (rank < 64 ? rank / 9 * 9 : rank));
        CHECK(drawn->fabric->memory_groups[rank] == drawn->stations[rank]);
    }
    CHECK(path_of(0, 8) == PATH_SAME_GPU && path_of(0, 9) == PATH_PROXY);
    CHECK(path_of(70, 71) == PATH_PROXY && path_of(71, 71) == PATH_SAME_GPU);
}

TEST(the_ranks_of_a_gpu_fit_it_at_once) {
    scene_set(&stage, "ranks=4", 4, PATH_NVLINK);
    CHECK(scene_draw(&stage)->channels == SCENE_BLOCKS / 4);
    scene_allow(&stage, 2, "host_staged");
    CHECK(scene_draw(&stage)->channels == 32);
    scene_set(&stage, "ranks=4", 4, PATH_NVLINK);
    join_processes();
    CHECK(scene_draw(&stage)->channels == SCENE_BLOCKS / 8);
    stage.cards[1].blocks = 1000;
    CHECK(scene_draw(&stage)->channels == SCENE_BLOCKS / 4);
    stage.cards[3].blocks = 5;
    CHECK(scene_draw(&stage)->channels == 5);
    scene_set(&stage, "ranks=4", 2, PATH_NVLINK);
    CHECK(scene_draw(&stage)->channels == 32);
    stage.cards[2].most_blocks = 40;
    CHECK(scene_draw(&stage)->channels == 10);
    scene_set(&stage, "hosts=2 ranks=4", 1, PATH_NVLINK);
    CHECK(scene_draw(&stage)->channels == 8);
}

TEST(more_ranks_than_blocks_form_several_crews_or_are_refused) {
    atlas refused;
    scene_set(&stage, "ranks=5", 5, PATH_NVLINK);
    for (int rank = 0; rank < stage.size; rank++)
        stage.cards[rank].most_blocks = 3;
    check_list(scene_draw(&stage)->stations, "00033");
    CHECK(stage.drawn.channels == 1);
    join_processes();
    CHECK_STATUS(atlas_draw(stage.hosts, stage.cards, stage.reaches, &refused),
                 ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("rank 3 is in a process that has more ranks on one GPU than the 3");
}

static int count_hops(const char *(*joint)(int, int), const char *kind) {
    const int *ring = stage.drawn.fabric->rings[0];
    int count = 0;
    for (int at = 0; at < stage.size; at++) {
        int a = stage.cards[ring[at]].gpu.bytes[15];
        int b = stage.cards[ring[(at + 1) % stage.size]].gpu.bytes[15];
        count += a != b && strcmp(joint(MIN(a, b), MAX(a, b)), kind) == 0;
    }
    return count;
}

TEST(a_cube_mesh_is_crossed_by_nvlink_alone) {
    for (int per_gpu = 1; per_gpu <= 2; per_gpu++) {
        scene_set(&stage, per_gpu == 1 ? "ranks=8" : "ranks=16", per_gpu, PATH_PROXY);
        const fabric *joined = scene_survey(&stage, scene_matrix(cube_mesh))->fabric;
        CHECK(count_hops(cube_mesh, "NV2") == 8 && joined->shape == SHAPE_OTHER);
        CHECK(joined->group_counts[ALLFOLD_LEVEL_SOCKET] == (per_gpu == 1 ? 1 : 8));
        for (int rank = 1; rank < stage.size; rank++)
            CHECK(atlas_path(&stage.drawn, rank, joined->tree_parents[rank]) <= PATH_NVLINK);
        int beyond = 5 * per_gpu, via = fabric_via(joined, 0, beyond);
        CHECK(via >= 0 && path_of(0, beyond) == PATH_HOST_STAGED);
        CHECK(path_of(0, via) == PATH_NVLINK && path_of(via, beyond) == PATH_NVLINK);
    }
}

TEST(a_ring_over_pcie_keeps_switches_and_sockets_together) {
    scene_set(&stage, "ranks=8", 1, PATH_PROXY);
    scene_survey(&stage, scene_matrix(dealt_pcie));
    CHECK(count_hops(dealt_pcie, "PIX") == 4 && count_hops(dealt_pcie, "SYS") == 2);
    CHECK(path_of(0, 4) == PATH_PCIE_P2P && path_of(0, 1) == PATH_HOST_STAGED);
    for (int rank = 0; rank < stage.size; rank++)
        scene_allow(&stage, rank, "pcie_p2p");
    CHECK(atlas_path(scene_survey(&stage, scene_matrix(dealt_pcie)), 0, 1) == PATH_PCIE_P2P);
}

TEST(switched_hosts_are_meshes_and_keep_their_stated_links) {
    scene_set(&stage, "hosts=3 ranks=24 net=100Gbit h0-h2=none", 1, PATH_PROXY);
    const fabric *joined = scene_survey(&stage, scene_matrix(switched))->fabric;
    CHECK(!joined->wiring && joined->shapes[ALLFOLD_LEVEL_HOST] == SHAPE_MESH);
    CHECK(fabric_link_between(joined, 9, 14).bandwidth == 450e9);
    CHECK(fabric_link_between(joined, 0, 8).bandwidth == 12.5e9);
    CHECK(fabric_link_between(joined, 0, 16).bandwidth == 0);
}

TEST(a_part_of_the_ranks_keeps_its_links) {
    fabric *part = NULL;
    scene_set(&stage, "ranks=8", 1, PATH_PROXY);
    const fabric *whole = scene_survey(&stage, scene_matrix(cube_mesh))->fabric;
    CHECK_OK(fabric_subset(whole, (const int[]){7, 3, 2}, 3, &part));
    CHECK(part->on_gpus && fabric_link_between(part, 0, 1).bandwidth == 50e9);
    CHECK(fabric_link_between(part, 1, 2).bandwidth == 25e9 && fabric_is_weak(part, 0, 2));
    fabric_destroy(part);
}

TEST(gpus_that_nobody_knows_are_left_to_the_probe) {
    scene_set(&stage, "ranks=2", 1, PATH_PROXY);
    CHECK(atlas_path(scene_survey(&stage, NULL), 0, 1) == PATH_PCIE_P2P);
    scene_allow(&stage, 0, "nvlink");
    CHECK(atlas_path(scene_survey(&stage, NULL), 0, 1) == PATH_NVLINK);
}

TEST(a_uuid_is_told_as_nvidia_smi_tells_it) {
    char told[CUDA_UUID_TEXT];
    device_tell_uuid(&(cuda_uuid){{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 255}}, told);
    CHECK(strcmp(told, "GPU-00010203-0405-0607-0809-0a0b0c0d0eff") == 0);
}

/* Ranks 0 to 3 have the stand-in's GPUs 0, 2, 3 and 1. */
static void use_nvml(const char *joined) {
    static const int gpus[] = {0, 2, 3, 1};
    CHECK(dlopen(MOCK_NVML_FILE, RTLD_NOW) && setenv("MOCK_NVML", joined, 1) == 0);
    scene_set(&stage, "ranks=4", 1, PATH_PROXY);
    for (int rank = 0; rank < stage.size; rank++)
        stage.cards[rank].gpu = scene_gpu(gpus[rank]);
}

TEST(nvml_tells_of_gpus_that_the_process_cannot_see) {
    use_nvml("ring");
    scene_survey(&stage, NULL);
    CHECK(path_of(0, 1) == PATH_NVLINK && path_of(1, 3) == PATH_NVLINK);
    CHECK(path_of(0, 3) > PATH_NVLINK && path_of(1, 2) > PATH_NVLINK);
    check_list(stage.drawn.fabric->rings[0], "0132");
    use_nvml("denied");
    CHECK(atlas_path(scene_survey(&stage, NULL), 0, 1) == PATH_HOST_STAGED);
}

TEST(a_matrix_numbers_gpus_as_nvml_does) {
    use_nvml("ring");
    const fabric *joined = scene_survey(&stage, scene_matrix(cube_mesh))->fabric;
    CHECK(fabric_link_between(joined, 0, 1).bandwidth == 50e9);
    CHECK(fabric_link_between(joined, 0, 2).bandwidth == 25e9);
    CHECK(fabric_link_between(joined, 2, 3).bandwidth == 50e9);
}

/* Two host bridges, with two GPUs on each. `buses` and `ids` have an entry for each GPU. */
static const char *two_bridges(const int *buses, const int *ids) {
    static char made[4096];
    const char *sets =
        "cpuset=\"0x1\" complete_cpuset=\"0x1\" nodeset=\"0x1\" complete_nodeset=\"0x1\"";
    FILE *out = fmemopen(made, sizeof made, "w");
    fprintf(out,
            "<topology version=\"2.0\"><object type=\"Machine\" os_index=\"0\" %s>"
            "<object type=\"NUMANode\" os_index=\"0\" %s/><object type=\"PU\" os_index=\"0\" %s/>",
            sets, sets, sets);
    for (int gpu = 0; gpu < 4; gpu++) {
        if (gpu % 2 == 0)
            fprintf(out, "<object type=\"Bridge\" bridge_type=\"0-1\" depth=\"0\" "
                         "bridge_pci=\"0000:[00-ff]\">");
        fprintf(out,
                "<object type=\"PCIDev\" pci_busid=\"0000:%02x:00.0\" pci_type=\"0302 [10de:0000] "
                "[10de:0000] a1\">"
                "<object type=\"OSDev\" name=\"nvml%d\" osdev_type=\"1\"><info name=\"NVIDIAUUID\" "
                "value=\"GPU-ab000000-0000-0000-0000-0000000000%02x\"/></object></object>%s",
                buses[gpu], gpu, ids[gpu], gpu % 2 ? "</object>" : "");
    }
    fprintf(out, "</object></topology>\n");
    fclose(out);
    return made;
}

TEST(xml_is_matched_by_uuid_then_bus_then_number) {
    static const int buses[] = {0x23, 0x13, 0x24, 0x14}, ids[] = {0, 3, 1, 2},
                     others[] = {5, 6, 7, 8};
    const int *const rows[][2] = {{buses, ids}, {buses, others}, {others, others}};
    static const int beside_rank_0[] = {2, 1, 3};
    use_nvml("ring");
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        scene_survey(&stage, two_bridges(rows[i][0], rows[i][1]));
        for (int peer = 1; peer < 4; peer++)
            CHECK(path_of(0, peer) ==
                  (peer == beside_rank_0[i] ? PATH_PCIE_P2P : PATH_HOST_STAGED));
    }
}
