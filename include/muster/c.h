/* muster for C, and for programs with an Abseil, protobuf or C++ library of
 * their own. Link with -lmuster_c, which shares no other symbol with them.
 *
 * The functions that return an int return 0, or a status code of docs/errors.md
 * by gRPC's numbers. All are thread-safe, except that nothing may use a worker
 * during or after muster_leave. A `timeout` is in seconds, and 0 is the
 * default.
 */
#ifndef MUSTER_C_H_
#define MUSTER_C_H_

/* NOLINTBEGIN(modernize-*,readability-identifier-naming) */

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct muster_worker muster_worker;
struct ncclComm;

/* A member has died or left, and muster_rejoin carries on. */
#define MUSTER_MEMBER_LOST 10

/* The message of the calling thread's last error, until its next. */
const char* muster_last_error(void);

/* Blocks until the job has formed, and sets `*worker`. What is NULL, a size of
 * 0 or a rank of -1 comes from the environment or the coordinator. */
int muster_join(const char* coordinator, const char* job, int size, int rank,
                double timeout, muster_worker** worker);

/* In the present generation. They do not block. */
int muster_rank(const muster_worker* worker);
int muster_size(const muster_worker* worker);
int muster_local_rank(const muster_worker* worker);

/* Collective, and block. All ranks must give the same `size`; one that does not
 * gets an error, and its `data` stays as it was. */
int muster_broadcast(muster_worker* worker, void* data, size_t size, int root,
                     double timeout);
int muster_barrier(muster_worker* worker, double timeout);

/* Collective, and blocks. Sets `*comm` to an ordinary ncclComm_t on GPU
 * `device`, which the caller owns. */
int muster_nccl_comm(muster_worker* worker, int device, double timeout,
                     struct ncclComm** comm);

/* Calls `callback` on a thread of muster's whenever a generation fails, with
 * its first cause, which lasts until it returns. It may abort communicators,
 * but must not call muster_leave. None runs once muster_leave has returned. */
void muster_on_death(muster_worker* worker,
                     void (*callback)(const char* cause, void* context),
                     void* context);

/* Blocks until the next generation has formed. */
int muster_rejoin(muster_worker* worker, double timeout);

/* Leaves and frees the worker, which may be NULL. With an `error` that is not
 * NULL, the others see a death with that cause. Waits 10 seconds at most for
 * the coordinator, and then for a death callback that is still running. */
int muster_leave(muster_worker* worker, const char* error);

#ifdef __cplusplus
}
#endif

/* NOLINTEND(modernize-*,readability-identifier-naming) */

#endif /* MUSTER_C_H_ */
