/* Eight float32 values whose sum depends on the order of additions. In the public report jax#11366,
 * psum gives one of two answers for them from run to run. Here the answer is always 0x3F4A4783, on
 * any number of ranks.
 *
 *   cc eight_values.c $(pkg-config --cflags --libs samesum)
 *   mpirun -n 3 ./a.out
 */

#include <samesum/samesum.h>
#include <stdio.h>

static const float kValues[8] = {0.47143516F,  -1.1909757F, 1.432707F,  -0.3126519F,
                                 -0.72058874F, 0.8871629F,  0.8595884F, -0.6365235F};

static int Fail(void) {
  fprintf(stderr, "%s\n", samesumGetLastError());
  return 1;
}

int main(void) {
  samesumComm_t comm = NULL;
  if (samesumCommInit(&comm, NULL) != samesumSuccess) return Fail();
  int rank = 0;
  int ranks = 0;
  samesumCommUserRank(comm, &rank);
  samesumCommCount(comm, &ranks);

  /* Each value is a leaf, and each rank holds a run of them. */
  const int first = 8 * rank / ranks;
  const int leaves = 8 * (rank + 1) / ranks - first;
  union {
    float value;
    uint32_t bits;
  } sum = {0};
  if (samesumAllReduceLeaves(kValues + first, &sum, 1, leaves, samesumFloat32, samesumSum, comm) !=
      samesumSuccess) {
    return Fail();
  }
  printf("rank %d of %d: %.9g = 0x%08X\n", rank, ranks, sum.value, sum.bits);
  return samesumCommDestroy(comm);
}
