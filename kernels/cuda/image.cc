// Embeds what nvcc made of kernels.cu.

asm(".pushsection .rodata\n"
    ".balign 64\n"
    ".globl samesum_cuda_image\n"
    ".type samesum_cuda_image, %object\n"
    "samesum_cuda_image:\n"
    ".incbin \"" SAMESUM_CUDA_IMAGE
    "\"\n"
    ".size samesum_cuda_image, . - samesum_cuda_image\n"
    ".popsection");
