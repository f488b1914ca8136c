/* Prints a machine for programs. */
#include "cli/json.h"
#include "cli/topo/report.h"

static void put_gpu(json *out, const overview *self, const char *key, int gpu) {
    if (gpu < 0)
        json_string(out, key, NULL);
    else
        json_integer(out, key, (uint64_t)overview_part(self, gpu)->number);
}

static void put_gpus(json *out, const overview *self, const char *key, const int *gpus) {
    json_open(out, key, '[');
    for (int i = 0; i < self->gpus; i++)
        put_gpu(out, self, NULL, gpus[i]);
    json_close(out, ']');
}

static void put_parts(json *out, const overview *self) {
    json_open(out, "counts", '{');
    for (int kind = ALLFOLD_PART_HOST; kind <= ALLFOLD_PART_NIC; kind++)
        json_integer(out, topo_kind_key(kind), (uint64_t)self->counts[kind]);
    json_close(out, '}');
    json_open(out, "parts", '[');
    const allfold_part *own;
    for (int index = 0; (own = overview_part(self, index)); index++) {
        json_open(out, NULL, '{');
        json_string(out, "name", own->name);
        json_string(out, "kind", topo_kind_key(own->kind));
        json_string(out, "parent", own->parent < 0 ? NULL : overview_part(self, own->parent)->name);
        json_string(out, "description", own->description);
        json_close(out, '}');
    }
    json_close(out, ']');
}

static void put_matrix(json *out, const overview *self) {
    json_open(out, "devices", '[');
    for (int row = 0; row < self->row_count; row++)
        json_string(out, NULL, overview_part(self, self->rows[row])->name);
    json_close(out, ']');
    json_open(out, "matrix", '[');
    for (int row = 0; row < self->row_count; row++) {
        json_open(out, NULL, '[');
        for (int column = 0; column < self->row_count; column++) {
            allfold_path path = overview_path(self, self->rows[row], self->rows[column]);
            json_string(out, NULL, topo_label(path.kind, path.links).chars);
        }
        json_close(out, ']');
    }
    json_close(out, ']');
}

static void put_pairs(json *out, const overview *self) {
    json_open(out, "pairs", '[');
    for (int a = 0; a < self->peers; a++) {
        for (int b = a + 1; b < self->peers; b++) {
            allfold_path path = overview_path(self, self->rows[a], self->rows[b]);
            json_open(out, NULL, '{');
            json_string(out, "from", overview_part(self, self->rows[a])->name);
            json_string(out, "to", overview_part(self, self->rows[b])->name);
            json_string(out, "path", topo_label(path.kind, path.links).chars);
            json_number(out, "bytes_per_second", path.bandwidth);
            json_string(out, "transport", path.transport);
            json_string(out, "via", path.via < 0 ? NULL : overview_part(self, path.via)->name);
            json_close(out, '}');
        }
    }
    json_close(out, ']');
}

static void put_tallies(json *out, const overview *self) {
    json_open(out, "paths", '[');
    for (const tally *own = self->tallies; own < self->tallies + self->tally_count; own++) {
        json_open(out, NULL, '{');
        json_string(out, "path", topo_label(own->kind, own->links).chars);
        json_bool(out, "nvswitch", own->kind == ALLFOLD_PATH_NVSWITCH);
        json_integer(out, "pairs", (uint64_t)own->pairs);
        json_number(out, "bytes_per_second", own->least);
        json_close(out, '}');
    }
    json_close(out, ']');
}

static void put_orders(json *out, const overview *self) {
    json_open(out, "shapes", '{');
    for (int kind = ALLFOLD_PART_HOST; kind <= ALLFOLD_PART_PCIE_SWITCH; kind++)
        if (overview_most_gpus(self, kind) > 0)
            json_string(out, topo_kind_key(kind),
                        topo_shape_name(allfold_topology_shape(self->machine, kind)));
    json_close(out, '}');
    put_gpus(out, self, "ring", allfold_topology_ring(self->machine, 0));
    json_open(out, "rings", '[');
    for (int ring = 0; ring < allfold_topology_rings(self->machine); ring++) {
        json_open(out, NULL, '{');
        put_gpus(out, self, "order", allfold_topology_ring(self->machine, ring));
        json_number(out, "bytes_per_second", overview_ring_bandwidth(self, ring));
        json_close(out, '}');
    }
    json_close(out, ']');
    put_gpus(out, self, "tree", allfold_topology_tree(self->machine));
}

void topo_print_json(const overview *self) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_string(&out, "version", allfold_version());
    put_parts(&out, self);
    put_matrix(&out, self);
    put_tallies(&out, self);
    put_pairs(&out, self);
    put_orders(&out, self);
    json_close(&out, '}');
}
