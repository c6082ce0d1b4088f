"""Matrix multiplication by cuBLAS. It loads the GPU as heavily as a convolution, without cuDNN."""
