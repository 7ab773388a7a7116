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
