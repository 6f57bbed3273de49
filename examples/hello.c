/* muster run --nproc-per-node 4 ./hello */
#include <muster/c.h>
#include <stdio.h>

int main() {
  muster_worker* worker;
  char name[16] = "";
  int error = muster_join(nullptr, nullptr, 0, -1, 0, &worker);
  if (!error) {
    if (muster_rank(worker) == 0) snprintf(name, sizeof name, "run-7");
    error = muster_broadcast(worker, name, sizeof name, 0, 0);
  }
  if (error) {
    fprintf(stderr, "%s\n", muster_last_error());
  } else {
    printf("rank %d of %d is in %s\n", muster_rank(worker), muster_size(worker), name);
  }
  muster_leave(worker, error ? muster_last_error() : nullptr);
  return error != 0;
}
