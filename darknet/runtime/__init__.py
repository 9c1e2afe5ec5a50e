"""The C kernels, and the compiler from a graph to a program for them. No torch."""
