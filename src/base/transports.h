/* The table of transports: their names, and their bits in ALLFOLD_TRANSPORTS. */
#ifndef ALLFOLD_BASE_TRANSPORTS_H
#define ALLFOLD_BASE_TRANSPORTS_H

/* ROW(ID, name, kind). Between hosts the best comes first, and a row has a `name`_network in
 * src/transport. The kinds there are:
 *
 *   FABRIC   it has a protocol of its own, so both ends must have it
 *   SOCKETS  it speaks as tcp does, so each end picks its own */
#define EACH_TRANSPORT(ROW)                                                                        \
    ROW(NVLINK, nvlink, GPU_PATH)                                                                  \
    ROW(PCIE_P2P, pcie_p2p, GPU_PATH)                                                              \
    ROW(SHM, shm, IN_HOST)                                                                         \
    ROW(HOST_STAGED, host_staged, IN_HOST)                                                         \
    ROW(RDMA, rdma, FABRIC)                                                                        \
    ROW(URING, uring, SOCKETS)                                                                     \
    ROW(TCP, tcp, SOCKETS)                                                                         \
    ROW(CUDA_VMM, cuda_vmm, WAY)                                                                   \
    ROW(CUDA_IPC, cuda_ipc, WAY)

enum {
    TRANSPORT_IS_GPU_PATH,
    TRANSPORT_IS_IN_HOST,
    TRANSPORT_IS_FABRIC,
    TRANSPORT_IS_SOCKETS,
    TRANSPORT_IS_WAY
};

#define TRANSPORT_ID(id, name, kind) TRANSPORT_##id,
typedef enum transport_id { EACH_TRANSPORT(TRANSPORT_ID) TRANSPORT_COUNT } transport_id;

/* ALLOW_TCP and the like. */
#define TRANSPORT_BIT(id, name, kind) ALLOW_##id = 1 << TRANSPORT_##id,
enum { EACH_TRANSPORT(TRANSPORT_BIT) };

#define BIT_IF_GPU_PATH(id, name, kind)                                                            \
    | (TRANSPORT_IS_##kind == TRANSPORT_IS_GPU_PATH) << TRANSPORT_##id
#define BIT_IF_FABRIC(id, name, kind)                                                              \
    | (TRANSPORT_IS_##kind == TRANSPORT_IS_FABRIC) << TRANSPORT_##id
#define BIT_IF_SOCKETS(id, name, kind)                                                             \
    | (TRANSPORT_IS_##kind == TRANSPORT_IS_SOCKETS) << TRANSPORT_##id
#define BIT_IF_WAY(id, name, kind) | (TRANSPORT_IS_##kind == TRANSPORT_IS_WAY) << TRANSPORT_##id

enum {
    ALLOW_GPU_PATHS = 0 EACH_TRANSPORT(BIT_IF_GPU_PATH), /* between peer-mapped GPUs */
    ALLOW_WAYS = 0 EACH_TRANSPORT(BIT_IF_WAY),           /* to map GPU memory */
    ALLOW_FABRICS = 0 EACH_TRANSPORT(BIT_IF_FABRIC),
    ALLOW_SOCKETS = 0 EACH_TRANSPORT(BIT_IF_SOCKETS),
    ALLOW_NETWORKS = ALLOW_FABRICS | ALLOW_SOCKETS,
};

/* NULL follows the last. */
extern const char *const transport_names[TRANSPORT_COUNT + 1];

/* `bit` is one such as ALLOW_TCP. */
static inline const char *transport_name_of(unsigned bit) {
    return transport_names[__builtin_ctz(bit)];
}

#endif
