//! The demo's processes: ordinary OpenCL programs that know nothing about scheduling.

use std::io::{self, Write};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Context, Result, anyhow};
use clap::Subcommand;
use runlist_opencl::sys::{
    CL_DEVICE_MAX_COMPUTE_UNITS, CL_DEVICE_TYPE, CL_DEVICE_TYPE_GPU, CL_MEM_READ_WRITE,
    cl_command_queue, cl_device_type, cl_int, cl_kernel, cl_mem, cl_uint,
};
use runlist_opencl::{Api, call, check, info};
use serde::{Deserialize, Serialize};

const SOURCE: &std::ffi::CStr = c"kernel void churn(global uint *out, uint rounds) {
    uint x = get_global_id(0);
    for (uint i = 0; i < rounds; i++) x = (x ^ (x >> 15)) * 1664525u + 1013904223u;
    out[get_global_id(0)] = x;
}";

const HOG_KERNEL: Duration = Duration::from_micros(900);
const HOG_BATCH: u32 = 32;
/// Each half as long as a hog's.
const SERVICE_KERNELS: u32 = 8;
const SERVICE_PERIOD: Duration = Duration::from_millis(20);

/// Each prints one line of JSON. The last two first print an empty line when they are ready, and
/// start when their input closes.
#[derive(Clone, Copy, Debug, Subcommand)]
pub(crate) enum Workload {
    Calibrate,
    Service { rounds: cl_uint, millis: u64 },
    Hog { rounds: cl_uint, millis: u64 },
}

#[derive(Serialize, Deserialize)]
pub(super) struct Calibration {
    pub(super) device: String,
    pub(super) is_gpu: bool,
    /// What makes a hog's kernel last [`HOG_KERNEL`].
    pub(super) rounds: cl_uint,
    pub(super) hog_kernel_seconds: f64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Outcome {
    /// In kernels of a hog's length.
    pub(super) kernels_per_second: f64,
    /// How long each batch took, from shortest to longest.
    pub(super) batch_seconds: Vec<f64>,
}

impl Workload {
    pub(crate) fn run(self) -> Result<()> {
        let device = Device::open()?;
        let line = match self {
            Self::Calibrate => serde_json::to_string(&device.calibrate()?),
            Self::Service { rounds, millis } => {
                let outcome = device.repeat(rounds / 2, SERVICE_KERNELS, SERVICE_PERIOD, millis)?;
                serde_json::to_string(&Outcome {
                    kernels_per_second: outcome.kernels_per_second / 2.0,
                    ..outcome
                })
            }
            Self::Hog { rounds, millis } => {
                serde_json::to_string(&device.repeat(rounds, HOG_BATCH, Duration::ZERO, millis)?)
            }
        };
        Ok(writeln!(io::stdout(), "{}", line?)?)
    }
}

/// Its objects last as long as the process.
struct Device {
    api: Api,
    name: String,
    is_gpu: bool,
    queue: cl_command_queue,
    kernel: cl_kernel,
    items: usize,
}

fn step(what: &str, status: cl_int) -> Result<()> {
    check(status).map_err(|error| anyhow!("cannot {what}: OpenCL error {error}"))
}

fn create<T>(what: &str, call: impl FnOnce(*mut cl_int) -> T) -> Result<T> {
    let mut status = 0;
    let object = call(&raw mut status);
    step(what, status).map(|()| object)
}

impl Device {
    /// The first GPU, or else the first device.
    fn open() -> Result<Self> {
        const NONE: &str =
            "no OpenCL device was found; Debian's pocl-opencl-icd package makes one of the CPU";
        let api = runlist_devices::open_opencl()?.context(NONE)?;
        // SAFETY: every handle comes from the driver, and every pointer outlives its call.
        unsafe {
            let kind = |device| {
                info!(api, clGetDeviceInfo(device, CL_DEVICE_TYPE) as cl_device_type).unwrap_or(0)
            };
            let is_gpu = |device| kind(device) & CL_DEVICE_TYPE_GPU != 0;
            let device = api
                .all_devices()
                .into_iter()
                .min_by_key(|&device| !is_gpu(device))
                .context(NONE)?;
            let units = info!(api, clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS) as cl_uint)
                .unwrap_or(1);
            let items = units as usize * 1024;

            let context = create("make a context", |status| {
                call!(
                    api,
                    clCreateContext(
                        ptr::null(),
                        1,
                        &raw const device,
                        None,
                        ptr::null_mut(),
                        status
                    )
                )
            })?;
            let queue = create("make a queue", |status| {
                call!(api, clCreateCommandQueue(context, device, 0, status))
            })?;
            let buffer = create("make a buffer", |status| {
                call!(
                    api,
                    clCreateBuffer(context, CL_MEM_READ_WRITE, items * 4, ptr::null_mut(), status)
                )
            })?;
            let program = create("make a program", |status| {
                call!(
                    api,
                    clCreateProgramWithSource(
                        context,
                        1,
                        [SOURCE.as_ptr()].as_mut_ptr(),
                        ptr::null(),
                        status
                    )
                )
            })?;
            step(
                "build",
                call!(
                    api,
                    clBuildProgram(program, 0, ptr::null(), ptr::null(), None, ptr::null_mut())
                ),
            )?;
            let kernel = create("make a kernel", |status| {
                call!(api, clCreateKernel(program, c"churn".as_ptr(), status))
            })?;
            step(
                "set the buffer",
                call!(
                    api,
                    clSetKernelArg(kernel, 0, size_of::<cl_mem>(), (&raw const buffer).cast())
                ),
            )?;

            let device = Self {
                name: api.device_name(device),
                is_gpu: is_gpu(device),
                api,
                queue,
                kernel,
                items,
            };
            // Some drivers compile at the first launch.
            device.batch(1, 1).map(|_| device)
        }
    }

    /// Runs `count` kernels and returns how long that took.
    fn batch(&self, rounds: cl_uint, count: u32) -> Result<Duration> {
        let began = Instant::now();
        let (api, global) = (&self.api, &raw const self.items);
        // SAFETY: as in `open`.
        unsafe {
            step(
                "set the rounds",
                call!(api, clSetKernelArg(self.kernel, 1, 4, (&raw const rounds).cast())),
            )?;
            for _ in 0..count {
                let (none, no_waits, no_event) = (ptr::null(), ptr::null(), ptr::null_mut());
                let launch = call!(
                    api,
                    clEnqueueNDRangeKernel(
                        self.queue,
                        self.kernel,
                        1,
                        none,
                        global,
                        none,
                        0,
                        no_waits,
                        no_event
                    )
                );
                step("launch", launch)?;
            }
            step("finish", call!(api, clFinish(self.queue)))?;
        }
        Ok(began.elapsed())
    }

    fn calibrate(self) -> Result<Calibration> {
        let length = |rounds| {
            let best = (0..5).try_fold(Duration::MAX, |best, _| {
                self.batch(rounds, HOG_BATCH).map(|took| took.min(best))
            })?;
            anyhow::Ok(best / HOG_BATCH)
        };
        let mut rounds: cl_uint = 16;
        for _ in 0..4 {
            let scaled =
                u128::from(rounds) * HOG_KERNEL.as_nanos() / length(rounds)?.as_nanos().max(1);
            rounds = cl_uint::try_from(scaled).unwrap_or(cl_uint::MAX).max(2);
        }
        let hog_kernel_seconds = length(rounds)?.as_secs_f64();
        Ok(Calibration { device: self.name, is_gpu: self.is_gpu, rounds, hog_kernel_seconds })
    }

    fn repeat(
        &self,
        rounds: cl_uint,
        count: u32,
        period: Duration,
        millis: u64,
    ) -> Result<Outcome> {
        writeln!(io::stdout())?;
        io::stdin().read_line(&mut String::new())?;
        let (began, mut kernels, mut batch_seconds) = (Instant::now(), 0, Vec::new());
        while began.elapsed() < Duration::from_millis(millis) {
            let took = self.batch(rounds, count)?;
            kernels += count;
            batch_seconds.push(took.as_secs_f64());
            thread::sleep(period.saturating_sub(took));
        }
        batch_seconds.sort_by(f64::total_cmp);
        Ok(Outcome {
            kernels_per_second: f64::from(kernels) / began.elapsed().as_secs_f64(),
            batch_seconds,
        })
    }
}
