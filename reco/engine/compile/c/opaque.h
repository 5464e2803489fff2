// NVIDIA's compiler, and others that build on an old LLVM, make `x < 0.0f ? x : 0.0f` a minimum.
// That gives -0.0f where it must give 0.0f. They cannot if they do not know what is compared. These return their argument.
#ifdef __OPENCL_VERSION__
DEVICE float opaque_f32(float x) { volatile float held = x; return held; }
#ifdef cl_khr_fp64
DEVICE double opaque_f64(double x) { volatile double held = x; return held; }
#endif
#else
DEVICE float opaque_f32(float x) { asm ("" : "+f" (x)); return x; }
DEVICE double opaque_f64(double x) { asm ("" : "+d" (x)); return x; }
#endif

// If a float's bits are a choice between 1 and 0, the assembler of CUDA 13.0 widens it to the double 1.0 or 0.0.
// It cannot once they are combined with a zero that it does not know: no launch has a third dimension.
#undef float32_of
#ifdef __OPENCL_VERSION__
#define float32_of(bits) as_float((int)(bits) ^ (int)get_group_id(2))
#else
#define float32_of(bits) __int_as_float((int)(bits) ^ (int)blockIdx.z)
#endif

// NVIDIA's assembler takes max(|x|, -1) for |x|, which is wrong for NaN. It cannot if it does not see the absolute value.
#undef magnitude_f32
#define magnitude_f32(x) float32_of(bits_of_f32(x) & 0x7FFFFFFF)
