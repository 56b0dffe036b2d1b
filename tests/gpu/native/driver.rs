//! What a program needs of the driver beside an export: a context, a stream and memory.
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;

pub type Handle = *mut c_void;

extern "C" {
    fn dlopen(file: *const c_char, flags: i32) -> Handle;
    fn dlsym(library: Handle, symbol: *const c_char) -> Handle;
}

unsafe fn function(name: &str, version: i32) -> Handle {
    let find: extern "C" fn(*const u8, *mut Handle, i32, u64, Handle) -> i32 =
        std::mem::transmute(dlsym(dlopen(c"libcuda.so.1".as_ptr(), 2), c"cuGetProcAddress_v2".as_ptr()));
    let mut address = null_mut();
    find(name.as_ptr(), &mut address, version, 0, null_mut());
    address
}

macro_rules! cuda {
    ($name:ident $version:literal ($($argument:expr => $type:ty),*)) => {{
        let call: extern "C" fn($($type),*) -> i32 =
            std::mem::transmute(function(concat!(stringify!($name), "\0"), $version));
        assert_eq!(call($($argument),*), 0, stringify!($name));
    }};
}

/// No context is current between its methods.
pub struct Gpu {
    context: Handle,
    pub stream: Handle,
}

impl Gpu {
    pub unsafe fn start() -> Self {
        let (mut context, mut stream) = (null_mut(), null_mut());
        cuda!(cuInit 2000 (0 => u32));
        cuda!(cuDevicePrimaryCtxRetain 7000 (&mut context => *mut Handle, 0 => i32));
        let gpu = Gpu { context, stream };
        gpu.within(|| cuda!(cuStreamCreateWithPriority 5050 (&mut stream => *mut Handle, 0 => u32, 0 => i32)));
        Gpu { stream, ..gpu }
    }

    pub unsafe fn within(&self, work: impl FnOnce()) {
        cuda!(cuCtxPushCurrent 4000 (self.context => Handle));
        work();
        cuda!(cuCtxPopCurrent 4000 (&mut null_mut() => *mut Handle));
    }

    /// The default stream waits for the other.
    unsafe fn copy<T>(&self, to: *mut T, from: *const T, count: usize) {
        let bytes = count * size_of::<T>();
        self.within(|| {
            cuda!(cuMemcpyAsync 4000 (to => *mut T, from => *const T, bytes => usize, null_mut() => Handle));
            cuda!(cuStreamSynchronize 2000 (null_mut() => Handle));
        });
    }

    pub unsafe fn upload<T>(&self, from: &[T]) -> *mut T {
        let mut to = null_mut();
        self.within(|| cuda!(cuMemAlloc 3020 (&mut to => *mut *mut T, size_of_val(from) => usize)));
        self.copy(to, from.as_ptr(), from.len());
        to
    }

    pub unsafe fn download<T: Clone + Default>(&self, from: *const T, count: usize) -> Vec<T> {
        let mut to = vec![T::default(); count];
        self.copy(to.as_mut_ptr(), from, count);
        to
    }
}

pub fn report(name: &str, is_right: bool) {
    println!("{name}: {}", if is_right { "right" } else { "WRONG" });
}
