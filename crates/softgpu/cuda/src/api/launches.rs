//! Launching kernels, whose names say how long they last.

use std::hash::BuildHasher;

use runlist_softgpu_link::{Kernel, Length, Nanos};
use rustc_hash::FxBuildHasher;

use crate::abi::sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
use crate::abi::{Error, Handle, INVALID_VALUE, Out, Result, c_void, require, sys};
use crate::api::devices::{MAX_BLOCK, MAX_GRID, MAX_THREADS_PER_BLOCK, card, residency};
use crate::driver::Call;
use crate::hardware::hardware;
use crate::stream::Operation;

/// An ordinary kernel takes this long for each fill of the device with its blocks.
const WAVE: Nanos = 2_000;
/// `CU_LAUNCH_PARAM_BUFFER_POINTER`.
const BUFFER_POINTER: usize = sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize;

/// Everything that a launch says.
pub(crate) struct Launch {
    pub(crate) function: Handle,
    pub(crate) grid: [u32; 3],
    pub(crate) block: [u32; 3],
    pub(crate) shared_memory: u32,
    pub(crate) cooperative: bool,
    pub(crate) params: *mut *mut c_void,
    pub(crate) extra: *mut *mut c_void,
}

impl Launch {
    /// Only for a kernel whose name promises that it has one.
    fn first_parameter(&self) -> Result<u64> {
        // SAFETY: both come from the program. `params` holds a pointer to each parameter, and
        // `extra` holds pairs of key and value up to a null key.
        unsafe {
            let mut slot = self.params;
            if slot.is_null() {
                slot = self.extra;
                while slot.as_ref().ok_or(INVALID_VALUE)?.addr() != BUFFER_POINTER {
                    require(!(*slot).is_null())?;
                    slot = slot.add(2);
                }
                slot = slot.add(1);
            }
            require(!(*slot).is_null())?;
            Ok((*slot).cast::<u64>().read_unaligned())
        }
    }
}

fn blocks_per_multiprocessor(threads: u32, shared_memory: u64) -> u32 {
    let (most_threads, most_blocks) = residency();
    let by_memory = u64::from(card().shared_memory_bytes.cast_unsigned()) / shared_memory.max(1);
    (most_threads / threads.next_multiple_of(32)).min(most_blocks).min(by_memory as u32)
}

impl Call {
    pub(crate) fn kernel_of(&mut self, launch: &Launch, context: Handle) -> Result<Kernel> {
        let function = self.function_in(launch.function, context)?;
        let volume = |sides: [u32; 3], most: [u32; 3]| {
            require(sides.iter().zip(most).all(|(side, most)| (1..=most).contains(side)))?;
            Ok(sides.iter().fold(1, |volume: u32, &side| volume.saturating_mul(side)))
        };
        let (blocks, threads) = (volume(launch.grid, MAX_GRID)?, volume(launch.block, MAX_BLOCK)?);
        require(threads <= MAX_THREADS_PER_BLOCK)?;
        require(launch.shared_memory <= function.shared_memory_limit.cast_unsigned())?;
        require(launch.params.is_null() || launch.extra.is_null())?;
        let resident = || {
            blocks_per_multiprocessor(threads, launch.shared_memory.into()) * card().multiprocessors
        };
        if launch.cooperative && blocks > resident() {
            return Err(Error::CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE);
        }

        let name = function.name.to_bytes();
        let length = if name.starts_with(b"spin") {
            Length::Fixed(launch.first_parameter()?)
        } else if name.starts_with(b"barrier") {
            let peers = launch.first_parameter()?.try_into().unwrap_or(u32::MAX);
            Length::Barrier { name: FxBuildHasher.hash_one(name) as u32, peers }
        } else if name.starts_with(b"forever") {
            Length::Endless
        } else if hardware().config.instant {
            Length::Fixed(0)
        } else {
            Length::Fixed(WAVE * u64::from(blocks.div_ceil(resident())))
        };
        Ok(Kernel { blocks, length })
    }

    fn launch(&mut self, launch: &Launch, stream: Handle) -> Result {
        let stream = self.resolve(stream)?;
        let context = self.stream(stream)?.context;
        let kernel = self.kernel_of(launch, context)?;
        self.enqueue(stream, Operation::Kernel(kernel))
    }
}

pub(crate) fn cuLaunchKernel(
    call: &mut Call,
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_memory: u32,
    stream: Handle,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    call.launch(
        &Launch { function, grid, block, shared_memory, cooperative: false, params, extra },
        stream,
    )
}

pub(crate) fn cuLaunchCooperativeKernel(
    call: &mut Call,
    function: Handle,
    grid_x: u32,
    grid_y: u32,
    grid_z: u32,
    block_x: u32,
    block_y: u32,
    block_z: u32,
    shared_memory: u32,
    stream: Handle,
    params: *mut *mut c_void,
) -> Result {
    let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
    let extra = std::ptr::null_mut();
    call.launch(
        &Launch { function, grid, block, shared_memory, cooperative: true, params, extra },
        stream,
    )
}

/// Of the attributes, only being cooperative makes a difference here.
pub(crate) fn cuLaunchKernelEx(
    call: &mut Call,
    config: Option<&sys::CUlaunchConfig>,
    function: Handle,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> Result {
    let config = config.ok_or(INVALID_VALUE)?;
    require(config.numAttrs == 0 || !config.attrs.is_null())?;
    // SAFETY: there are that many attributes. Each begins with its ID, which is read as an
    // integer, and the ID says which member of the value is set.
    let cooperative = (0..config.numAttrs as usize).any(|n| unsafe {
        let attribute = config.attrs.add(n);
        attribute.cast::<u32>().read() == CU_LAUNCH_ATTRIBUTE_COOPERATIVE as u32
            && (*attribute).value.cooperative != 0
    });
    let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
    let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
    let shared_memory = config.sharedMemBytes;
    let launch = Launch { function, grid, block, shared_memory, cooperative, params, extra };
    call.launch(&launch, config.hStream as Handle)
}

pub(crate) fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    call: &mut Call,
    out: Out<u32>,
    function: Handle,
    threads: u32,
    shared_memory: u64,
) -> Result {
    call.function(function)?;
    require((1..=MAX_THREADS_PER_BLOCK).contains(&threads))?;
    out.set(blocks_per_multiprocessor(threads, shared_memory))
}
