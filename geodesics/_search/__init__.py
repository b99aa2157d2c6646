"""Finding a path: the policy, its kernels, the drivers and the derivatives."""
