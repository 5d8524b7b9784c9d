#pragma once

namespace plait {

// The integer dot-product extensions. Each is false on another architecture.
bool has_avx_vnni();
bool has_avx512_vnni();
bool has_neon_dot_product();

}  // namespace plait
