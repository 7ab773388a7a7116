/* Collectives whose results are the same bits on every run, transport and placement of the ranks.
 *
 * This is the C face of samesum/communicator.h, which describes each call in full. Arguments come
 * in the order that NCCL has them. All calls block, but for the Async and Start ones. */

#ifndef SAMESUM_INCLUDE_SAMESUM_SAMESUM_H_
#define SAMESUM_INCLUDE_SAMESUM_SAMESUM_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* NOLINTBEGIN(readability-identifier-naming,modernize-redundant-void-arg) */

typedef struct samesumComm* samesumComm_t;

typedef enum {
  samesumSuccess = 0,
  samesumInvalidArgument = 1, /* The group goes on. After any other error it is broken. */
  samesumMismatch = 2,        /* Two ranks made different calls. */
  samesumPeerLost = 3,
  samesumTimeout = 4,
  samesumAborted = 5,
  samesumSystemError = 6
} samesumResult_t;

typedef enum {
  samesumFloat32 = 0,
  samesumFloat64 = 1,
  samesumFloat16 = 2,
  samesumBfloat16 = 3,
  samesumInt8 = 4,
  samesumUint8 = 5,
  samesumInt32 = 6,
  samesumInt64 = 7,
  samesumBool = 8,
  /* These can be moved, but not reduced. */
  samesumInt16 = 9,
  samesumUint16 = 10,
  samesumUint32 = 11,
  samesumUint64 = 12,
  samesumFloat8e4m3 = 13,
  samesumFloat8e5m2 = 14,
  samesumComplex64 = 15,
  samesumComplex128 = 16,
  samesumComplex32 = 17,
  samesumFloat8e4m3fnuz = 18,
  samesumFloat8e5m2fnuz = 19,
  samesumFloat8e8m0 = 20,
  samesumFloat4e2m1Pair = 21 /* Two in a byte, which count as one. */
} samesumDataType_t;

typedef enum {
  samesumSum = 0,
  samesumProd = 1,
  samesumAvg = 2,
  samesumMin = 3,
  samesumMax = 4,
  samesumExactSum = 5,
  samesumAnd = 6,
  samesumOr = 7,
  samesumXor = 8
} samesumRedOp_t;

/* A key-value store of the host program's, where ranks find each other. Neither function waits for
 * another rank. */
typedef struct {
  void* context;
  /* Replaces an earlier value. Returns 0, or anything else for an error. */
  int (*set)(void* context, const char* key, const void* value, size_t size);
  /* Copies up to `capacity` bytes, and returns the value's whole size. Returns 0 if the key has not
   * been set, and a negative number for an error. */
  int64_t (*get)(void* context, const char* key, void* value, size_t capacity);
} samesumStore_t;

/* Start from SAMESUM_CONFIG_INITIALIZER. A field left at zero takes the environment's value. */
typedef struct {
  size_t size;                 /* Of this struct, so that later releases can add to it. */
  const char* folder;          /* A folder that all ranks see, */
  const samesumStore_t* store; /* or a store. Both are used only until the group has formed. */
  const char* name;
  const char* secret;
  const char* transport; /* "auto", "threads", "shm", "tcp" or "ucx". */
  int64_t timeoutMs;
  int gpu; /* Of this rank's buffers, as CUDA numbers them, or SAMESUM_NO_GPU. */
} samesumConfig_t;
#define SAMESUM_NO_GPU (-1)
#define SAMESUM_CONFIG_INITIALIZER \
  { sizeof(samesumConfig_t), NULL, NULL, NULL, NULL, NULL, 0, SAMESUM_NO_GPU }

const char* samesumGetVersion(void);
const char* samesumGetErrorString(samesumResult_t result);
/* The cause of this thread's latest error. Valid until its next one. */
const char* samesumGetLastError(void);

/* Each returns once all ranks have joined. `config` may be NULL. */

/* With the rank and size that torchrun, mpirun or srun gave this process. */
samesumResult_t samesumCommInit(samesumComm_t* comm, const samesumConfig_t* config);
samesumResult_t samesumCommInitRank(samesumComm_t* comm, int nranks, int rank,
                                    const samesumConfig_t* config);
/* All ranks at once, for as many threads of this process. With a `gpu`, rank r has GPU gpu + r. */
samesumResult_t samesumCommInitAll(samesumComm_t* comms, int nranks, const samesumConfig_t* config);

#define SAMESUM_SPLIT_NOCOLOR (-1)
samesumResult_t samesumCommSplit(samesumComm_t comm, int color, int key, samesumComm_t* newcomm);

samesumResult_t samesumCommCount(samesumComm_t comm, int* count);
samesumResult_t samesumCommUserRank(samesumComm_t comm, int* rank);
/* Ends waiting and queued calls, from any thread. The communicator must still be destroyed. */
samesumResult_t samesumCommAbort(samesumComm_t comm);
/* First waits for the calls that are queued. */
samesumResult_t samesumCommDestroy(samesumComm_t comm);

samesumResult_t samesumAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                                 samesumDataType_t datatype, samesumRedOp_t op, samesumComm_t comm);
samesumResult_t samesumReduce(const void* sendbuff, void* recvbuff, size_t count,
                              samesumDataType_t datatype, samesumRedOp_t op, int root,
                              samesumComm_t comm);
samesumResult_t samesumReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                                     samesumDataType_t datatype, samesumRedOp_t op,
                                     samesumComm_t comm);

/* The same, where `sendbuff` holds this rank's `leaves` arrays. The result depends only on the
 * leaves of all ranks in order, and not on the number of ranks. */
samesumResult_t samesumAllReduceLeaves(const void* sendbuff, void* recvbuff, size_t count,
                                       size_t leaves, samesumDataType_t datatype, samesumRedOp_t op,
                                       samesumComm_t comm);
samesumResult_t samesumReduceLeaves(const void* sendbuff, void* recvbuff, size_t count,
                                    size_t leaves, samesumDataType_t datatype, samesumRedOp_t op,
                                    int root, samesumComm_t comm);
samesumResult_t samesumReduceScatterLeaves(const void* sendbuff, void* recvbuff, size_t recvcount,
                                           size_t leaves, samesumDataType_t datatype,
                                           samesumRedOp_t op, samesumComm_t comm);

samesumResult_t samesumAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                                 samesumDataType_t datatype, samesumComm_t comm);
samesumResult_t samesumBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                                 samesumDataType_t datatype, int root, samesumComm_t comm);
/* `count` is for each peer. */
samesumResult_t samesumAllToAll(const void* sendbuff, void* recvbuff, size_t count,
                                samesumDataType_t datatype, samesumComm_t comm);
samesumResult_t samesumGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                              samesumDataType_t datatype, int root, samesumComm_t comm);
samesumResult_t samesumScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               samesumDataType_t datatype, int root, samesumComm_t comm);
samesumResult_t samesumBarrier(samesumComm_t comm);

/* Messages between two ranks. A receive takes the oldest one that has its tag, from `peer` or from
 * SAMESUM_ANY_RANK. A send ends only once a receive has taken it. */
#define SAMESUM_ANY_RANK (-1)
samesumResult_t samesumSend(const void* sendbuff, size_t count, samesumDataType_t datatype,
                            int peer, int tag, samesumComm_t comm);
samesumResult_t samesumRecv(void* recvbuff, size_t count, samesumDataType_t datatype, int peer,
                            int tag, samesumComm_t comm);

/* The same calls, but these return at once, with a request that must be waited for once. */
typedef struct samesumRequest* samesumRequest_t;
samesumResult_t samesumAllReduceStart(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, samesumRedOp_t op,
                                      samesumComm_t comm, samesumRequest_t* request);
samesumResult_t samesumReduceStart(const void* sendbuff, void* recvbuff, size_t count,
                                   samesumDataType_t datatype, samesumRedOp_t op, int root,
                                   samesumComm_t comm, samesumRequest_t* request);
samesumResult_t samesumReduceScatterStart(const void* sendbuff, void* recvbuff, size_t recvcount,
                                          samesumDataType_t datatype, samesumRedOp_t op,
                                          samesumComm_t comm, samesumRequest_t* request);
samesumResult_t samesumAllReduceLeavesStart(const void* sendbuff, void* recvbuff, size_t count,
                                            size_t leaves, samesumDataType_t datatype,
                                            samesumRedOp_t op, samesumComm_t comm,
                                            samesumRequest_t* request);
samesumResult_t samesumReduceLeavesStart(const void* sendbuff, void* recvbuff, size_t count,
                                         size_t leaves, samesumDataType_t datatype,
                                         samesumRedOp_t op, int root, samesumComm_t comm,
                                         samesumRequest_t* request);
samesumResult_t samesumReduceScatterLeavesStart(const void* sendbuff, void* recvbuff,
                                                size_t recvcount, size_t leaves,
                                                samesumDataType_t datatype, samesumRedOp_t op,
                                                samesumComm_t comm, samesumRequest_t* request);
samesumResult_t samesumAllGatherStart(const void* sendbuff, void* recvbuff, size_t sendcount,
                                      samesumDataType_t datatype, samesumComm_t comm,
                                      samesumRequest_t* request);
samesumResult_t samesumBroadcastStart(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, int root, samesumComm_t comm,
                                      samesumRequest_t* request);
samesumResult_t samesumAllToAllStart(const void* sendbuff, void* recvbuff, size_t count,
                                     samesumDataType_t datatype, samesumComm_t comm,
                                     samesumRequest_t* request);
samesumResult_t samesumGatherStart(const void* sendbuff, void* recvbuff, size_t sendcount,
                                   samesumDataType_t datatype, int root, samesumComm_t comm,
                                   samesumRequest_t* request);
samesumResult_t samesumScatterStart(const void* sendbuff, void* recvbuff, size_t recvcount,
                                    samesumDataType_t datatype, int root, samesumComm_t comm,
                                    samesumRequest_t* request);
samesumResult_t samesumBarrierStart(samesumComm_t comm, samesumRequest_t* request);
samesumResult_t samesumSendStart(const void* sendbuff, size_t count, samesumDataType_t datatype,
                                 int peer, int tag, samesumComm_t comm, samesumRequest_t* request);
samesumResult_t samesumRecvStart(void* recvbuff, size_t count, samesumDataType_t datatype, int peer,
                                 int tag, samesumComm_t comm, samesumRequest_t* request);
/* Sets `ended` to 1 if samesumRequestWait would return at once, and else to 0. */
samesumResult_t samesumRequestTest(samesumRequest_t request, int* ended);
/* The same, but waits that long for a 1. The call goes on after a 0, and the timeout of a send or a
 * receive does not count meanwhile. */
samesumResult_t samesumRequestTestWithin(samesumRequest_t request, int64_t milliseconds,
                                         int* ended);
/* Returns the call's result, and frees the request. `peer` may be NULL. It gets the other rank of a
 * send or a receive. */
samesumResult_t samesumRequestWait(samesumRequest_t request, int* peer);

/* Host memory that the other ranks of this host read where it lies, with no staged copy. */
samesumResult_t samesumMemAlloc(void** ptr, size_t size);
samesumResult_t samesumMemFree(void* ptr);

/* The same calls, for buffers on the GPU that the config named. Each follows the work that is on
 * `stream`, a cudaStream_t, and returns when its result is complete. */
typedef struct CUstream_st* samesumStream_t;
samesumResult_t samesumAllReduceOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                         samesumDataType_t datatype, samesumRedOp_t op,
                                         samesumComm_t comm, samesumStream_t stream);
samesumResult_t samesumReduceOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, samesumRedOp_t op, int root,
                                      samesumComm_t comm, samesumStream_t stream);
samesumResult_t samesumReduceScatterOnStream(const void* sendbuff, void* recvbuff, size_t recvcount,
                                             samesumDataType_t datatype, samesumRedOp_t op,
                                             samesumComm_t comm, samesumStream_t stream);
samesumResult_t samesumAllGatherOnStream(const void* sendbuff, void* recvbuff, size_t sendcount,
                                         samesumDataType_t datatype, samesumComm_t comm,
                                         samesumStream_t stream);
samesumResult_t samesumBroadcastOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                         samesumDataType_t datatype, int root, samesumComm_t comm,
                                         samesumStream_t stream);
samesumResult_t samesumAllToAllOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                        samesumDataType_t datatype, samesumComm_t comm,
                                        samesumStream_t stream);
samesumResult_t samesumAllReduceLeavesOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                               size_t leaves, samesumDataType_t datatype,
                                               samesumRedOp_t op, samesumComm_t comm,
                                               samesumStream_t stream);
samesumResult_t samesumReduceLeavesOnStream(const void* sendbuff, void* recvbuff, size_t count,
                                            size_t leaves, samesumDataType_t datatype,
                                            samesumRedOp_t op, int root, samesumComm_t comm,
                                            samesumStream_t stream);
samesumResult_t samesumReduceScatterLeavesOnStream(const void* sendbuff, void* recvbuff,
                                                   size_t recvcount, size_t leaves,
                                                   samesumDataType_t datatype, samesumRedOp_t op,
                                                   samesumComm_t comm, samesumStream_t stream);

/* The same again, but these only queue the call on `stream` and return, as NCCL's do. A watchdog
 * keeps the deadline. After a failure the stream runs on, over undefined results. */
samesumResult_t samesumAllReduceAsync(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, samesumRedOp_t op,
                                      samesumComm_t comm, samesumStream_t stream);
samesumResult_t samesumReduceAsync(const void* sendbuff, void* recvbuff, size_t count,
                                   samesumDataType_t datatype, samesumRedOp_t op, int root,
                                   samesumComm_t comm, samesumStream_t stream);
samesumResult_t samesumReduceScatterAsync(const void* sendbuff, void* recvbuff, size_t recvcount,
                                          samesumDataType_t datatype, samesumRedOp_t op,
                                          samesumComm_t comm, samesumStream_t stream);
samesumResult_t samesumAllGatherAsync(const void* sendbuff, void* recvbuff, size_t sendcount,
                                      samesumDataType_t datatype, samesumComm_t comm,
                                      samesumStream_t stream);
samesumResult_t samesumBroadcastAsync(const void* sendbuff, void* recvbuff, size_t count,
                                      samesumDataType_t datatype, int root, samesumComm_t comm,
                                      samesumStream_t stream);
samesumResult_t samesumAllToAllAsync(const void* sendbuff, void* recvbuff, size_t count,
                                     samesumDataType_t datatype, samesumComm_t comm,
                                     samesumStream_t stream);
/* `leaves` has the number of leaves of each rank, since no rank waits to be told. */
samesumResult_t samesumAllReduceLeavesAsync(const void* sendbuff, void* recvbuff, size_t count,
                                            const size_t* leaves, samesumDataType_t datatype,
                                            samesumRedOp_t op, samesumComm_t comm,
                                            samesumStream_t stream);
samesumResult_t samesumReduceLeavesAsync(const void* sendbuff, void* recvbuff, size_t count,
                                         const size_t* leaves, samesumDataType_t datatype,
                                         samesumRedOp_t op, int root, samesumComm_t comm,
                                         samesumStream_t stream);
samesumResult_t samesumReduceScatterLeavesAsync(const void* sendbuff, void* recvbuff,
                                                size_t recvcount, const size_t* leaves,
                                                samesumDataType_t datatype, samesumRedOp_t op,
                                                samesumComm_t comm, samesumStream_t stream);

/* Waits until the queued calls have ended, and returns what has broken the group, if anything. */
samesumResult_t samesumCommSynchronize(samesumComm_t comm);
/* The same without the wait, from any thread. samesumGetLastError then has the cause. */
samesumResult_t samesumCommGetAsyncError(samesumComm_t comm, samesumResult_t* asyncError);

/* NOLINTEND(readability-identifier-naming,modernize-redundant-void-arg) */

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif /* SAMESUM_INCLUDE_SAMESUM_SAMESUM_H_ */
