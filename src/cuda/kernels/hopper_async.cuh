// Hopper's barriers and asynchronous copies. Addresses of type uint32_t are in shared memory.
#pragma once

#include "hopper_config.h"
#include "prelude.cuh"

namespace kiln::hopper {

/// A CUtensorMap.
struct alignas(64) TensorMap {
  uint64_t opaque[16];
};

/// True in one lane of a converged warp. Unlike a test of the lane's number, it lets operands stay in uniform
/// registers.
__device__ inline bool elected() {
  uint32_t chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

/// Change the registers of each thread in a warp group. Those that one gives up, the block's others may take.
template <int left>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(left));
}

template <int total>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(total));
}

/// The same place in another block of the cluster.
__device__ inline uint32_t in_block(uint32_t address, int rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

/// An mbarrier. A phase ends when all arrivals and all expected bytes have come.
struct Barrier {
  uint32_t address;

  __device__ Barrier operator[](uint32_t index) const { return {address + 8 * index}; }
  __device__ void initialize(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory"); }
  __device__ void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(address, rank)) : "memory");
  }
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  /// Waits for the end of a phase, which must be the current or the previous one. Phase -1 has ended from the start.
  __device__ void wait(uint32_t phase) const {
    asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }"
                 :
                 : "r"(address), "r"(phase & 1)
                 : "memory");
  }
};

/// Waits for two barriers in the time of one.
__device__ inline void wait_for_both(Barrier a, uint32_t a_phase, Barrier b, uint32_t b_phase) {
  asm volatile(
      "{ .reg .pred p, q; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1;"
      "mbarrier.try_wait.parity.shared.b64 q, [%2], %3; and.pred p, p, q; @!p bra again; }"
      :
      : "r"(a.address), "r"(a_phase & 1), "r"(b.address), "r"(b_phase & 1)
      : "memory");
}

/// Makes new barriers visible to the copy engine and to every thread of the cluster.
template <int cluster>
__device__ void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  __syncthreads();
  // The releasing form of the arrival would fence global memory too.
  if (cluster > 1) asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

/// A thread's place in a ring of buffers between a producer and its consumers.
template <int stages>
class Ring {
 public:
  __device__ explicit Ring(Barrier barriers) : barriers_(barriers) {}

  __device__ void initialize(int consumers) const {
#pragma unroll
    for (int i = 0; i < 2 * stages; ++i) barriers_[i].initialize(i < stages ? 1 : consumers);
  }

  __device__ uint32_t stage() const { return stage_; }
  __device__ uint32_t lap() const { return lap_; }
  __device__ Barrier full() const { return barriers_[stage_]; }
  __device__ Barrier empty() const { return barriers_[stages + stage_]; }
  __device__ void wait_until_full() const { full().wait(lap_); }
  __device__ void wait_until_empty() const {
    if (lap_ > 0) empty().wait(lap_ - 1);
  }

  /// `count` should be a constant: a division between two wgmma would leave the tensor cores idle.
  __device__ void advance(uint32_t count = 1) {
    stage_ += count % stages;
    lap_ += count / stages;
    if (stage_ >= stages) stage_ -= stages, ++lap_;
  }

 private:
  Barrier barriers_;
  uint32_t stage_ = 0, lap_ = 0;
};

__device__ inline void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

__device__ inline void prefetch_into_l2(const char* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

#define KILN_GLOBAL_TO_SHARED ".shared::cluster.global.mbarrier::complete_tx::bytes"

/// Copies bytes to the same place in the cluster's first `blocks` blocks, or with 1 to this block.
template <int blocks>
__device__ void copy_bytes(uint32_t to, const char* from, int bytes, Barrier done) {
  if constexpr (blocks == 1) {
    asm volatile("cp.async.bulk" KILN_GLOBAL_TO_SHARED " [%0], [%1], %2, [%3];"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(done.address)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk" KILN_GLOBAL_TO_SHARED ".multicast::cluster [%0], [%1], %2, [%3], %4;"
                 :
                 : "r"(to), "l"(from), "r"(bytes), "r"(done.address), "h"(uint16_t((1 << blocks) - 1))
                 : "memory");
  }
}

// What lies outside the tensor arrives as zeros.
__device__ inline void copy_box(uint32_t to, const TensorMap& map, int channel, int row, Barrier done) {
  asm volatile("cp.async.bulk.tensor.2d" KILN_GLOBAL_TO_SHARED " [%0], [%1, {%3, %4}], [%2];"
               :
               : "r"(to), "l"(&map), "r"(done.address), "r"(channel), "r"(row)
               : "memory");
}

__device__ inline void copy_box(uint32_t to, const TensorMap& map, int channel, Axes at, int image, Barrier done) {
  asm volatile("cp.async.bulk.tensor.5d" KILN_GLOBAL_TO_SHARED " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               :
               : "r"(to), "l"(&map), "r"(done.address), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(image)
               : "memory");
}

__device__ inline void copy_box(uint32_t to, const TensorMap& map, const int (&at)[4], Barrier done) {
  asm volatile("cp.async.bulk.tensor.4d" KILN_GLOBAL_TO_SHARED " [%0], [%1, {%3, %4, %5, %6}], [%2];"
               :
               : "r"(to), "l"(&map), "r"(done.address), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3])
               : "memory");
}

/// Copies the element at `tap` of consecutive windows, of which the first has its corner `at`.
template <int rank>
__device__ void copy_im2col(uint32_t to, const TensorMap& map, int channel, Axes at, int image, Axes tap,
                            Barrier done) {
#define KILN_IM2COL(dimensions, operands)                                                                          \
  asm volatile("cp.async.bulk.tensor." dimensions ".im2col" KILN_GLOBAL_TO_SHARED " [%0], " operands ";"           \
               :                                                                                                   \
               : "r"(to), "l"(&map), "r"(done.address), "r"(channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(image), \
                 "h"(uint16_t(tap.x)), "h"(uint16_t(tap.y)), "h"(uint16_t(tap.z))                                  \
               : "memory")
  if constexpr (rank == 1) KILN_IM2COL("3d", "[%1, {%3, %4, %7}], [%2], {%8}");
  if constexpr (rank == 2) KILN_IM2COL("4d", "[%1, {%3, %4, %5, %7}], [%2], {%8, %9}");
  if constexpr (rank == 3) KILN_IM2COL("5d", "[%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}");
}

/// Stores in another block of the cluster, and counts the bytes on its barrier.
__device__ inline void send(uint32_t to, const float (&values)[4], Barrier done, int rank) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2, %3, %4, %5}, [%1];"
               :
               : "r"(in_block(to, rank)), "r"(in_block(done.address, rank)), "f"(values[0]), "f"(values[1]),
                 "f"(values[2]), "f"(values[3])
               : "memory");
}

}  // namespace kiln::hopper
