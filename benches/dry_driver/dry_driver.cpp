// A stand-in for NVIDIA's driver, cuBLAS, cuBLASLt and cuRAND, which benches/dry-run preloads into vlrig.
//
// It checks each call, counts it and queues its estimated time. It computes only inside vlrig's
// check of its kernels (in_check.h); elsewhere every result is zero. The parts are headers of this
// one unit, because the toolkit's headers take most of the time to compile. Their state is
// allocated and never destroyed, because other threads may still call in while the process exits.

#include "api_blas.h"
#include "api_blas_lt.h"
#include "api_device.h"
#include "api_kernels.h"
#include "api_memory.h"
#include "api_nvrtc.h"
#include "api_streams.h"
