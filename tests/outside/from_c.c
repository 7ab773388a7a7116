/* Each function of samesum.h, on two threads that meet through callbacks. */

#include <pthread.h>
#include <samesum/samesum.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void Check(int holds, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, samesumGetLastError());
  exit(1);
}
#define CHECK(condition) Check(condition, __LINE__)
#define OK(call) CHECK((call) == samesumSuccess)

/* A log of all that was set. The latest entry of a key counts. */
static struct {
  char key[101];
  char value[8192];
  size_t size;
} entries[64];
static int entry_count;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static int Set(void* context, const char* key, const void* value, size_t size) {
  pthread_mutex_lock(context);
  CHECK(entry_count < 64 && size <= sizeof entries[0].value);
  snprintf(entries[entry_count].key, sizeof entries[0].key, "%s", key);
  memcpy(entries[entry_count].value, value, size);
  entries[entry_count++].size = size;
  return pthread_mutex_unlock(context);
}

static int64_t Get(void* context, const char* key, void* value, size_t capacity) {
  pthread_mutex_lock(context);
  int i = entry_count - 1;
  while (i >= 0 && strcmp(entries[i].key, key) != 0) --i;
  pthread_mutex_unlock(context);
  if (i < 0) return 0;
  memcpy(value, entries[i].value, entries[i].size < capacity ? entries[i].size : capacity);
  return (int64_t)entries[i].size;
}

static void* Rank(void* argument) {
  const int rank = *(const int*)argument;
  const samesumStore_t store = {&mutex, Set, Get};
  samesumConfig_t config = SAMESUM_CONFIG_INITIALIZER;
  config.store = &store;
  config.timeoutMs = 60000;
  samesumComm_t comm = NULL;
  OK(samesumCommInitRank(&comm, 2, rank, &config));

  const int32_t x[4] = {1 + rank, 10 + rank, 100 + rank, 1000 + rank};
  int32_t y[2] = {0, 0};
  OK(samesumAllReduce(x, y, 2, samesumInt32, samesumProd, comm));
  CHECK(y[0] == 2 && y[1] == 110);
  OK(samesumReduce(x, y, 1, samesumInt32, samesumMin, 1, comm));
  CHECK(y[0] == (rank == 1 ? 1 : 2));
  OK(samesumReduceScatter(x, y, 1, samesumInt32, samesumMax, comm));
  CHECK(y[0] == (rank == 0 ? 2 : 11));
  OK(samesumReduceLeaves(x, y, 1, 2 + rank, samesumInt32, samesumSum, 1, comm));
  CHECK(y[0] == (rank == 1 ? 125 : 2));
  OK(samesumReduceScatterLeaves(x, y, 1, 2, samesumInt32, samesumSum, comm));
  CHECK(y[0] == (rank == 0 ? 204 : 2022));
  OK(samesumAllGather(x, y, 1, samesumInt32, comm));
  CHECK(y[0] == 1 && y[1] == 2);
  OK(samesumBroadcast(x, y, 2, samesumInt32, 1, comm));
  CHECK(y[0] == 2 && y[1] == 11);
  OK(samesumAllToAll(x, y, 1, samesumInt32, comm));
  CHECK(y[0] == (rank == 0 ? 1 : 10) && y[1] == y[0] + 1);

  OK(samesumGather(x, y, 1, samesumInt32, 1, comm));
  CHECK(rank == 0 || (y[0] == 1 && y[1] == 2));
  OK(samesumScatter(x, y, 2, samesumInt32, 0, comm));
  CHECK(y[1] == (rank == 0 ? 10 : 1000));
  OK(rank == 0 ? samesumSend(x, 2, samesumInt32, 1, 5, comm)
               : samesumRecv(y, 2, samesumInt32, 0, 5, comm));
  CHECK(rank == 0 || (y[0] == 1 && y[1] == 10));

  int32_t* z = NULL;
  OK(samesumMemAlloc((void**)&z, 32 * sizeof *z));
  samesumRequest_t requests[14];
  const samesumDataType_t type = samesumInt32;
  OK(samesumRecvStart(z, 1, type, SAMESUM_ANY_RANK, 0, comm, &requests[0]));
  OK(samesumSendStart(x, 1, type, 1 - rank, 0, comm, &requests[1]));
  OK(samesumAllReduceStart(x, z + 1, 1, type, samesumXor, comm, &requests[2]));
  OK(samesumReduceStart(x, z + 2, 1, type, samesumSum, 1, comm, &requests[3]));
  OK(samesumReduceScatterStart(x, z + 3, 1, type, samesumSum, comm, &requests[4]));
  OK(samesumAllReduceLeavesStart(x, z + 4, 1, 2, type, samesumSum, comm, &requests[5]));
  OK(samesumReduceLeavesStart(x, z + 5, 1, 3, type, samesumMax, 0, comm, &requests[6]));
  OK(samesumReduceScatterLeavesStart(x, z + 6, 1, 2, type, samesumSum, comm, &requests[7]));
  OK(samesumAllGatherStart(x, z + 7, 1, type, comm, &requests[8]));
  OK(samesumBroadcastStart(x + 2, z + 9, 1, type, 1, comm, &requests[9]));
  OK(samesumAllToAllStart(x, z + 10, 1, type, comm, &requests[10]));
  OK(samesumGatherStart(x, z + 12, 1, type, 0, comm, &requests[11]));
  OK(samesumScatterStart(x, z + 14, 1, type, 1, comm, &requests[12]));
  OK(samesumBarrierStart(comm, &requests[13]));
  for (int ended = 0; !ended;) OK(samesumRequestTest(requests[0], &ended));
  for (int i = 0, peer = 0, ended = 0; i < 14; ++i) {
    if (i % 2 == 1) {
      OK(samesumRequestTestWithin(requests[i], 120000, &ended));
      CHECK(ended == 1);
    }
    OK(samesumRequestWait(requests[i], &peer));
    CHECK(peer == (i < 2 ? 1 - rank : -1));
  }
  const int32_t wanted[2][15] = {{2, 3, 0, 3, 24, 101, 204, 1, 2, 101, 1, 2, 1, 2, 2},
                                 {1, 3, 3, 21, 24, 0, 2022, 1, 2, 101, 10, 11, 0, 0, 11}};
  CHECK(memcmp(z, wanted[rank], sizeof wanted[rank]) == 0);
  OK(samesumMemFree(z));

  /* Both refuse this at once, and their watchdogs find that they have done so alike. */
  CHECK(samesumAllReduceAsync(x, y, 2, samesumInt32, samesumSum, comm, NULL) ==
        samesumInvalidArgument);
  CHECK(strstr(samesumGetLastError(), "joined without a GPU") != NULL);
  OK(samesumCommSynchronize(comm));

  samesumComm_t reversed = NULL;
  int new_rank = -1;
  OK(samesumCommSplit(comm, 0, -rank, &reversed));
  OK(samesumCommUserRank(reversed, &new_rank));
  CHECK(new_rank == 1 - rank);
  CHECK(samesumAllReduce(x, y, (size_t)-1, samesumInt32, samesumSum, comm) ==
        samesumInvalidArgument);
  CHECK(samesumAllReduce(x, y, 1 + rank, samesumInt32, samesumSum, comm) == samesumMismatch);
  CHECK(strstr(samesumGetLastError(), "rank 1 called all-reduce (sum) of 2 int32") != NULL);
  samesumResult_t later = samesumSuccess;
  OK(samesumCommGetAsyncError(comm, &later));
  CHECK(later == samesumMismatch);
  OK(samesumCommDestroy(comm));
  OK(samesumBarrier(reversed));
  OK(samesumCommDestroy(reversed));
  return NULL;
}

int main(void) {
  int ranks[2] = {0, 1};
  pthread_t other;
  CHECK(pthread_create(&other, NULL, Rank, &ranks[1]) == 0);
  Rank(&ranks[0]);
  pthread_join(other, NULL);

  samesumComm_t comms[2];
  OK(samesumCommInitAll(comms, 2, NULL));
  OK(samesumCommAbort(comms[0]));
  CHECK(samesumBarrier(comms[0]) == samesumAborted);
  CHECK(samesumBarrier(comms[1]) == samesumPeerLost);
  CHECK(samesumBarrier(NULL) == samesumInvalidArgument);
  CHECK(strcmp(samesumGetErrorString(samesumTimeout), "timed out") == 0);
  OK(samesumCommDestroy(comms[0]));
  OK(samesumCommDestroy(comms[1]));
  puts("ok");
  return 0;
}
