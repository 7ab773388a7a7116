// Embeds what nvcc made of kernels.cu.

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".globl samesum_cuda_image\n"
    ".hidden samesum_cuda_image\n"
    "samesum_cuda_image:\n"
    ".incbin \"" SAMESUM_CUDA_IMAGE
    "\"\n"
    ".popsection");
