// The driver's entry points for the pool, fills and copies.
#pragma once

#include "api_device.h"
#include "work.h"

namespace dry {

inline const auto DEFAULT_POOL = CUmemoryPool(0xd0);

template <typename Body>
CUresult call_on_pool(const char* function, CUmemoryPool handle, Body body) {
    return call(function, Needs::Driver, [&] {
        if (handle != DEFAULT_POOL) throw Refusal{"the pool is unknown"};
        body();
    });
}

inline double transfer_seconds(size_t bytes) { return LAUNCH_SECONDS + bytes / settings.card.pageable_bytes; }

// The sizes of the host's pinned buffers, by address.
inline auto& pinned = *new std::map<const char*, size_t>;

inline bool is_pinned(const char* start, size_t bytes) {
    auto found = pinned.upper_bound(start);
    return found != pinned.begin() && (--found, start + bytes <= found->first + found->second);
}

extern "C" {

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    return call(__func__, Needs::Context, [&] {
        if (!settings.pins) throw Failure{CUDA_ERROR_OUT_OF_MEMORY};
        pinned[static_cast<char*>(*address = malloc(bytes))] = bytes;
    });
}

CUresult cuMemFreeHost(void* address) {
    return call(__func__, Needs::Context, [&] {
        if (!pinned.erase(static_cast<char*>(address))) throw Refusal{"the address is not that of a pinned buffer"};
        free(address);
    });
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* handle, CUdevice device) {
    return call_on_device(__func__, device, [&] { *handle = DEFAULT_POOL; });
}

CUresult cuDeviceGetMemPool(CUmemoryPool* handle, CUdevice device) {
    return call_on_device(__func__, device, [&] { *handle = DEFAULT_POOL; });
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
    return call_on_pool(__func__, handle, [&] {
        if (which != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD) throw Refusal{"only the release threshold is simulated", CUDA_ERROR_NOT_SUPPORTED};
        pool.release_threshold = *static_cast<cuuint64_t*>(value);
    });
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute which, void* value) {
    return call_on_pool(__func__, handle, [&] {
        cuuint64_t& bytes = *static_cast<cuuint64_t*>(value);
        switch (which) {
            case CU_MEMPOOL_ATTR_RELEASE_THRESHOLD: return bytes = pool.release_threshold;
            case CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT: return bytes = pool.reserved;
            case CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH: return bytes = counts.reserved_bytes;
            case CU_MEMPOOL_ATTR_USED_MEM_CURRENT: return bytes = pool.used;
            case CU_MEMPOOL_ATTR_USED_MEM_HIGH: return bytes = counts.peak_bytes;
            default: throw Refusal{"the policies of reuse are not simulated", CUDA_ERROR_NOT_SUPPORTED};
        }
    });
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    return call_on_pool(__func__, handle, [&] { pool.trim(keep); });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
    return call(__func__, Needs::Context, [&] {
        *free = pool.free_on_card();
        *total = settings.total_bytes;
    });
}

CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
    return call(__func__, Needs::Context, [&] {
        // A real driver would make the graph own the block, outside the pool and so outside any plan.
        stream_of(stream).forbid_in_capture("an allocation");
        *address = bytes ? allocate(bytes, in_check()) : 0;
    });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    return call(__func__, Needs::Context, [&] {
        stream_of(stream).forbid_in_capture("a free");
        if (address) release(address);
    });
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes, CUstream stream) {
    return call(__func__, Needs::Context, [&] {
        Work work = {roofline_seconds(bytes)};
        const Pointer to = work.use(address, bytes, "the destination");
        work.compute = [=] {
            if (bytes && (to.has_contents() || (value && to.block->keeps_contents()))) memset(to.host(), value, bytes);
        };
        stream_of(stream).submit(std::move(work), in_check());
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr destination, CUdeviceptr source, size_t bytes, CUstream stream) {
    return call(__func__, Needs::Context, [&] {
        Work work = {roofline_seconds(2.0 * bytes)};
        const Pointer to = work.use(destination, bytes, "the destination"), from = work.use(source, bytes, "the source");
        work.compute = [=] {
            if (bytes && from.has_contents() && to.block->keeps_contents())
                memmove(to.host(), from.host(), bytes);
            else if (to.has_contents())
                memset(to.host(), 0, bytes);
        };
        stream_of(stream).submit(std::move(work), in_check());
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr destination, const void* source, size_t bytes, CUstream stream) {
    return call(__func__, Needs::Context, [&] {
        stream_of(stream).forbid_in_capture("a copy from the host");
        const Pointer to = locate(destination, bytes, "the destination");
        if (bytes && to.block->keeps_contents()) memcpy(to.host(), source, bytes);
        const bool direct = is_pinned(static_cast<const char*>(source), bytes);
        if (!stream_of(stream).submit({direct ? LAUNCH_SECONDS + bytes / settings.card.pinned_bytes : transfer_seconds(bytes)}, in_check())) return;
        counts.uploaded_bytes += bytes;
        counts.pinned_bytes += direct ? bytes : 0;
        // Up to this size, a copy from pageable memory travels with the commands and does not wait.
        if (!direct && bytes > 64 * KIB) blocked_until = idle_at;
    });
}

CUresult cuMemcpyDtoHAsync(void* destination, CUdeviceptr source, size_t bytes, CUstream stream) {
    return call(__func__, Needs::Context, [&] {
        stream_of(stream).forbid_in_capture("a copy to the host");
        const Pointer from = locate(source, bytes, "the source");
        from.has_contents() ? memcpy(destination, from.host(), bytes) : memset(destination, 0, bytes);
        if (!stream_of(stream).submit({transfer_seconds(bytes)}, in_check())) return;
        counts.downloaded_bytes += bytes;
        // A copy to pageable memory returns only when it is done, and candle relies on that.
        counts.synchronisations++;
        blocked_until = idle_at;
    });
}

}  // extern "C"
}  // namespace dry
