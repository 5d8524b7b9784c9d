#pragma once

#include <cstdint>

// A weight in another library's best form, for one number of rows. compare.py loads these with
// ctypes. Weights are [N, K] and row-major, and so are x and the result.

struct Peer {
  virtual ~Peer() = default;
  virtual Peer* copy() const = 0;
  virtual void run(const void* x, void* out) = 0;
};

extern "C" {

// Both give null where the library has no fast kernel for the problem.
// Types are "f32", "bf16", "f16", "s8", "u8" or "s4". Integer weights have scales [groups, N].
// s4 weights are [K, N], and stay so: oneDNN cannot repack them.
Peer* onednn_peer(const char* x_type, const char* w_type, void* w, void* scales, int64_t groups,
                  int64_t m, int64_t n, int64_t k);
// Converts float32 weights to a type such as "q4_0", and leaves what they now stand for in `w`.
Peer* ggml_peer(const char* type, float* w, int64_t m, int64_t n, int64_t k, int threads);

// Another of the same, whose weights have memory of their own.
Peer* peer_copy(const Peer* peer);
void peer_run(Peer* peer, const void* x, void* out);
void peer_free(Peer* peer);
}
