// The part of a Rust export that is the same for every package.
//
// Each kernel's function hands `run` a pointer to each of its arguments. `run` finds the device, loads the kernel there
// at its first use, lets the kernel's generated `Check` hold the launch to its contract, and calls the driver. What is
// loaded is set once and never freed, so a later launch takes no lock.

use std::ffi::{c_char, c_void, CStr};
use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, OnceLock, PoisonError};

/// Why a launch failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// There is no driver for CUDA 12 or later, or it sees no GPU.
    NoDriver = 1,
    /// This GPU and driver can run none of the kernel's images.
    NoImage = 2,
    /// It breaks the kernel's contract, or a limit of the kernel or of the device.
    InvalidLaunch = 3,
    /// A call to the driver failed.
    DriverError = 4,
}

/// A launch that failed, and queued nothing. It displays as a message that names the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Cause>); // one word, so that each of a contract's many `?` is little code

#[derive(Clone, Debug, PartialEq, Eq)]
struct Cause {
    status: Status,
    message: String,
}

impl Error {
    /// The kind of cause.
    pub fn status(&self) -> Status {
        self.0.status
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.message)
    }
}

impl std::error::Error for Error {}

/// Leave at its default whatever is not needed, or is set by the kernel's contract.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// A zero launches nothing.
    pub grid: [u32; 3],
    /// A zero is an error.
    pub block: [u32; 3],
    /// A `CUstream`. Null is the default stream.
    pub stream: *mut c_void,
    /// The dynamic shared memory.
    pub shared_bytes: u32,
    /// The blocks of a cluster, or zeros for none.
    pub cluster: [u32; 3],
    /// Whether the grid can synchronise.
    pub cooperative: bool,
    /// Whether it may start before the kernel ahead of it in the stream ends.
    pub dependent: bool,
}

impl Default for Launch {
    fn default() -> Self {
        // SAFETY: zero is a value of every field.
        unsafe { std::mem::zeroed() }
    }
}

pub type Outcome<T = ()> = Result<T, Error>;
type Handle = *mut c_void;
type Shape = [i64; 3];

// The driver's binary interface.

#[repr(C, align(8))]
#[derive(Clone, Copy, Default)]
struct Attribute {
    id: [u32; 2],
    value: [u32; 16],
}

#[repr(C)]
struct Config {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    stream: Handle,
    attributes: *const Attribute,
    count: u32,
}

#[repr(C, align(128))]
struct TensorMap([u8; 128]);

unsafe extern "C" {
    fn dlopen(file: *const c_char, flags: i32) -> Handle;
    fn dlsym(library: Handle, symbol: *const c_char) -> Handle;
}

type Find = unsafe extern "C" fn(*const c_char, *mut Handle, i32, u64, *mut i32) -> i32;
type ErrorName = unsafe extern "C" fn(i32, *mut *const c_char) -> i32;

/// Each with the CUDA version that gave it this form.
macro_rules! functions {
    ($($name:ident $version:literal ($($parameter:ty),*);)*) => {
        struct Functions {
            $($name: unsafe extern "C" fn($($parameter),*) -> i32,)*
        }

        impl Functions {
            fn find(find: impl Fn(&str, i32) -> Outcome<Handle>) -> Outcome<Self> {
                Ok(Self {$($name: {
                    let address = find(concat!(stringify!($name), "\0"), $version)?;
                    // SAFETY: it is not null, and cuda.h gives it this type.
                    unsafe { std::mem::transmute::<Handle, unsafe extern "C" fn($($parameter),*) -> i32>(address) }
                },)*})
            }
        }
    };
}

functions! {
    cuInit 2000 (u32);
    cuDriverGetVersion 2020 (*mut i32);
    cuDeviceGetCount 2000 (*mut i32);
    cuDeviceGetAttribute 2000 (*mut i32, i32, i32);
    cuDevicePrimaryCtxRetain 7000 (*mut Handle, i32);
    cuCtxGetCurrent 4000 (*mut Handle);
    cuCtxGetDevice 2000 (*mut i32);
    cuCtxPushCurrent 4000 (Handle);
    cuCtxPopCurrent 4000 (*mut Handle);
    cuStreamGetCtx 9020 (Handle, *mut Handle);
    cuThreadExchangeStreamCaptureMode 10010 (*mut i32);
    cuLibraryLoadData 12000 (*mut Handle, *const u8, Handle, Handle, u32, Handle, Handle, u32);
    cuLibraryGetKernel 12000 (*mut Handle, Handle, *const u8);
    cuKernelGetAttribute 12000 (*mut i32, i32, Handle, i32);
    cuKernelSetAttribute 12000 (i32, i32, Handle, i32);
    cuKernelGetFunction 12000 (*mut Handle, Handle);
    cuOccupancyMaxActiveBlocksPerMultiprocessor 6050 (*mut i32, Handle, i32, usize);
    cuOccupancyMaxActiveClusters 11070 (*mut i32, Handle, *const Config);
    cuTensorMapEncodeTiled 12000
        (*mut TensorMap, i32, u32, i64, *const i64, *const i64, *const u32, *const u32, i32, i32, i32, i32);
    cuLaunchKernel 4000 (Handle, u32, u32, u32, u32, u32, u32, u32, Handle, *const Handle, Handle);
    cuLaunchKernelEx 11060 (*const Config, Handle, *const Handle, Handle);
}

struct Driver {
    functions: Functions,
    error_name: Option<ErrorName>,
    version: i32,
    devices: i32,
}

macro_rules! cuda {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let function = $driver.functions.$name;
        // SAFETY: its pointers are to live values, and a kernel's `unsafe fn` answers for the caller's own.
        checked($driver.error_name, stringify!($name), unsafe { function($($argument),*) })
    }};
}

const GRID: usize = 0;
const BLOCK: usize = 1;
const CLUSTER: usize = 2;
const SHARED: usize = 3;
const COOPERATIVE: usize = 4;
const DEPENDENT: usize = 5;
const NAMES: [&str; 6] = ["grid", "block", "cluster", "shared_bytes", "cooperative", "dependent"];
const MAX_CLUSTER: i32 = 16;
const PER_THREAD_STREAM: usize = 2;

// What the generated tables are made of. A handle that threads share is held as a number.

#[repr(C, align(64))]
pub struct Aligned<T: ?Sized>(pub T);

pub type Check = fn(&mut Call) -> Outcome;

pub struct Image {
    pub file: &'static Aligned<[u8]>,
    pub start: usize,
    /// A bit for each compute capability that runs it.
    pub sms: [u64; 4],
    pub ptx: bool,
    /// The CUDA version that PTX needs, or that built a cubin.
    pub release: i32,
    pub library: OnceLock<usize>,
}

/// A kernel in one image.
pub struct Entry {
    pub image: &'static Image,
    /// It ends in a zero.
    pub symbol: &'static [u8],
    /// What it was compiled for, or zeros.
    pub block: Shape,
    pub cluster: Shape,
    /// Its grid does, as `__block_size__` has it.
    pub counts_clusters: bool,
    pub check: Check,
    /// Of its contract.
    pub constants: &'static [i64],
}

/// A kernel on one device.
pub struct Loaded {
    entry: &'static Entry,
    handle: usize,
    device: i32,
    capability: i32,
    sms: i32,
    threads: i32,
    shared_bytes: i32,
    grid: [i32; 3],
    block: [i32; 3],
}

pub struct Kernel {
    pub name: &'static str,
    pub targets: &'static str,
    /// The best first.
    pub entries: &'static [Entry],
    /// By device.
    pub loaded: OnceLock<Box<[OnceLock<Loaded>]>>,
}

/// A stream's context, which is current from `enter` until this is dropped.
struct Context {
    driver: &'static Driver,
    stream: Handle,
    entered: bool,
    pushed: bool,
}

/// A launch in progress.
pub struct Call<'a> {
    context: Context,
    loaded: &'static Loaded,
    arguments: &'a [Handle],
    /// The caller's, until the contract sets them. A cluster of zeros is none.
    keywords: [Shape; 6],
    resident: i64,
    /// Why an expression has no value.
    undefined: Option<&'static str>,
}

// Messages. `run` starts each with the kernel's name.

#[cold]
fn fail<T>(status: Status, message: fmt::Arguments) -> Outcome<T> {
    Err(Error(Box::new(Cause { status, message: message.to_string() })))
}

macro_rules! invalid {
    ($($format:tt)*) => { fail(Status::InvalidLaunch, format_args!($($format)*)) };
}

/// Adds a generated text, where `{3}` stands for `v[3]`, and `{3x}` for the same in hex.
#[cold]
fn explain(mut error: Error, text: &str, v: &[i64]) -> Error {
    for (at, part) in text.split(['{', '}']).enumerate() {
        error.0.message += &match part.trim_end_matches('x').parse::<usize>() {
            Ok(slot) if at % 2 == 1 && part.ends_with('x') => format!("{:#x}", v[slot]),
            Ok(slot) if at % 2 == 1 => v[slot].to_string(),
            _ => part.to_string(),
        };
    }
    error
}

#[cold]
#[inline(never)]
fn refuse(why: &str, joint: &str, text: &str, v: &[i64]) -> Outcome {
    invalid!("{why}{joint}").map_err(|error| explain(error, text, v))
}

#[inline]
pub fn require(condition: i64, text: &str, v: &[i64]) -> Outcome {
    match condition {
        0 => refuse("", "", text, v),
        _ => Ok(()),
    }
}

#[inline]
pub fn defined(text: &str, v: &[i64], c: &Call) -> Outcome {
    match c.undefined {
        Some(why) => refuse(why, " in ", text, v),
        None => Ok(()),
    }
}

fn no_driver<T>(why: &str) -> Outcome<T> {
    fail(Status::NoDriver, format_args!("{why}"))
}

fn checked(error_name: Option<ErrorName>, function: &str, result: i32) -> Outcome {
    match result {
        0 => Ok(()),
        34 => no_driver("libcuda.so.1 is the toolkit's stub; take its folder off LD_LIBRARY_PATH"),
        100 => no_driver("the driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"),
        _ => {
            let mut text = null();
            // SAFETY: the driver gives a static string, or null.
            let name = unsafe {
                error_name.map(|ask| ask(result, &mut text));
                (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy())
            };
            let name = name.as_deref().unwrap_or("a CUDA error");
            fail(Status::DriverError, format_args!("{function} failed with {name} ({result})"))
        }
    }
}

// The driver, contexts and loading

static DRIVER: OnceLock<Driver> = OnceLock::new();
/// Device 0's context, once a launch has had no other.
static PRIMARY: OnceLock<usize> = OnceLock::new();
/// Held by whatever sets a cell, so that nothing is loaded twice. After a failure, the next launch tries again.
static LOCK: Mutex<()> = Mutex::new(());

#[inline]
fn once<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Outcome<T>) -> Outcome<&T> {
    if let Some(value) = cell.get() {
        return Ok(value);
    }
    let _held = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    fill(cell, make)
}

#[cold]
fn fill<T>(cell: &OnceLock<T>, make: impl FnOnce() -> Outcome<T>) -> Outcome<&T> {
    match cell.get() {
        Some(value) => Ok(value),
        None => make().map(|value| cell.get_or_init(|| value)),
    }
}

fn start() -> Outcome<Driver> {
    const OLD: &str = "the NVIDIA driver is older than CUDA 12; update it";
    const RTLD_NOW: i32 = 2;
    // SAFETY: the library is never closed, and the function has this type in cuda.h.
    let find = unsafe {
        let library = dlopen(c"libcuda.so.1".as_ptr(), RTLD_NOW);
        if library.is_null() {
            return no_driver(
                "no NVIDIA driver was found (libcuda.so.1); install it, or give the container access to the GPU",
            );
        }
        std::mem::transmute::<Handle, Option<Find>>(dlsym(library, c"cuGetProcAddress_v2".as_ptr()))
    };
    let Some(find) = find else { return no_driver(OLD) };
    let find = |name: &str, version| {
        let mut address = null_mut();
        // SAFETY: each name ends in a zero.
        checked(None, "cuGetProcAddress", unsafe { find(name.as_ptr().cast(), &mut address, version, 0, null_mut()) })?;
        if address.is_null() {
            return no_driver(OLD);
        }
        Ok(address)
    };
    let address = find("cuGetErrorName\0", 6000).unwrap_or(null_mut());
    // SAFETY: it has this type in cuda.h.
    let error_name = unsafe { std::mem::transmute::<Handle, Option<ErrorName>>(address) };
    let mut driver = Driver { functions: Functions::find(find)?, error_name, version: 0, devices: 0 };
    cuda!(driver, cuInit(0))?;
    cuda!(driver, cuDriverGetVersion(&mut driver.version))?;
    cuda!(driver, cuDeviceGetCount(&mut driver.devices))?;
    Ok(driver)
}

/// In relaxed capture mode, since loading would break a capture that is in progress.
fn relaxed<T>(driver: &Driver, work: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    let mut mode = 2;
    let _ = cuda!(driver, cuThreadExchangeStreamCaptureMode(&mut mode));
    let outcome = work();
    let _ = cuda!(driver, cuThreadExchangeStreamCaptureMode(&mut mode));
    outcome
}

impl Context {
    fn is_of_default_stream(&self) -> bool {
        self.stream as usize <= PER_THREAD_STREAM
    }

    /// That of a default stream is the current one, or else device 0's primary one.
    fn enter(&mut self) -> Outcome {
        if self.entered {
            return Ok(());
        }
        let (driver, mut current) = (self.driver, null_mut());
        cuda!(driver, cuCtxGetCurrent(&mut current))?;
        let mut context = current;
        if !self.is_of_default_stream() {
            cuda!(driver, cuStreamGetCtx(self.stream, &mut context))?;
        } else if current.is_null() {
            let retain = || cuda!(driver, cuDevicePrimaryCtxRetain(&mut context, 0)).map(|()| context as usize);
            context = *once(&PRIMARY, || relaxed(driver, retain))? as Handle;
        }
        if context != current {
            cuda!(driver, cuCtxPushCurrent(context))?;
        }
        (self.entered, self.pushed) = (true, context != current);
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if self.pushed {
            let _ = cuda!(self.driver, cuCtxPopCurrent(&mut null_mut()));
        }
    }
}

fn choose(kernel: &Kernel, device: i32, sm: i32, has: i32) -> Outcome<&'static Entry> {
    let no_image = |message: fmt::Arguments| fail(Status::NoImage, message);
    let dotted = |version: i32| format!("{}.{}", version / 1000, version % 1000 / 10);
    let bit = sm.min(255) as usize;
    let fitting = || kernel.entries.iter().filter(|entry| (entry.image.sms[bit / 64] >> (bit % 64)) & 1 == 1);
    if let Some(entry) = fitting().find(|entry| !entry.image.ptx || entry.image.release <= has) {
        if entry.image.release / 1000 <= has / 1000 {
            return Ok(entry);
        }
        return no_image(format_args!(
            "it was built with CUDA {}, and the driver is for CUDA {}; update the driver, or rebuild with CUDA {}",
            dotted(entry.image.release),
            dotted(has),
            has / 1000
        ));
    }
    let gpu = format!("device {device}, of compute capability {}.{}", sm / 10, sm % 10);
    let fix = format!("add \"sm_{sm}\" to targets and rebuild");
    match fitting().map(|entry| entry.image.release).min() {
        Some(needs) => no_image(format_args!(
            "it has only PTX for {gpu}. That PTX needs a driver for CUDA {}, and this one is for CUDA {}; {fix}, or \
             update the driver",
            dotted(needs),
            dotted(has)
        )),
        None => no_image(format_args!("it has no image for {gpu}. It is built for {}; {fix}", kernel.targets)),
    }
}

/// It opts in to all shared memory and cluster sizes, so that no launch sets an attribute.
fn prepare(driver: &Driver, kernel: &Kernel, device: i32) -> Outcome<Loaded> {
    let (max_block, max_grid, multiprocessors, major, minor, max_shared) = (2, 5, 16, 75, 76, 97);
    let (max_threads, static_shared, dynamic_shared, non_portable_clusters) = (0, 1, 8, 14);
    let of_device = |attribute| {
        let mut value = 0;
        cuda!(driver, cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value)
    };
    let axes = |x| Outcome::Ok([of_device(x)?, of_device(x + 1)?, of_device(x + 2)?]);
    let capability = 10 * of_device(major)? + of_device(minor)?;
    let entry = choose(kernel, device, capability, driver.version)?;
    let library = *fill(&entry.image.library, || {
        let (mut library, code, none) = (null_mut(), entry.image.file.0[entry.image.start..].as_ptr(), null_mut());
        cuda!(driver, cuLibraryLoadData(&mut library, code, none, none, 0, none, none, 0)).map(|()| library as usize)
    })?;
    let (mut handle, mut threads, mut fixed) = (null_mut(), 0, 0);
    cuda!(driver, cuLibraryGetKernel(&mut handle, library as Handle, entry.symbol.as_ptr()))?;
    cuda!(driver, cuKernelGetAttribute(&mut threads, max_threads, handle, device))?;
    cuda!(driver, cuKernelGetAttribute(&mut fixed, static_shared, handle, device))?;
    let shared_bytes = of_device(max_shared)? - fixed;
    cuda!(driver, cuKernelSetAttribute(dynamic_shared, shared_bytes, handle, device))?;
    if capability >= 90 {
        // Where this is refused, launching a cluster of more than eight blocks is too.
        let _ = cuda!(driver, cuKernelSetAttribute(non_portable_clusters, 1, handle, device));
    }
    let (mut grid, block, sms) = (axes(max_grid)?, axes(max_block)?, of_device(multiprocessors)?);
    if entry.counts_clusters {
        grid = std::array::from_fn(|axis| (i64::from(grid[axis]) / entry.cluster[axis].max(1)) as i32);
    }
    Ok(Loaded { entry, handle: handle as usize, device, capability, sms, threads, shared_bytes, grid, block })
}

/// Finds the kernel for the stream's device.
fn locate(kernel: &'static Kernel, context: &mut Context) -> Outcome<&'static Loaded> {
    let (driver, mut device) = (context.driver, 0);
    // A launch on a stream of the only GPU needs no current context.
    if driver.devices > 1 || context.is_of_default_stream() {
        context.enter()?;
    }
    if driver.devices > 1 {
        cuda!(driver, cuCtxGetDevice(&mut device))?;
    }
    let cells = kernel.loaded.get_or_init(|| (0..driver.devices.max(1)).map(|_| OnceLock::new()).collect());
    let cell = &cells[device as usize];
    if cell.get().is_none() {
        context.enter()?;
    }
    once(cell, || relaxed(driver, || prepare(driver, kernel, device)))
}

// A contract's arithmetic, which is Python's within 64 bits. What has no value gives 0, and says why in the call.

#[inline]
fn or_lacking(value: Option<i64>, why: &'static str, c: &mut Call) -> i64 {
    value.unwrap_or_else(|| {
        c.undefined.get_or_insert(why);
        0
    })
}

#[inline]
fn or_overflow(value: Option<i64>, c: &mut Call) -> i64 {
    or_lacking(value, "a number overflows 64 bits", c)
}

macro_rules! arithmetic {
    ($($name:ident($($operand:ident),* $(; $call:ident)?) = $value:expr;)*) => {$(
        #[inline]
        pub fn $name($($operand: i64),* $(, $call: &mut Call)?) -> i64 {
            $value
        }
    )*};
}

arithmetic! {
    add(a, b; c) = or_overflow(a.checked_add(b), c);
    sub(a, b; c) = or_overflow(a.checked_sub(b), c);
    mul(a, b; c) = or_overflow(a.checked_mul(b), c);
    modulo(a, b; c) = match or_lacking((b != 0).then(|| a.wrapping_rem(b)), "a number is divided by zero", c) {
        rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
        rest => rest,
    };
    quotient(a, b; c) = match b {
        0 => modulo(a, b, c),
        -1 => sub(0, a, c),
        _ => a / b - i64::from(a % b != 0 && (a < 0) != (b < 0)),
    };
    cdiv(a, b; c) = quotient(a, b, c) + ne(modulo(a, b, c), 0);
    align(a, b; c) = if b == -1 { a } else { mul(cdiv(a, b, c), b, c) };
    // An exponent above 65 gives what 64 or 65 does: 0, 1, -1 or an overflow.
    power(a, b; c) = match b {
        0.. => or_overflow(a.checked_pow(b.min(64 + b % 2) as u32), c),
        _ => or_lacking(None, "an exponent is negative", c),
    };
    // These two take the bits of an unsigned number.
    natural(a; c) = or_overflow((a >= 0).then_some(a), c);
    capped(a, limit) = if a < 0 { limit } else { a.min(limit) };
    least(a, b) = a.min(b);
    most(a, b) = a.max(b);
    divides(a, b) = i64::from(a > 0 && if a & (a - 1) == 0 { b & (a - 1) == 0 } else { b % a == 0 });
    eq(a, b) = i64::from(a == b);
    ne(a, b) = i64::from(a != b);
    lt(a, b) = i64::from(a < b);
    le(a, b) = i64::from(a <= b);
    gt(a, b) = i64::from(a > b);
    ge(a, b) = i64::from(a >= b);
}

// Reading and completing the arguments. Every host that CUDA runs on is little-endian.

#[inline]
fn place(argument: usize, offset: usize, c: &Call) -> *mut u8 {
    c.arguments[argument].cast::<u8>().wrapping_add(offset)
}

#[inline]
pub fn load(argument: usize, offset: usize, size: usize, is_signed: i64, c: &Call) -> i64 {
    let (mut bits, sign) = (0u64, u64::from(is_signed != 0) << (8 * size - 1));
    // SAFETY: here and below, the export has checked that the place lies within its argument.
    unsafe { place(argument, offset, c).copy_to_nonoverlapping((&raw mut bits).cast(), size) };
    (bits ^ sign).wrapping_sub(sign) as i64
}

#[inline]
pub fn store(argument: usize, offset: usize, size: usize, value: i64, c: &Call) {
    unsafe { place(argument, offset, c).copy_from_nonoverlapping((&raw const value).cast(), size) }
}

#[inline]
pub fn clear(argument: usize, offset: usize, size: usize, c: &Call) {
    unsafe { place(argument, offset, c).write_bytes(0, size) }
}

/// Sets a bit-field, in the bytes that hold it.
pub fn set_bits(bytes: &mut [u8], first: usize, count: usize, value: i128) {
    for at in 0..count {
        let (byte, bit) = (&mut bytes[(first + at) / 8], (first + at) % 8);
        *byte = (*byte & !(1 << bit)) | ((((value >> at) & 1) as u8) << bit);
    }
}

/// `numbers` are the address, the swizzle, the L2 promotion, whether the array is small and not dense, and then its
/// lengths, its box and its strides in bytes, each from the innermost axis out.
pub fn encode(
    argument: usize,
    offset: usize,
    kind: i32,
    rank: usize,
    numbers: &[i64],
    text: &str,
    v: &[i64],
    c: &mut Call,
) -> Outcome {
    let (sm, device, lengths) = (c.loaded.capability, c.loaded.device, &numbers[4..]);
    if sm < 90 {
        return invalid!("device {device} lacks compute capability 9.0").map_err(|error| explain(error, text, v));
    }
    let (mut map, mut strides, steps) = (TensorMap([0; 128]), [0; 5], [1; 5]);
    let tile: [u32; 5] = std::array::from_fn(|axis| if axis < rank { lengths[rank + axis] as u32 } else { 1 });
    strides[..rank - 1].copy_from_slice(&lengths[2 * rank..3 * rank - 1]);
    let (swizzle, promotion) = ((numbers[1] / 32).min(3) as i32, if numbers[2] == 256 { 3 } else { 2 });
    c.context.enter()?;
    cuda!(
        c.context.driver,
        cuTensorMapEncodeTiled(
            &mut map,
            kind,
            rank as u32,
            numbers[0],
            lengths.as_ptr(),
            strides.as_ptr(),
            tile.as_ptr(),
            steps.as_ptr(),
            0,
            swizzle,
            promotion,
            0
        )
    )
    .map_err(|error| explain(error, text, v))?;
    // On Blackwell the driver sets bit 85 for some such arrays, and reading them then faults now and then.
    if numbers[3] != 0 && (100..130).contains(&sm) {
        map.0[85 / 8] &= !(1 << (85 % 8));
    }
    unsafe { place(argument, offset, c).copy_from_nonoverlapping(map.0.as_ptr(), map.0.len()) };
    Ok(())
}

// The launch's shape, which is checked here since the driver answers nearly every mistake with INVALID_VALUE.

fn axes([x, y, z]: Shape) -> String {
    format!("({x}, {y}, {z})")
}

#[inline]
fn volume([x, y, z]: Shape) -> i64 {
    x * y * z
}

#[inline]
fn within(which: usize, shape: Shape, low: i64, high: [i32; 3]) -> Outcome {
    for ((name, value), high) in ['x', 'y', 'z'].into_iter().zip(shape).zip(high) {
        if value < low || value > i64::from(high) {
            return invalid!("{}.{name} is {value}, but must be {low} to {high}", NAMES[which]);
        }
    }
    Ok(())
}

#[inline]
fn compiled(which: usize, shape: Shape, required: Shape) -> Outcome {
    if required[0] == 0 || shape == required {
        return Ok(());
    }
    invalid!("it was compiled for {} = {}, but got {}", NAMES[which], axes(required), axes(shape))
}

#[inline]
fn validate(on: &Loaded, which: usize, mut value: Shape) -> Outcome<Shape> {
    let device = on.device;
    match which {
        GRID => within(which, value, 0, on.grid)?,
        BLOCK => {
            within(which, value, 1, on.block)?;
            // Where the grid counts clusters, a block of 1 is CUDA's placeholder for the required one.
            if on.entry.counts_clusters && value == [1; 3] {
                value = on.entry.block;
            }
            compiled(which, value, on.entry.block)?;
            let (threads, limit) = (volume(value), on.threads);
            if threads > i64::from(limit) {
                return invalid!("the block has {threads} threads, but the kernel allows {limit} on device {device}");
            }
        }
        CLUSTER => {
            if on.capability < 90 {
                return invalid!("clusters need compute capability 9.0, which device {device} lacks");
            }
            within(which, value, 1, [MAX_CLUSTER; 3])?;
            compiled(which, value, on.entry.cluster)?;
            if volume(value) > i64::from(MAX_CLUSTER) {
                return invalid!("a cluster has at most {MAX_CLUSTER} blocks, but got {}", axes(value));
            }
        }
        SHARED => {
            let (bytes, limit) = (value[0], on.shared_bytes);
            if bytes < 0 || bytes > i64::from(limit) {
                return invalid!("shared_bytes is {bytes}, but must be 0 to {limit} on device {device}");
            }
        }
        _ => value[0] = ne(value[0], 0),
    }
    Ok(value)
}

/// The keywords that are left to the caller, with a bit for each. To inline these two would slow the compiler.
#[inline(never)]
pub fn take(bits: u32, c: &mut Call) -> Outcome {
    for (which, given) in c.keywords.iter_mut().enumerate() {
        if (bits >> which) & 1 == 1 && (which <= BLOCK || *given != [0; 3]) {
            *given = validate(c.loaded, which, *given)?;
        }
    }
    Ok(())
}

/// A keyword that the contract sets. The caller's is zero, or the same.
#[inline(never)]
pub fn settle(which: usize, x: i64, y: i64, z: i64, text: &str, v: &[i64], c: &mut Call) -> Outcome {
    let explained = |error| explain(error, text, v);
    let is_none = which == CLUSTER && [x, y, z] == [1; 3];
    let value = if is_none { [1; 3] } else { validate(c.loaded, which, [x, y, z]).map_err(explained)? };
    if c.keywords[which] != [0; 3] {
        let given = validate(c.loaded, which, c.keywords[which]).map_err(explained)?;
        if given != value {
            let shown = if which > CLUSTER { given[0].to_string() } else { axes(given) };
            return invalid!("{} is {shown}, but can be left at zero", NAMES[which]).map_err(explained);
        }
    }
    c.keywords[which] = if is_none { [0; 3] } else { value };
    Ok(())
}

#[inline]
pub fn keyword(which: usize, axis: usize, c: &Call) -> i64 {
    c.keywords[which][axis]
}

#[inline]
pub fn constant(at: usize, c: &Call) -> i64 {
    c.loaded.entry.constants[at]
}

pub fn sms(c: &Call) -> i64 {
    i64::from(c.loaded.sms)
}

pub fn resident(c: &Call) -> i64 {
    c.resident
}

fn cluster(c: &Call) -> Shape {
    match c.keywords[CLUSTER] {
        [0, ..] => c.loaded.entry.cluster,
        shape => shape,
    }
}

fn configure(grid: Shape, attributes: &[Attribute], stream: Handle, c: &Call) -> Config {
    Config {
        grid: grid.map(|length| length as u32),
        block: c.keywords[BLOCK].map(|length| length as u32),
        shared_bytes: c.keywords[SHARED][0] as u32,
        stream,
        attributes: attributes.as_ptr(),
        count: attributes.len() as u32,
    }
}

fn attribute(id: u32, value: Shape) -> Attribute {
    Attribute { id: [id, 0], value: std::array::from_fn(|at| value.get(at).map_or(0, |&number| number as u32)) }
}

/// Each keyword that is a launch attribute, with the driver's number for it.
const ATTRIBUTES: [(usize, u32); 3] = [(CLUSTER, 4), (COOPERATIVE, 2), (DEPENDENT, 6)];

/// Counts the blocks that the device runs at once. Even clusters of one block can fit fewer than plain blocks do.
pub fn occupy(c: &mut Call) -> Outcome {
    if c.resident != 0 {
        return Ok(());
    }
    c.context.enter()?;
    let (driver, shape, mut function, mut count) = (c.context.driver, cluster(c), null_mut(), 0);
    cuda!(driver, cuKernelGetFunction(&mut function, c.loaded.handle as Handle))?;
    if shape[0] != 0 {
        let attributes = [attribute(ATTRIBUTES[0].1, shape)];
        let config = configure(shape, &attributes, null_mut(), c);
        cuda!(driver, cuOccupancyMaxActiveClusters(&mut count, function, &config))?;
        c.resident = i64::from(count) * volume(shape);
    } else {
        let (threads, bytes) = (volume(c.keywords[BLOCK]) as i32, c.keywords[SHARED][0] as usize);
        cuda!(driver, cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut count, function, threads, bytes))?;
        c.resident = i64::from(count) * sms(c);
    }
    Ok(())
}

/// The rules that join several keywords.
fn fit(c: &mut Call) -> Outcome {
    let (grid, shape, counts_clusters) = (c.keywords[GRID], cluster(c), c.loaded.entry.counts_clusters);
    if !counts_clusters && grid.iter().zip(shape).any(|(blocks, size)| size != 0 && blocks % size != 0) {
        return invalid!("the grid {} is not a multiple of the cluster {}", axes(grid), axes(shape));
    }
    if c.keywords[COOPERATIVE][0] != 0 {
        occupy(c)?;
        if volume(grid) * if counts_clusters { volume(shape) } else { 1 } > c.resident {
            return invalid!(
                "a cooperative grid must be resident all at once, which {} such blocks can be on device {}, but got \
                 the grid {}",
                c.resident,
                c.loaded.device,
                axes(grid)
            );
        }
    }
    Ok(())
}

fn submit(kernel: &'static Kernel, given: &Launch, arguments: &[Handle]) -> Outcome {
    let driver = once(&DRIVER, start)?;
    let mut context = Context { driver, stream: given.stream, entered: false, pushed: false };
    let loaded = locate(kernel, &mut context)?;
    let [grid, block, cluster] = [given.grid, given.block, given.cluster].map(|shape| shape.map(i64::from));
    let [shared_bytes, cooperative, dependent] =
        [given.shared_bytes, given.cooperative.into(), given.dependent.into()].map(|value| [i64::from(value), 0, 0]);
    let keywords = [grid, block, cluster, shared_bytes, cooperative, dependent];
    let mut call = Call { context, loaded, arguments, keywords, resident: 0, undefined: None };
    (loaded.entry.check)(&mut call)?;
    fit(&mut call)?;
    if call.keywords[GRID].contains(&0) {
        return Ok(());
    }
    let (mut attributes, mut count) = ([Attribute::default(); 3], 0);
    for (which, id) in ATTRIBUTES {
        if call.keywords[which][0] != 0 {
            attributes[count] = attribute(id, call.keywords[which]);
            count += 1;
        }
    }
    let config = configure(call.keywords[GRID], &attributes[..count], given.stream, &call);
    let (handle, arguments) = (loaded.handle as Handle, arguments.as_ptr());
    if count > 0 {
        return cuda!(driver, cuLaunchKernelEx(&config, handle, arguments, null_mut()));
    }
    let Config { grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, stream, .. } = config;
    cuda!(driver, cuLaunchKernel(handle, gx, gy, gz, bx, by, bz, shared_bytes, stream, arguments, null_mut()))
}

/// # Safety
///
/// `arguments` are those that the kernel's function gathers, and its caller has kept to that function's rules.
#[inline(never)]
pub unsafe fn run(kernel: &'static Kernel, given: &Launch, arguments: &[Handle]) -> Outcome {
    submit(kernel, given, arguments).or_else(|error| fail(error.status(), format_args!("{}: {error}", kernel.name)))
}
