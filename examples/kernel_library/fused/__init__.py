"""A small kernel library: SwiGLU in eager, fused, compiled and Triton form."""
