//! Uploads weights through pinned memory. All threads fill one buffer, which reads the mapped file
//! in parallel, while the GPU fetches the ones before.

use std::collections::VecDeque;
use std::sync::Arc;

use cudarc::driver::result::memcpy_htod_async;
use cudarc::driver::{CudaEvent, CudaStream, DriverError, PinnedHostSlice};
use rayon::prelude::*;

const BUFFERS: usize = 3;
const BUFFER_BYTES: usize = 32 << 20;
const TASK_BYTES: usize = 1 << 20;
/// Up to this size, the driver sends a copy along with its commands.
const MAX_DIRECT_BYTES: usize = 64 << 10;

/// Each with the end of its latest copy, the oldest first.
pub struct Buffers(VecDeque<(PinnedHostSlice<u8>, CudaEvent)>);

impl Buffers {
    /// As many as the system will pin, which may be none.
    pub fn new(stream: &Arc<CudaStream>) -> Self {
        let allocate = |_| {
            // SAFETY: a buffer is written before it is read.
            let buffer = unsafe { stream.context().alloc_pinned(BUFFER_BYTES) };
            buffer.ok().zip(stream.context().new_event(None).ok())
        };
        Self((0..BUFFERS).map_while(allocate).collect())
    }

    /// # Safety
    /// As for `Driver::upload`.
    pub unsafe fn upload(
        &mut self,
        stream: &CudaStream,
        address: u64,
        bytes: &[u8],
    ) -> Result<(), DriverError> {
        stream.context().bind_to_thread()?;
        if self.0.is_empty() || bytes.len() <= MAX_DIRECT_BYTES {
            // SAFETY: the driver has read pageable memory by the time it returns.
            return unsafe { memcpy_htod_async(address, bytes, stream.cu_stream()) };
        }
        for (address, piece) in (address..)
            .step_by(BUFFER_BYTES)
            .zip(bytes.chunks(BUFFER_BYTES))
        {
            self.0.rotate_left(1);
            let (buffer, copied) = &mut self.0[0];
            copied.synchronize()?;
            let buffer = &mut buffer.as_mut_slice()?[..piece.len()];
            (buffer
                .par_chunks_mut(TASK_BYTES)
                .zip(piece.par_chunks(TASK_BYTES)))
            .for_each(|(to, from)| to.copy_from_slice(from));
            // SAFETY: the buffer is neither written nor freed until the event has passed.
            unsafe { memcpy_htod_async(address, buffer, stream.cu_stream()) }?;
            copied.record(stream)?;
        }
        Ok(())
    }
}

impl Drop for Buffers {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|(_, copied)| _ = copied.synchronize());
    }
}
