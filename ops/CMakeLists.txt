samesum_part(ops PUBLIC samesum_kernels PRIVATE PkgConfig::hwy)
target_include_directories(samesum_ops PRIVATE ${operator_lists})
samesum_for_each_instruction_set(simd.cc)
# The compiler vectorises the loops that are marked for it, but only where nothing can trap.
target_compile_options(samesum_ops PRIVATE -fopenmp-simd -fno-trapping-math -fno-math-errno)
if(SAMESUM_SANITIZE)
  target_compile_options(samesum_ops PRIVATE -O1)
endif()
