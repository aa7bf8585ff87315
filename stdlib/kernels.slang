// The kernel library; docs/guide/kernels.md describes it. `import kernels.matmul;` and so on import a single module.

__exported import kernels.matmul;
__exported import kernels.quantised;
__exported import kernels.attention;
__exported import kernels.mlp;
__exported import kernels.convolution;
__exported import kernels.activations;
