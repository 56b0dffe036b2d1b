//! The loops of loops.c, through the Rust export.
use native::Launch;
use std::ffi::c_void;

#[no_mangle]
unsafe extern "C" fn saxpy(stream: *mut c_void, x: *mut f32, y: *mut f32, n: i32, count: i32) -> i32 {
    let (launch, length) = (Launch { stream, ..Default::default() }, 4 * n as usize);
    (0..count).try_for_each(|_| native::saxpy(&launch, 2.0, x, length, y, length, n)).is_err().into()
}

#[no_mangle]
unsafe extern "C" fn rmsnorm(stream: *mut c_void, x: *mut f32, y: *mut f32, n: i32, count: i32) -> i32 {
    let (launch, d) = (Launch { stream, ..Default::default() }, n as usize);
    let once = |_| native::rmsnorm_float_4(&launch, x, 4 * d, x, d, x, d, y, 4 * d, n, n, 1e-6, 4);
    (0..count).try_for_each(once).is_err().into()
}
